"""Fill a block with huge pages only for as long as they come faster than small ones.

A virtual machine may hand its free huge pages back to its host, and keep the small ones. Under Firecracker
on an EPYC, the first write to 2 MiB took 0.15 ms in a huge page that was at hand, 1 ms in small pages, and
2 to 6 ms in a huge page that had been handed back.
"""

import ctypes
import mmap
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, Any]

HUGE_PAGE = 2 << 20
PATIENCE_SECONDS = 0.02
"""How much longer than small pages the huge ones may take in all."""
_IS_LINUX = sys.platform == "linux"
"""Elsewhere, nothing here does anything."""
_DISCARD = 4
_SAMPLE_BYTES = HUGE_PAGE // 8
_SET_THP_DISABLE, _GET_THP_DISABLE = 41, 42
_POPULATE_WRITE = 23
"""Advice that faults pages in at once, a fifth faster than one by one. Linux before 5.14 refuses it."""


@contextmanager
def while_quick(block: Array) -> Iterator[Callable[[int], None]]:
    """For a new block from `runtime.memory`. Any thread calls the result with each offset that it will fill.

    Afterwards the system may merge the small pages in the background.
    """
    if block.nbytes <= HUGE_PAGE or not _IS_LINUX:
        yield lambda _: None
        return
    small, lost = _small_pages_seconds(), 0.0

    def prepare(offset: int) -> None:
        nonlocal lost
        if lost <= PATIENCE_SECONDS:
            seconds = _seconds_to_clear(block.ctypes.data + offset, 1)
            lost += seconds - small
            if lost > PATIENCE_SECONDS:
                advise(block, mmap.MADV_NOHUGEPAGE)
        else:
            populate(block[offset : offset + HUGE_PAGE])

    yield prepare
    advise(block, mmap.MADV_HUGEPAGE)


def populate(part: Array) -> None:
    """Fault in the pages that are about to be written."""
    advise(part[-part.ctypes.data % mmap.PAGESIZE :], _POPULATE_WRITE)


def discard(part: Array) -> None:
    """Give back whole pages that will not be read again."""
    advise(part, _DISCARD)


@contextmanager
def avoided() -> Iterator[None]:
    """In the whole process, NumPy's arrays too, for work that writes memory once and runs nothing on it."""
    prctl = ctypes.CDLL(None).prctl if _IS_LINUX else lambda *_: 0
    before = prctl(_GET_THP_DISABLE, 0, 0, 0, 0)
    prctl(_SET_THP_DISABLE, 1, 0, 0, 0)
    try:
        yield
    finally:
        prctl(_SET_THP_DISABLE, before & 1, before & 2, 0, 0)


def _small_pages_seconds() -> float:
    """For as many as make a huge page."""
    with mmap.mmap(-1, _SAMPLE_BYTES, flags=mmap.MAP_PRIVATE) as pages:
        address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
        return _seconds_to_clear(address, _SAMPLE_BYTES) * HUGE_PAGE / _SAMPLE_BYTES


def _seconds_to_clear(address: int, nbytes: int) -> float:
    start = time.thread_time()
    ctypes.memset(address, 0, nbytes)
    return time.thread_time() - start


def advise(block: Array, advice: int) -> None:
    if _IS_LINUX:
        ctypes.CDLL(None).madvise(ctypes.c_void_p(block.ctypes.data), ctypes.c_size_t(block.nbytes), advice)
