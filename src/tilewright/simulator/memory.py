"""The simulated device's global memory."""

from bisect import bisect_right

import numpy as np
from numpy.typing import NDArray

from tilewright.base.errors import Error

POISON = 0xFF
"""Fills what nobody has written: a NaN in every float type."""

ALIGNMENT = 256
FIRST_ADDRESS = 0x7000_0000_0000
GAP = 1 << 32
"""Unmapped bytes between allocations, so that no 32-bit offset leads from one into another."""


class Fault(Error):
    """Something that a GPU would trap on, or would answer with an undefined result."""


class OutOfMemory(Fault):
    """An allocation over the device's capacity."""


class GlobalMemory:
    """Addresses are never reused, so a use after `free` is a fault too."""

    def __init__(self, capacity: int = 8 << 30) -> None:
        self.capacity = capacity
        self.used = 0
        self._next = FIRST_ADDRESS
        self._starts: list[int] = []
        self._contents: dict[int, NDArray[np.uint8]] = {}

    def allocate(self, nbytes: int) -> int:
        if not 0 <= nbytes <= self.capacity - self.used:
            raise OutOfMemory(f"cannot allocate {nbytes} bytes: {self.capacity - self.used} are free")
        address = self._next
        self._contents[address] = np.full(nbytes, POISON, np.uint8)
        self._starts.append(address)
        self._next += GAP + (nbytes // ALIGNMENT + 1) * ALIGNMENT
        self.used += nbytes
        return address

    def free(self, address: int) -> None:
        if address not in self._contents:
            raise Fault(f"cannot free {address:#x}: no live allocation starts there")
        self.used -= self._contents.pop(address).size
        del self._starts[bisect_right(self._starts, address) - 1]

    def find(self, address: int, nbytes: int) -> tuple[int, NDArray[np.uint8]]:
        """The start and the whole contents of the allocation that holds these bytes."""
        message = f"out-of-bounds access of {nbytes} bytes at global address {address:#x}"
        if position := bisect_right(self._starts, address):
            start = self._starts[position - 1]
            contents = self._contents[start]
            if 0 <= nbytes <= start + contents.size - address:
                return start, contents
            if address - start < contents.size + GAP // 2:
                message += f", offset {address - start} in an allocation of {contents.size} bytes"
        raise Fault(message)

    def view(self, address: int, nbytes: int) -> NDArray[np.uint8]:
        """Writable bytes inside one live allocation."""
        start, contents = self.find(address, nbytes)
        return contents[address - start : address - start + nbytes]
