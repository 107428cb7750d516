"""Piper's en_US-ljspeech-medium beside ONNX Runtime: compile time, agreement, latency and memory.

pip install '.[benchmarks]'
python benchmarks/speech.py
"""

import argparse
import resource
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from cpu import relative_error
from measure import median_latencies, run_tilewright
from models import model_path
from peers import onnxruntime_runner

import tilewright as tw

NO_NOISE, NOISE = (0, 1, 0), (0.667, 1, 0.333)


def inputs(length: int, scales: tuple[float, ...]) -> dict[str, np.ndarray]:
    """Random phonemes with blanks between."""
    ids = np.random.default_rng(length).integers(14, 120, (1, length))
    ids[0, 1::2] = 0
    return {"input": ids, "input_lengths": np.array([length]), "scales": np.array(scales, np.float32)}


def resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    threads, path = parser.parse_args().threads, model_path("piper")
    with tempfile.TemporaryDirectory() as folder:
        seconds, _ = run_tilewright("compile", path, "-o", compiled := Path(folder, "piper.twm"))
        model = tw.load(compiled, threads=threads, seed=0)
    print(f"Compiled in {seconds:.1f} s")

    lengths, memory = set(), []
    for number in range(100):
        lengths.add(model.run(inputs(21 + number % 10 * 10, NOISE))[0].size)
        memory.append(resident_mb())
    print(
        f"100 runs with noise gave {len(lengths)} lengths. The compiler was imported: {'xdsl' in sys.modules}"
    )
    print(
        f"Resident after 20, 60 and 100 runs: {', '.join(f'{memory[n - 1]:.0f}' for n in (20, 60, 100))} MB"
    )

    runners = {"tilewright": model.run, "onnxruntime": onnxruntime_runner(path, threads)}
    print("phonemes  samples    error  tilewright ms  onnxruntime ms  ratio")
    for length in (11, 101, 401):
        calls = {name: partial(run, inputs(length, NO_NOISE)) for name, run in runners.items()}
        ours, theirs = (call()[0] for call in calls.values())
        mine, other = median_latencies(calls, 3, 1).values()
        error = relative_error(ours, theirs)
        print(f"{length:8} {ours.size:8} {error:8.1e} {mine:14.1f} {other:15.1f} {mine / other:6.2f}")


if __name__ == "__main__":
    main()
