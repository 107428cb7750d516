"""How many threads this process can keep busy."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from tilewright.system import HOST

T = TypeVar("T")
R = TypeVar("R")


def usable_cores() -> int:
    return HOST.usable_cores()


def map_on_cores(function: Callable[[T], R], items: Sequence[T], threads: int | None = None) -> list[R]:
    """For work that releases the GIL, and that may be done twice."""
    if (threads := min(threads or len(items), usable_cores(), len(items))) > 1:
        # Python starts no thread while it exits, nor where the system has none left.
        with suppress(RuntimeError), ThreadPoolExecutor(threads) as pool:
            return list(pool.map(function, items))
    return list(map(function, items))
