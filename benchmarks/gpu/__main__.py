"""Run the device tests, then check and time GEMMs, attention, BERT, ResNet-50 and decoding beside PyTorch."""

import argparse
import os
import signal
import sys
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path

START = time.monotonic()
NEEDED = ["llvmlite", "ml_dtypes", "numpy", "onnx", "pytest", "safetensors", "torch", "xdsl", "xxhash"]
if missing := [name for name in NEEDED if not find_spec(name)]:
    sys.exit(f"install these packages, or put them on PYTHONPATH: {' '.join(missing)}")
sys.path.append(str(Path(__file__).resolve().parents[2] / "examples"))
os.environ |= {
    "HF_HUB_OFFLINE": "1",
    "JAX_PLATFORMS": "cpu",  # Some tests import JAX, which would take most of the GPU's memory.
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # An import that looks for a GPU must not spoil forking.
    "TORCHINDUCTOR_COMPILE_THREADS": "4",
}

import selection  # noqa: E402
import torch  # noqa: E402
from cases import CASES  # noqa: E402
from compare import compare  # noqa: E402
from device_tests import find_sanitizer, run_tests  # noqa: E402
from isolate import run_jobs  # noqa: E402
from places import place_for  # noqa: E402
from report import Report, row, tests_lines  # noqa: E402

from tilewright.processes.cores import usable_cores  # noqa: E402
from tilewright.runtime.drivers import find_driver  # noqa: E402

TESTS_SHARE, SANITIZER_SHARE = 0.25, 0.12
NETWORKS_WEIGHT = 3
"""A batch of networks may take this many times as long as one of kernels. Unused time goes to the rest."""
LENIENCE = 2
"""Most batches end early, so one may take this many times its share."""


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python benchmarks/gpu", description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", help=f"parts of names (default: all) of {', '.join(CASES)}")
    add("--out", type=Path, default=Path("build/gpu"), help="the folder for results (default: build/gpu)")
    add("--target", default="cuda", help="of the cases, such as cuda:sm_90a (default: the device's)")
    add("--device", default="cuda", choices=["cuda", "cuda-sim"], help="cuda-sim rehearses at tiny sizes")
    add("--budget", type=float, default=540, help="seconds for everything (default: 540)")
    add("--jobs", type=int, default=min(max(usable_cores() // 2, 1), 8), help="cases that compile at once")
    add("-k", default="", metavar="EXPRESSION", help="narrow the tests, as pytest does")
    only = parser.add_mutually_exclusive_group().add_argument
    only("--no-tests", action="store_true", help="only the cases")
    only("--no-cases", action="store_true", help="only the tests, which then have all the time")
    arguments = parser.parse_args()
    for part in arguments.cases:
        if not any(part in name for name in CASES):
            parser.error(f"no case has {part!r} in its name: there are {', '.join(CASES)}")
    if arguments.jobs < 1:
        parser.error("--jobs must be 1 or more")
    return arguments


def describe(device):
    yield {"device": find_driver(device)[0].describe()[device], "torch": str(torch.__version__)}
    if device == "cuda" and not torch.cuda.is_available():
        raise RuntimeError("PyTorch sees no GPU: install a CUDA build of it")
    square = torch.ones(8, 8, device=place_for(device).torch_device)
    (square @ square).cpu()  # The first case need not wait for the libraries to come from the disk.


def test(arguments, report):
    left = START + arguments.budget - time.monotonic()
    scale = left * (0.9 / (TESTS_SHARE + SANITIZER_SHARE) if arguments.no_cases else 1)
    chosen = [*map(str, selection.files()), "--all-cases", "-k", arguments.k]
    processes = arguments.jobs * 3 // 2
    run = partial(run_tests, device=arguments.device, arguments=chosen, processes=processes)

    def note(name, summary):
        report.note("tests", name, summary)
        print(*tests_lines(name, summary), sep="\n", flush=True)

    summary, passed = run(arguments.out / "tests", seconds=TESTS_SHARE * scale)
    note("tests", summary)
    prefix, reason = find_sanitizer(arguments.device) if passed else (None, "no test passed")
    summary = {"not_run": reason}
    if prefix:
        summary, _ = run(
            arguments.out / "sanitizer", seconds=SANITIZER_SHARE * scale, prefix=prefix, only=passed
        )
    note("under compute-sanitizer", summary)


def time_cases(arguments, report):
    chosen = [name for name in CASES if any(part in name for part in arguments.cases or [""])]
    batches = []
    for is_network in (False, True):
        names = [name for name in chosen if CASES[name].is_network == is_network]
        batches += [names[first : first + arguments.jobs] for first in range(0, len(names), arguments.jobs)]
    weights = [NETWORKS_WEIGHT if CASES[batch[0]].is_network else 1 for batch in batches]
    for name in chosen:
        report.note("cases", name, {})
    for number, batch in enumerate(batches):
        share = min(LENIENCE * weights[number] / sum(weights[number:]), 1)
        seconds = share * (START + arguments.budget - time.monotonic())
        jobs = {name: partial(compare, CASES[name], arguments.target, arguments.device) for name in batch}
        run_jobs(jobs, seconds, arguments.out / "cases.log", partial(report.note, "cases"))
        print(*(row(name, report.results["cases"][name]) for name in batch), sep="\n", flush=True)


def main():
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # The workers are stopped on the way out.
    arguments.out = arguments.out.resolve()
    arguments.out.mkdir(parents=True, exist_ok=True)
    (log := arguments.out / "cases.log").write_text("")
    report = Report(arguments.out, is_timed=arguments.device == "cuda")
    report.note("setup", "machine", {"target": arguments.target})
    run_jobs({"machine": partial(describe, arguments.device)}, 180, log, partial(report.note, "setup"))
    if failure := report.results["setup"]["machine"].get("failure"):
        sys.exit(f"{failure}\nTo rehearse without a GPU, use --device cuda-sim")
    if not arguments.no_tests:
        test(arguments, report)
    if not arguments.no_cases:
        time_cases(arguments, report)
    print(f"\n{report.text()}\nAll results are in {arguments.out}")
    return int(report.has_failures)


if __name__ == "__main__":
    sys.exit(main())
