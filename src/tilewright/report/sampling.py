"""Repeat a measurement until there is enough of it."""

import math
import time
from collections.abc import Callable
from typing import TypeVar

from tilewright.base.errors import Error

FEWEST_RUNS = 5
WARM_UP_SHARE = 0.2

Sample = TypeVar("Sample")


def check_seconds(seconds: float) -> None:
    if not 0 <= seconds < math.inf:
        raise Error(f"the time to measure for must be 0 seconds or more, and finite, not {seconds}")


def sample(measure: Callable[[], Sample], seconds: float, most: int) -> list[Sample]:
    """The first run loads the code and touches the memory. Neither it nor the warm-up after it counts."""
    measure()
    end = time.perf_counter() + WARM_UP_SHARE * seconds
    while time.perf_counter() < end:
        measure()
    samples: list[Sample] = []
    end = time.perf_counter() + seconds
    while len(samples) < FEWEST_RUNS or (len(samples) < most and time.perf_counter() < end):
        samples.append(measure())
    return samples
