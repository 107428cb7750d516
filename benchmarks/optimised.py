"""Time MiniLM, as ONNX Runtime's transformer optimiser rewrites it, against that runtime on the same file."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from measure import median_latencies
from models import model_path, token_inputs
from peers import onnxruntime_runner

import tilewright as tw

SHAPES = [(1, 16), (1, 128), (8, 128)]
"""Batches and lengths. One compiled model serves them all."""


def optimise(plain: Path, path: Path) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    model = optimize_model(str(plain), "bert", num_heads=12, hidden_size=384)
    print("fused:", {name: count for name, count in model.get_fused_operator_statistics().items() if count})
    model.save_model_to_file(str(path))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.0, help="for each measurement in each round")
    options = parser.parse_args()
    plain = model_path("xenova-minilm")
    with tempfile.TemporaryDirectory() as folder:
        optimise(plain, path := Path(folder) / "model.onnx")
        model = tw.compile(path, threads=options.threads)
        runners = {
            "Tilewright": model.run,
            "Tilewright, plain file": tw.compile(plain, threads=options.threads).run,
            "ONNX Runtime": onnxruntime_runner(path, options.threads),
        }
        print(f"| Tokens | Largest difference | {' | '.join(f'{name}, ms' for name in runners)} |")
        print("|---" * (2 + len(runners)) + "|")
        for batch, length in SHAPES:
            inputs = token_inputs(batch, length)
            difference = np.abs(model.run(inputs)[0] - runners["ONNX Runtime"](inputs)[0]).max()
            calls = {name: partial(run, inputs) for name, run in runners.items()}
            times = median_latencies(calls, options.rounds, options.seconds).values()
            print(f"| {batch}x{length} | {difference:.1e} | {' | '.join(f'{each:.2f}' for each in times)} |")


if __name__ == "__main__":
    main()
