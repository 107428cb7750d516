"""Build real architectures as ONNX files, and run each beside ONNX Runtime and OpenVINO.

    pip install '.[benchmarks]'
    python benchmarks/zoo [NAME ...] [--check | --build]

Files go to $TILEWRIGHT_MODELS, or ~/.cache/tilewright-models, and are made once. Each is compiled once, with
an empty kernel cache, and run at two sizes. The error is the largest difference from ONNX Runtime's result,
over that result's largest value. The first size is timed, in f32. The exit status is 1 if any model is wrong.
"""

import argparse
import math
import multiprocessing
import statistics
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from measure import median_latencies, run_tilewright
from peers import PEERS

import tilewright as tw
from zoo.catalogue import ZOO
from zoo.entry import Entry

HEADINGS = ["Model", "Task", "Error", "Error, second size", "Compile s"]
TIMED_HEADINGS = ["Ours ms", "ONNX Runtime ms", "OpenVINO ms", "Ours / better peer"]


@dataclass
class Result:
    errors: list[float]
    compile_seconds: float
    latencies: dict[str, float]
    """Lacks a peer that cannot run the file."""

    @property
    def ratio(self) -> float:
        return self.latencies["ours"] / min(self.latencies.get(peer, math.inf) for peer in PEERS)

    def cells(self) -> list[str]:
        cells = [*(f"{error:.0e}" for error in self.errors), f"{self.compile_seconds:.1f}"]
        if self.latencies:
            cells += [
                f"{self.latencies[n]:.1f}" if n in self.latencies else "fails" for n in ("ours", *PEERS)
            ]
            cells.append(f"{self.ratio:.2f}")
        return cells


def worst_error(entry: Entry, ours: list[np.ndarray], theirs: list[np.ndarray]) -> float:
    pairs = list(zip(ours, theirs, strict=True))
    if any((actual.shape, actual.dtype) != (expected.shape, expected.dtype) for actual, expected in pairs):
        return math.inf
    return float(np.max([entry.error(*pair) for pair in pairs]))


def build(name: str) -> Path:
    sys.stdout = sys.stderr
    return ZOO[name].path()


def measure(name: str, path: Path, settings: argparse.Namespace) -> Result:
    entry = ZOO[name]
    samples = [entry.sample(0), entry.sample(1)]
    with tempfile.TemporaryDirectory() as scratch:
        seconds, _ = run_tilewright("compile", path, "-o", compiled := Path(scratch, "model.twm"))
        model = tw.load(compiled, threads=settings.threads)
    reference = PEERS["onnxruntime"](path, settings.threads)
    errors = [worst_error(entry, model.run(sample), reference(sample)) for sample in samples]
    if settings.check:
        return Result(errors, seconds, {})
    runners = {"ours": model.run, "onnxruntime": reference}
    try:
        openvino = PEERS["openvino"](path, settings.threads)
        openvino(samples[0])
        runners["openvino"] = openvino
    except RuntimeError as error:
        print(f"OpenVINO cannot run {name}: {error}", file=sys.stderr)
    calls = {runtime: partial(run, samples[0]) for runtime, run in runners.items()}
    return Result(errors, seconds, median_latencies(calls, settings.rounds, settings.seconds))


def in_own_process(function: Callable, *arguments: object):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(ZOO), type=str.lower, metavar="NAME")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--check", action="store_true", help="compare results, and time no calls")
    mode.add_argument("--build", action="store_true", help="only make the files, and print their paths")
    parser.add_argument("--threads", type=int, default=2, help="for every runtime (default 2)")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each runtime (default 3)")
    parser.add_argument("--seconds", type=float, default=0.2, help="the length of a turn (default 0.2)")
    settings = parser.parse_args()
    if unknown := [name for name in settings.names if name not in ZOO]:
        parser.error(f"there is no model {unknown[0]!r}: choose from {', '.join(ZOO)}")
    if settings.threads < 1 or settings.rounds < 1:
        parser.error("--threads and --rounds must be 1 or more")
    return settings


def main() -> int:
    settings, failed, results = parse_arguments(), [], []
    headings = HEADINGS if settings.check else HEADINGS + TIMED_HEADINGS
    if not settings.build:
        print_row(*headings)
        print_row("---", "---", *["---:"] * (len(headings) - 2))
    for name in settings.names:
        try:
            path = in_own_process(build, name)
            if settings.build:
                print(path, flush=True)
                continue
            results.append(result := in_own_process(measure, name, path, settings))
        except (Exception, SystemExit) as error:
            print(f"{name}: {type(error).__name__}: {error}", file=sys.stderr)
            failed.append(name)
            continue
        print_row(name, ZOO[name].task, *result.cells())
        if not all(error <= ZOO[name].tolerance for error in result.errors):
            failed.append(name)
    if results and not settings.check:
        mean = statistics.geometric_mean(result.ratio for result in results)
        print_row("Geometric mean", *[""] * (len(headings) - 2), f"{mean:.2f}")
    if failed:
        print(f"Failed or wrong: {', '.join(failed)}", file=sys.stderr)
    return int(bool(failed))
