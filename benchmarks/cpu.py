"""Tilewright's CPU latency beside ONNX Runtime's and OpenVINO's, with its compile time and memory.

    pip install '.[benchmarks]'
    python benchmarks/cpu.py [CASE ...]

A case is a model from models.py, with a size if it takes tokens of any: xenova-minilm:8x64. Every
runtime gets the same file, with its dynamic dimensions left dynamic, and computes in f32.
"""

import argparse
import json
import math
import platform
import re
import statistics
import sys
import tempfile
from functools import partial
from importlib.metadata import version
from pathlib import Path

import chart
import numpy as np
import onnx
from fma_peak import peak_gflops, vector_unit
from measure import median_latencies, run_tilewright
from models import RECIPES, model_path, random_input, token_inputs
from peers import PEERS
from rich.console import Console
from rich.table import Table

import tilewright as tw
from tilewright.runtime.arguments import bind_symbols
from tilewright.runtime.drivers import list_devices
from tilewright.runtime.program import Dispatch

DEFAULT_CASES = ["minilm", "bert", "resnet50", "mobilenetv3", "xenova-minilm:1x128"]
DEFAULT_TOKENS = (1, 128)


def parse_case(text: str) -> tuple[str, tuple[int, int] | None]:
    match = re.fullmatch(r"([^:]+)(?::([1-9][0-9]*)x([1-9][0-9]*))?", text.lower())
    if match is None or match[1] not in RECIPES:
        raise tw.Error(
            f"there is no case {text!r}: write NAME or NAME:8x64, with one of {', '.join(RECIPES)}"
        )
    return match[1], (int(match[2]), int(match[3])) if match[2] else None


def make_inputs(model: tw.Model, size: tuple[int, int] | None) -> dict[str, np.ndarray]:
    first = model.inputs[0]
    if first.dtype.kind == "i":
        tokens = token_inputs(*size or DEFAULT_TOKENS)
        return {tensor.name: tokens[tensor.name] for tensor in model.inputs}
    if size:
        raise tw.Error("only a model that takes tokens can be given a size")
    return random_input(first.name, *first.shape)


def weight_bytes(path: Path) -> int:
    """As the source file has them, before any packing."""
    stored = onnx.load(path, load_external_data=False).graph.initializer
    return sum(math.prod(t.dims) * onnx.helper.tensor_dtype_to_np_dtype(t.data_type).itemsize for t in stored)


def count_flops(model: tw.Model, inputs: dict[str, np.ndarray]) -> int:
    sizes = bind_symbols(model.program, [array.shape for array in inputs.values()])
    return sum(sizes[command.flops] for command in model.program.commands if isinstance(command, Dispatch))


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    expected = expected.astype(np.float64)
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def measure_case(case: str, settings: argparse.Namespace, peak: float, scratch: Path) -> dict:
    name, size = parse_case(case)
    path, compiled, archive = model_path(name), scratch / "model.twm", scratch / "inputs.npz"
    compile_seconds, compile_mb = run_tilewright("compile", path, "-o", compiled)
    model = tw.load(compiled, threads=settings.threads)
    inputs = make_inputs(model, size)
    np.savez(archive, **inputs)
    _, run_mb = run_tilewright("run", compiled, "--inputs", archive, "--threads", settings.threads)

    runners = {"tilewright": model.run} | {peer: make(path, settings.threads) for peer, make in PEERS.items()}
    errors = list(map(relative_error, model.run(inputs), runners["onnxruntime"](inputs)))
    calls = {runtime: partial(run, inputs) for runtime, run in runners.items()}
    latency = median_latencies(calls, settings.rounds, settings.seconds)
    gflop = count_flops(model, inputs) / 1e9
    return {
        "case": case,
        "median_ms": latency,
        "ratio": {peer: latency["tilewright"] / latency[peer] for peer in PEERS},
        "relative_error": float(np.max(errors)),
        "gflop": gflop,
        "share_of_peak": gflop / (latency["tilewright"] / 1e3) / peak,
        "compile_seconds": compile_seconds,
        "compile_peak_mb": compile_mb,
        "run_peak_mb": run_mb,
        "weights_mb": weight_bytes(path) / 1e6,
    }


def describe_hardware(threads: int) -> dict:
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return {
        "processor": name[1] if name else platform.machine(),
        "device": next(device.detail for device in list_devices() if device.name == "cpu"),
        "vector_bits": 32 * vector_unit()[0],
        "threads": threads,
        "fma_peak_gflops": peak_gflops(threads),
    }


def print_report(report: dict) -> None:
    hardware = report["hardware"]
    print(f"{hardware['processor']} ({hardware['device']}), {hardware['vector_bits']}-bit vectors")
    print(f"{hardware['threads']} threads used; measured FMA peak {hardware['fma_peak_gflops']:.0f} GFLOP/s")
    print(", ".join(f"{name} {number}" for name, number in report["versions"].items()))

    def table(*headings: str) -> Table:
        made = Table("case", box=None, pad_edge=False)
        for heading in headings:
            made.add_column(heading, justify="right")
        return made

    speed = table("ours ms", "ORT ms", "OpenVINO ms", "ours/ORT", "ours/OpenVINO", "error", "of peak")
    cost = table("compile s", "compile MB", "run MB", "weights MB")
    for row in report["cases"]:
        figures = (f"{figure:.2f}" for figure in (*row["median_ms"].values(), *row["ratio"].values()))
        speed.add_row(row["case"], *figures, f"{row['relative_error']:.1e}", f"{row['share_of_peak']:.0%}")
        memory = (f"{row[key]:.0f}" for key in ("compile_peak_mb", "run_peak_mb", "weights_mb"))
        cost.add_row(row["case"], f"{row['compile_seconds']:.1f}", *memory)
    speed.add_row("geometric mean", "", "", "", *(f"{r:.2f}" for r in report["geometric_mean"].values()))
    Console(width=120, markup=False, emoji=False).print("", speed, "", cost)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=DEFAULT_CASES, metavar="CASE")
    parser.add_argument("--threads", type=int, default=2, help="for every runtime (default 2)")
    parser.add_argument("--rounds", type=int, default=6, help="turns for each runtime (default 6)")
    parser.add_argument("--seconds", type=float, default=0.5, help="the length of a turn (default 0.5)")
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw the latencies, as SVG")
    settings = parser.parse_args()
    if settings.threads < 1 or settings.rounds < 1:
        parser.error("--threads and --rounds must be 1 or more")
    for name, _ in list(map(parse_case, settings.cases)):
        model_path(name)

    hardware, rows = describe_hardware(settings.threads), []
    for case in settings.cases:
        print(f"measuring {case}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as scratch:
            rows.append(measure_case(case, settings, hardware["fma_peak_gflops"], Path(scratch)))
    report = {
        "hardware": hardware,
        "versions": {name: version(name) for name in ("tilewright", *PEERS)},
        "cases": rows,
        "geometric_mean": {p: statistics.geometric_mean(row["ratio"][p] for row in rows) for p in PEERS},
    }
    if settings.json:
        print(json.dumps(report, indent=2))
    else:
        print_report(report)
    if settings.chart:
        settings.chart.write_text(chart.draw(report), encoding="utf-8")


if __name__ == "__main__":
    try:
        main()
    except tw.Error as error:
        sys.exit(f"error: {error}")
