"""How many threads this process can keep busy."""

import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from tilewright.base.control_groups import ROOT, cpu_limits

T = TypeVar("T")
R = TypeVar("R")


def usable_cores(root: Path = ROOT) -> int:
    """The CPUs of the affinity mask, or fewer if a control group grants less time than that."""
    # Round down: threads that spin past the quota would get the whole process throttled.
    return max(1, math.floor(min([len(os.sched_getaffinity(0)), *cpu_limits(root)])))


def map_on_cores(function: Callable[[T], R], items: Sequence[T], threads: int | None = None) -> list[R]:
    """For work that releases the GIL, and that may be done twice."""
    if (threads := min(threads or len(items), usable_cores(), len(items))) > 1:
        # Python starts no thread while it exits, nor where the system has none left.
        with suppress(RuntimeError), ThreadPoolExecutor(threads) as pool:
            return list(pool.map(function, items))
    return list(map(function, items))
