"""Run the GPU tests, then check and time GEMMs, attention, BERT-base and MobileNetV3 beside PyTorch."""

import argparse
import json
import subprocess
import sys
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path

START = time.monotonic()
ROOT = Path(__file__).resolve().parents[2]
sys.path += [str(ROOT / "benchmarks"), str(ROOT / "examples")]

import torch  # noqa: E402
from cases import CASES  # noqa: E402
from compare import COMPILE_MODES, compare  # noqa: E402
from isolate import collect  # noqa: E402

TESTS_SHARE = 0.3
NETWORK_WEIGHT = 4
"""A network may take this many times as long as a single kernel. Time that a case leaves goes to the rest."""
PEERS = ["eager", *COMPILE_MODES]


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python benchmarks/gpu", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"parts of names (default: all) of {', '.join(CASES)}")
    parser.add_argument("--target", default="cuda", help="such as cuda:sm_90a (default: the device's)")
    parser.add_argument("--device", default="cuda", help="cuda[:N], or cuda-sim to check tiny sizes untimed")
    parser.add_argument("--budget", type=float, default=450, help="seconds for everything (default: 450)")
    parser.add_argument("--no-tests", action="store_true", help="do not run the GPU tests first")
    parser.add_argument("--json", action="store_true", help="print JSON; the table goes to standard error")
    arguments = parser.parse_args()
    for part in arguments.cases:
        if not any(part in name for name in CASES):
            parser.error(f"no case has {part!r} in its name: there are {', '.join(CASES)}")
    if arguments.device != "cuda-sim" and not collect(find_gpu, 60).get("found"):
        parser.error("PyTorch sees no GPU: install a CUDA build of it, or use --device cuda-sim")
    return arguments


def find_gpu():
    yield {"found": torch.cuda.is_available()}


def run_tests():
    workers = ["-n", "auto", "--maxprocesses", "8"] if find_spec("xdist") else []
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-k", "cuda", *workers]
    status = subprocess.call([*command, "--continue-on-collection-errors"], cwd=ROOT)
    yield {"failure": f"pytest ended with status {status}"} if status else {}


def row(name, record):
    cells = [f"{name:<30}", f"{record['difference']:>10.1e}" if "difference" in record else " " * 10]
    if times := record.get("milliseconds"):
        cells += [
            f"{times['tilewright']:>9.3f}",
            f"{record['tflops']:>8.1f}" if record["tflops"] else " " * 8,
        ]
        cells += [f"{times[p]:>9.3f} {record['speedup'][p]:>6.2f}x" for p in PEERS if p in times]
    return " ".join([*cells, outcome(record)])


def outcome(record):
    if "failure" in record:
        return f"FAILED: {record['failure']}"
    return "out of time" if "out_of_time" in record else "ok"


def main():
    arguments = parse_arguments()
    say = partial(print, file=sys.stderr if arguments.json else sys.stdout, flush=True)
    timed = arguments.device != "cuda-sim"
    tests, records = None, {}
    if not arguments.no_tests:
        tests = outcome(collect(run_tests, TESTS_SHARE * arguments.budget))
        say(f"GPU tests: {tests}")

    speeds = f" {'ms':>9} {'TFLOP/s':>8}" + "".join(f" {peer:>17}" for peer in PEERS)
    say(f"{'case' if timed else 'case, at a tiny size':<30} {'difference':>10}{speeds if timed else ''}")
    chosen = [name for name in CASES if any(part in name for part in arguments.cases or [""])]
    weights = [NETWORK_WEIGHT if CASES[name].is_network else 1 for name in chosen]
    for index, name in enumerate(chosen):
        left = START + arguments.budget - time.monotonic()
        job = partial(compare, CASES[name], arguments.target, arguments.device)
        records[name] = collect(job, left * weights[index] / sum(weights[index:]))
        say(row(name, records[name]))
    if timed:
        say("Each peer has its milliseconds and their ratio to ours: above 1, Tilewright is faster.")

    if arguments.json:
        setup = {"target": arguments.target, "device": arguments.device, "torch": torch.__version__}
        print(json.dumps({**setup, "tests": tests, "cases": records}, indent=2))
    needed = "milliseconds" if timed else "difference"
    complete = all(needed in record and "failure" not in record for record in records.values())
    return 0 if complete and tests in (None, "ok") else 1


if __name__ == "__main__":
    sys.exit(main())
