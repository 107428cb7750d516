"""How long it takes to load a model and get a first result, beside ONNX Runtime.

    python benchmarks/loading.py [CASE ...]

Cases are those of cpu.py. Each figure is the median over fresh processes, which take turns. The files are in
the page cache: a first round is not counted.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from cpu import make_inputs, parse_case
from measure import run_tilewright
from models import model_path

import tilewright as tw

PROCESS = """
import sys, time, numpy
from peers import onnxruntime_runner
path, threads, inputs = sys.argv[1], int(sys.argv[2]), dict(numpy.load(sys.argv[3]))
start = time.perf_counter()
import {runtime}
{runtime}.{entry}
imported = time.perf_counter()
run = {load}
loaded = time.perf_counter()
run(inputs)
print(imported - start, loaded - imported, time.perf_counter() - loaded)
"""
LOADS = {
    "tilewright": "tilewright.load(path, threads=threads).run",
    "onnxruntime": "onnxruntime_runner(path, threads)",
}
ENTRIES = {"tilewright": "load", "onnxruntime": "InferenceSession"}
"""Tilewright imports a name when it is first used."""


def time_process(runtime: str, *arguments: object) -> list[float]:
    """The seconds to import, to load and to run."""
    command = [
        sys.executable,
        "-c",
        PROCESS.format(runtime=runtime, entry=ENTRIES[runtime], load=LOADS[runtime]),
    ]
    printed = subprocess.check_output([*command, *map(str, arguments)], cwd=Path(__file__).parent)
    return list(map(float, printed.split()))


def measure_case(case: str, threads: int, rounds: int, pause: float, scratch: Path) -> None:
    name, size = parse_case(case)
    paths = {"tilewright": scratch / "model.twm", "onnxruntime": model_path(name).absolute()}
    run_tilewright("compile", paths["onnxruntime"], "-o", paths["tilewright"])
    np.savez(archive := scratch / "inputs.npz", **make_inputs(tw.load(paths["tilewright"]), size))
    times = {runtime: [] for runtime in LOADS}
    for number in range(rounds + 1):
        for runtime in sorted(LOADS, reverse=number % 2 == 1):
            time.sleep(pause)
            times[runtime].append(time_process(runtime, paths[runtime], threads, archive))
    print(f"{case}, a .twm of {paths['tilewright'].stat().st_size / 1e6:.0f} MB, in ms")
    print(f"  {'':12}{'import':>8}{'load':>8}{'call':>8}{'load + call':>13}{'all three':>11}")
    for runtime, rows in times.items():
        rows = [(*row, sum(row[1:]), sum(row)) for row in rows[1:]]
        medians = (1e3 * statistics.median(column) for column in zip(*rows, strict=True))
        print("  {:12}{:8.0f}{:8.0f}{:8.0f}{:13.0f}{:11.0f}".format(runtime, *medians))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=["bert"], metavar="CASE")
    parser.add_argument("--threads", type=int, default=2, help="for both runtimes (default 2)")
    parser.add_argument("--rounds", type=int, default=9, help="processes for each runtime (default 9)")
    parser.add_argument(
        "--pause",
        type=float,
        default=3,
        help="seconds before each process, in which a virtual machine may give up free memory (default 3)",
    )
    settings = parser.parse_args()
    if settings.threads < 1 or settings.rounds < 1 or settings.pause < 0:
        parser.error("--threads and --rounds must be 1 or more, and --pause 0 or more")
    for case in settings.cases:
        with tempfile.TemporaryDirectory() as scratch:
            measure_case(case, settings.threads, settings.rounds, settings.pause, Path(scratch))


if __name__ == "__main__":
    try:
        main()
    except tw.Error as error:
        sys.exit(f"error: {error}")
