"""Loops, transforms, sorts and running sums from JAX, beside XLA on the same cores.

python benchmarks/xla.py [NAME ...]
"""

import statistics
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from measure import median_latencies

import tilewright as tw


def recurrence(steps, weights):
    def step(state, x):
        state = jnp.tanh(state @ weights / 8 + x)
        return state, state

    return lax.scan(step, jnp.zeros(steps.shape[1:]), steps)[1]


def smoothing(steps):
    return lax.scan(lambda level, x: (0.9 * level + 0.1 * x,) * 2, jnp.zeros(steps.shape[1:]), steps)[1]


def power(x):
    spectrum = jnp.fft.rfft(x)
    return spectrum.real**2 + spectrum.imag**2


CASES = {
    "scan": (recurrence, (2000, 32), (32, 32)),
    "scan-pointwise": (smoothing, (2000, 16)),
    "rfft": (jnp.fft.rfft, (16, 3000)),
    "rfft-frames": (power, (3000, 400)),
    "rfft-long": (jnp.fft.rfft, (16, 30000)),
    "rfft-prime": (jnp.fft.rfft, (16, 3001)),
    "rfft-one": (jnp.fft.rfft, (1 << 18,)),
    "sort": (jnp.sort, (64, 4096)),
    "sort-short": (jnp.argsort, (8192, 24)),
    "sort-one": (jnp.sort, (1 << 19,)),
    "top-k": (partial(lax.top_k, k=50), (16, 50257)),
    "top-k-short": (partial(lax.top_k, k=2), (8192, 64)),
    "top-k-one": (partial(lax.top_k, k=100), (1 << 20,)),
    "cumsum": (partial(jnp.cumsum, axis=1), (64, 16384)),
    "cumsum-columns": (partial(jnp.cumsum, axis=0), (4096, 256)),
    "cumsum-one": (jnp.cumsum, (1 << 20,)),
}


def prepared(name, threads=None):
    """Our model, its inputs, and a call of XLA's. The two are checked against each other."""
    function, *shapes = CASES[name]
    inputs = [np.random.default_rng(0).standard_normal(shape, np.float32) for shape in shapes]
    jitted, on_device = jax.jit(function), list(map(jax.device_put, inputs))
    model = tw.compile(jax.export.export(jitted)(*inputs), threads=threads)
    for ours, theirs in zip(model(*inputs), jax.tree.leaves(jitted(*inputs)), strict=True):
        if np.abs(ours - theirs).max() > 1e-4 * np.abs(theirs).max():
            sys.exit(f"{name} is wrong")
    return model, inputs, lambda: jax.block_until_ready(jitted(*on_device))


def main():
    print("| Case | Shape | Ours, ms | XLA | Ratio |\n|---|---|---|---|---|")
    ratios = []
    for name in sys.argv[1:] or CASES:
        model, inputs, xla = prepared(name)
        times = median_latencies({"ours": partial(model, *inputs), "xla": xla}, 3, 0.15)
        ratios.append(times["ours"] / times["xla"])
        shape = "x".join(map(str, inputs[0].shape))
        print(
            f"| {name} | {shape} | {times['ours']:.3f} | {times['xla']:.3f} | {ratios[-1]:.2f} |", flush=True
        )
    print(f"| Geometric mean | | | | {statistics.geometric_mean(ratios):.2f} |")


if __name__ == "__main__":
    main()
