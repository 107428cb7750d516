"""Run the tests that use a CUDA device, in several processes, and replace any that crashes or hangs."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import selection

WORKER = Path(__file__).with_name("pytest_worker.py")
NONE_LEFT = "none-left"
SANITIZER_FOUND_ERRORS = 86
SANITIZER_OPTIONS = [
    "--tool=memcheck",
    f"--error-exitcode={SANITIZER_FOUND_ERRORS}",
    "--target-processes=application-only",
    "--report-api-errors=no",  # Some tests ask for too much memory on purpose.
    "--print-limit=10",
    "--launch-timeout=0",  # Imports come before the first call of CUDA.
]


def run_tests(stem, device, arguments, processes, seconds, prefix=(), only=(), test_seconds=60):
    """Give a summary, and the tests that ran well on the device. The files are `stem` with two suffixes."""
    end, journal = time.monotonic() + seconds, stem.with_suffix(".jsonl")
    journal.write_text("")
    running, statuses = {}, []
    with tempfile.TemporaryDirectory() as claims, open(stem.with_suffix(".log"), "ab") as log:
        log.truncate(0)
        settings = {"device": device, "journal": str(journal), "claims": claims, "seconds": test_seconds}
        Path(claims, "settings").write_text(json.dumps(settings | {"only": only, "arguments": arguments}))
        command = [*prefix, sys.executable, WORKER, Path(claims, "settings")]
        environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "OMP_NUM_THREADS": "1"}
        options = {"cwd": selection.TESTS.parent, "env": environment, "process_group": 0}
        options |= {"stdout": log, "stderr": log}
        try:
            while time.monotonic() < end:
                for number, process in list(running.items()):
                    if process.poll() is not None:
                        statuses.append(running.pop(number).returncode)
                        _stop(process)
                claimed = os.listdir(claims)
                # More deaths than tests means that workers cannot start.
                if NONE_LEFT not in claimed and len(statuses) < len(claimed):
                    for number in range(len(statuses) + len(running), len(statuses) + processes):
                        running[number] = subprocess.Popen([*command, str(number)], **options)
                if not running:
                    break
                time.sleep(0.1)
        finally:
            for process in running.values():
                _stop(process)
    summary, passed = _summarise(journal, running)
    if SANITIZER_FOUND_ERRORS in statuses:
        summary["failed"]["compute-sanitizer"] = f"it found errors: see {stem.name}.log"
    if not passed and not summary["failed"]:
        summary["failed"]["pytest"] = f"no test ran on the device: see {stem.name}.log"
    return summary, passed


def _stop(process):
    with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
        os.killpg(process.pid, signal.SIGKILL)
        process.wait(2)


def _summarise(journal, interrupted):
    entries = [json.loads(line) for line in journal.read_text().split("\n")[:-1]]
    last = {entry["test"]: entry for entry in entries if "test" in entry}
    ended = [entry for entry in last.values() if entry.get("worker") not in interrupted]
    # A test may check its results on the device, and then skip for want of a tool.
    ran = [entry for entry in ended if entry["outcome"] != "failed" and entry.get("on_device")]
    passed = [entry for entry in ran if entry["outcome"] == "passed"]

    def reasons(*outcomes):
        return {
            entry["test"]: entry.get("reason", "its process crashed or hung").strip().splitlines()[-1]
            for entry in ended
            if entry["outcome"] in outcomes
        }

    failed, unimportable = reasons("failed", "started"), reasons("unimportable")
    collected = max((entry.get("collected", 0) for entry in entries), default=0)
    summary = {
        "passed": len(passed),
        "passed_with_hopper_code": sum("hopper" in entry for entry in passed),
        "ran_and_then_skipped": len(ran) - len(passed),
        "skipped_or_not_on_the_device": len(ended) - len(ran) - len(failed) - len(unimportable),
        "not_reached": collected - sum("::" in entry["test"] for entry in ended),
        "failed": failed,
        "unimportable": unimportable,
    }
    return summary, [entry["test"] for entry in ran]


def find_sanitizer(device):
    """The start of a command line, or why there is none."""
    folders = [*os.get_exec_path(), os.path.join(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")]
    if not (tool := shutil.which("compute-sanitizer", path=os.pathsep.join(folders))):
        return None, "compute-sanitizer is not installed"
    trial = f"from tilewright.runtime.drivers import open_device; open_device({device!r}).allocate(4)"
    prefix = [tool, *SANITIZER_OPTIONS]
    try:
        result = subprocess.run(
            [*prefix, sys.executable, "-c", trial], capture_output=True, text=True, timeout=20
        )
    except subprocess.TimeoutExpired:
        return None, "compute-sanitizer did not open the device within 20 s"
    if result.returncode:
        said = " ".join((result.stdout + result.stderr).split())
        return None, f"compute-sanitizer does not work here: {said[:300]}"
    return prefix, None
