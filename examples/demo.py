"""Compile a model, run it, and print its error against the reference interpreter and its latency."""

import argparse
import statistics
import sys
import time
from pathlib import Path

import numpy as np
from encoder import bert_encoder

import tilewright as tw
from tilewright.cli.inputs import seeded_inputs
from tilewright.cli.printing import spell_type
from tilewright.frontend.onnx import import_onnx
from tilewright.graph.interpreter import interpret
from tilewright.report.comparison import compare

DYNAMIC_SIZE = 128
"""For each dynamic dimension but an input's first, which is taken to be the batch."""


def median_milliseconds(call, seconds=1.0):
    times, end = [], time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def demonstrate(path: Path | None) -> bool:
    print(f"model     {path or 'a BERT-shaped encoder with seeded weights: 6 layers, 384 wide'}", flush=True)
    source = path or bert_encoder()
    start = time.perf_counter()
    model = tw.compile(source)
    print(f"compiled  in {time.perf_counter() - start:.1f} s", flush=True)

    symbols = {size for tensor in model.inputs for size in tensor.shape[1:] if str(size).isidentifier()}
    inputs = seeded_inputs(model.program, dict.fromkeys(symbols, DYNAMIC_SIZE))
    if path is None:
        inputs["input_ids"] = np.random.default_rng(0).integers(1000, size=inputs["input_ids"].shape)
    for name, array in inputs.items():
        print(f"input     {name}: {spell_type(array.dtype, array.shape)}, seeded")
    outputs = model.run(inputs)
    # Timed first: NumPy's threads keep spinning for a while after the interpreter has used them.
    latency = median_milliseconds(lambda: model.run(inputs))

    comparisons = list(map(compare, outputs, interpret(import_onnx(source), list(inputs.values()))))
    for tensor, comparison in zip(model.outputs, comparisons, strict=True):
        verdict = "matches" if comparison.matches else "DIFFERS from"
        print(f"output    {tensor.name} {verdict} the reference interpreter: {comparison.detail}")
    print(f"latency   {latency:.3g} ms (median)")
    return all(comparison.matches for comparison in comparisons)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", type=Path, help="an ONNX file; by default a built-in encoder")
    path = parser.parse_args().model
    try:
        return 0 if demonstrate(path and path.expanduser()) else 1
    except tw.Error as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
