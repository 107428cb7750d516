"""Host memory for weights, arenas and results."""

import numpy as np

from tilewright.base.dtypes import Array
from tilewright.base.errors import Error
from tilewright.runtime.program import ALIGNMENT
from tilewright.system import HOST
from tilewright.system.huge_pages import HUGE_PAGE

PHYSICAL_BYTES = HOST.memory_bytes()
"""The machine's memory, or as much of it as the control groups of this process allow."""


def allocate(nbytes: int) -> Array:
    """Zeroed bytes at a multiple of `ALIGNMENT`. A large block asks for transparent huge pages."""
    # A system that overcommits would grant more than it has, and kill the process on first use.
    if nbytes > PHYSICAL_BYTES:
        raise out_of_memory(nbytes)
    try:
        if nbytes < HUGE_PAGE // 2:
            block, alignment = np.zeros(nbytes + ALIGNMENT, np.uint8), ALIGNMENT
        else:
            pages = HOST.zeroed_pages(nbytes + -nbytes % HUGE_PAGE + HUGE_PAGE)
            block, alignment = np.frombuffer(pages, np.uint8), HUGE_PAGE
    except (MemoryError, OSError):
        raise out_of_memory(nbytes) from None
    return block[-block.ctypes.data % alignment :][:nbytes]


def aligned(data: Array) -> Array:
    """The same bytes at a multiple of `ALIGNMENT`, copied only if they are not there yet."""
    if data.ctypes.data % ALIGNMENT == 0:
        return data
    copy = allocate(data.nbytes)
    copy[:] = data
    return copy


def out_of_memory(nbytes: int) -> Error:
    return Error(
        f"cannot allocate {nbytes:,} bytes where this process may use {PHYSICAL_BYTES:,}: "
        "use smaller inputs, or free some memory"
    )
