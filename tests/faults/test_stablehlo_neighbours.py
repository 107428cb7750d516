"""The kinds of wrong result in StableHLO, written through JAX. NumPy gives the right values."""

import numpy as np
import pytest
from support.faults import TARGETS, Case, check_cases, neighbours, op, whole
from support.onnx_models import f32

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax


def i32(values):
    return np.array(values, np.int32)


def gather(x, starts, length=1):
    """JAX adds no clamp of its own in this mode."""
    axes = lax.GatherDimensionNumbers((1,), (), (0,))
    return lax.gather(x, starts[:, None], axes, (length,), mode="promise_in_bounds")


def scatter_add(x, at, updates):
    axes = lax.ScatterDimensionNumbers((), (0,), (0,))
    return lax.scatter_add(x, at[:, None], updates, axes, mode="promise_in_bounds")


@pytest.mark.parametrize("target", TARGETS)
def test_the_example_of_a_clamped_index(target):
    formula = op(gather, f32([10, 20, 30]), i32([-5, 0, 2, 100]))
    check_cases([Case("gather", formula, [[10], [10], [30], [30]])], target)


def clamped_index(n):
    x, at = f32(range(n)), i32([-(2**31), *range(-2, n + 2), 2**31 - 1])
    yield Case("windows", op(gather, x, at, length=3), at.clip(0, n - 3)[:, None] + np.arange(3))
    yield Case(
        "unsigned", op(gather, x.astype("u1"), at.astype("u4")), at.astype("u4").clip(0, n - 1)[:, None]
    )
    yield Case(
        "by i8", op(gather, x, np.int8([-128, 127]), length=2), x[[[0, 1], min(127, n - 2) + i32([0, 1])]]
    )
    for start, first in ((-1, 0), (2**31 - 1, n - 2)):
        cut = op(lax.dynamic_slice_p.bind, x, i32(start), slice_sizes=(2,))
        yield Case(f"dynamic_slice at {start}", cut, [first, first + 1])
        update = op(lax.dynamic_update_slice_p.bind, x, f32([-1, -1]), i32(start))
        yield Case(f"dynamic_update_slice at {start}", update, [*x[:first], -1, -1, *x[first + 2 :]])
    yield Case("scatter drops", op(scatter_add, x, at, np.ones(at.shape, "f4")), x + 1)


def edges(n):
    x, none = -1 - np.abs(whole(n)), whole(0, n)
    yield Case("reverse and stride", op(lambda x: x[-2::-3], x), x[-2::-3])
    yield Case(
        "pad of nothing", op(lax.pad, none, f32(7), padding_config=[(1, 1, 2), (0, 0, 0)]), [[7] * n] * 2
    )
    spread = np.stack([x, 0 * x], 1).ravel()
    yield Case("negative padding", op(lax.pad, x, f32(0), padding_config=[(-1, -2, 1)]), spread[1:-3])
    yield Case("reduce of nothing", op(jnp.max, none, axis=0, initial=-np.inf), [-np.inf] * n)
    padded = np.pad(x, 1)
    pooled = op(lambda x: lax.reduce_window(jnp.pad(x, 1), -np.inf, lax.max, (2,), (1,), "VALID"), x)
    yield Case("a pad before a pool", pooled, np.maximum(padded[1:], padded[:-1]))
    halved = op(lambda x: lax.reduce_window(x, -np.inf, lax.max, (2,), (2,), [(0, 1)]), x)
    yield Case("a pool's own padding", halved, np.append(x, -np.inf).reshape(-1, 2).max(1))


def numbers(n):
    a, b, halves = i32(np.resize([-5, 5, -5], n)), i32(np.resize([3, -3, -3], n)), f32(range(n)) - 2.5
    yield Case("remainder", op(lax.rem, a, b), np.fmod(a, b))
    yield Case("floored remainder", op(jnp.mod, a, b), a % b)
    yield Case("ties away", op(lax.round, halves), halves + np.sign(halves) / 2)
    yield Case("ties to even", op(jnp.round, halves), np.rint(halves))
    yield Case(
        "dropped cast", op(lambda x: x.astype("f2").astype("f4"), halves / 7), (halves / 7).astype("f2")
    )
    x = whole(2, n)
    yield Case("softmax far away", op(jax.nn.softmax, x * 0 + 1e4), x * 0 + 1 / n, tolerance=1e-7)
    x[0, -1] = np.nan
    yield Case("NaN in clamp", op(jnp.clip, x, f32(0), f32(2)), x.clip(0, 2))
    yield Case("NaN in reduce", op(jnp.max, x, axis=1), x.max(1))
    yield Case("NaN in argmax", op(jnp.argmax, x, axis=1), x.argmax(1), "i4")
    yield Case("NaN in cummax", op(lax.cummax, x[0, ::-1]), [np.nan] * n)


def narrow_accumulator(n):
    """bf16 stops counting at 256."""
    count = 320 if n < 64 else 640
    ones = np.ones(count, jnp.bfloat16)
    yield Case("reduce", op(lax.reduce_sum, ones, axes=(0,)), count)
    yield Case("dot_general", op(lax.dot, ones, ones), count)
    yield Case(
        "reduce_window",
        op(lambda x: lax.reduce_window(x, 0.0, lax.add, (320,), (320,), "VALID"), ones),
        [320] * (count // 320),
    )
    yield Case("scatter", op(scatter_add, 0 * ones[:2], np.zeros(count, "i4"), ones), [count, 0])


@pytest.mark.one_in(2)
@neighbours([clamped_index, edges, numbers, narrow_accumulator])
def test_stablehlo(cases, target, forms):
    check_cases(cases(), target, forms)
