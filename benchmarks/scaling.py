"""How time and memory grow with threads, batch and length, and how soon a saved model answers."""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from cpu import make_inputs
from measure import median_latencies
from models import model_path

import tilewright as tw
from tilewright.runtime.arguments import bind_symbols
from tilewright.runtime.program import Dispatch

FIRST_RESULT = """
import sys, numpy, tilewright
model = tilewright.load(sys.argv[1], threads=2)
model(*(numpy.ones(tensor.shape, tensor.dtype) for tensor in model.inputs))
"""


def ratio(slow, fast) -> float:
    times = median_latencies({"slow": slow, "fast": fast}, rounds=4, seconds=0.5)
    return times["slow"] / times["fast"]


def working_bytes(model: tw.Model, length: int) -> int:
    """The arena, and one worker's scratch."""
    sizes = bind_symbols(model.program, [(1, length)] * len(model.inputs))
    scratch = max(sizes[each.scratch_bytes] for each in model.program.commands if isinstance(each, Dispatch))
    return sizes[model.program.arena_bytes] + scratch


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name in ("minilm", "resnet50", "mobilenetv3", "bert"):
            tw.compile(model_path(name)).save(saved := Path(folder) / "model.twm")
            start = time.perf_counter()
            subprocess.run([sys.executable, "-c", FIRST_RESULT, saved], check=True)
            print(f"{name}: a new process loads it, runs it and exits in {time.perf_counter() - start:.2f} s")
        one, two = (tw.load(saved, threads=threads) for threads in (1, 2))
        inputs = make_inputs(one, None)
        print(f"bert: two threads are {ratio(partial(one.run, inputs), partial(two.run, inputs)):.2f}x one")
    model = tw.compile(model_path("xenova-minilm"), threads=2)
    large, small = (partial(model.run, make_inputs(model, (batch, 128))) for batch in (10, 1))
    print(f"xenova-minilm: 10x128 takes {ratio(large, small):.2f}x as long as 1x128")
    sizes = ", ".join(
        f"{working_bytes(model, length) / 1e6:.2f} MB at {length}" for length in (128, 256, 512)
    )
    print(f"xenova-minilm: working memory is {sizes} tokens")


if __name__ == "__main__":
    main()
