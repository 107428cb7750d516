"""Time calls side by side, and measure whole processes."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

PAUSE_SECONDS = 0.4
"""Long enough for the last runtime's threads to stop spinning."""
WARM_UP_SECONDS = 0.1

_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""
"""A child's peak memory starts at its parent's, so a small process stands between us and the child."""


def median_latencies(calls: dict[str, Callable[[], object]], rounds: int, seconds: float) -> dict[str, float]:
    """In milliseconds. The calls take turns of `seconds`, and each round starts with another one."""
    names = list(calls)
    times = {name: [] for name in names}
    for number in range(rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            time.sleep(PAUSE_SECONDS)
            _repeat(calls[name], WARM_UP_SECONDS)
            times[name] += _repeat(calls[name], seconds)
    return {name: 1e3 * statistics.median(times[name]) for name in names}


def _repeat(call: Callable[[], object], seconds: float) -> list[float]:
    times, end = [], time.perf_counter() + seconds
    while len(times) < 2 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times


def run_tilewright(*arguments: object) -> tuple[float, float]:
    """The wall time in seconds and the peak resident memory in MB of the command, in a fresh process.

    Its kernel cache starts empty.
    """
    command = [sys.executable, "-m", "tilewright", *map(str, arguments)]
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"TILEWRIGHT_CACHE": cache}
        launcher = [sys.executable, "-c", _LAUNCHER, *command]
        result = subprocess.run(launcher, stdout=subprocess.PIPE, text=True, env=environment)
    if result.returncode:
        sys.exit(f"tilewright {' '.join(map(str, arguments))} failed")
    seconds, peak = map(float, result.stdout.split())
    return seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e6
