"""Which threads touch which shared bytes in one access.

Nearly always every block uses the same addresses, again and again. Such a pattern is checked for bounds
and alignment, and has its bank conflicts counted, once for the whole launch.
"""

from typing import Any

import numpy as np

from tilewright.base.cached import cached_property
from tilewright.base.dtypes import Array
from tilewright.simulator.lanes import WARP, Mask, both, by_warp, narrowed, refuse, spread

BANKS = 32
BANK_BYTES = 4
MAX_REMEMBERED = 4096


class Pattern:
    def __init__(self, address: Array, mask: Mask, size: int, limits: "Patterns") -> None:
        wrong = (address > limits.nbytes - size) if limits.nbytes >= size else np.ones((1, 1), bool)
        where = f"access of {size} bytes at shared address {{}}"
        refuse(both(mask, wrong), f"out-of-bounds {where}, in a block that has {limits.nbytes}", address)
        refuse(both(mask, address & (size - 1) != 0), f"misaligned {where}", address)
        shape = limits.threads, max(address.shape[1], 1 if mask is None else mask.shape[1])
        self.size = size
        self.uniform = shape[1] == 1
        self.active = np.ones(shape, bool) if mask is None else spread(mask, shape)
        self.complete = mask is None
        self.address = np.where(self.active, address, 0).astype(np.intp)
        self.threads, self.blocks = np.nonzero(self.active)
        self.offsets = self.address[self.active]
        self.ids = (self.threads + 1).astype(np.int16)[:, None]
        granules = self.offsets // limits.granule + np.arange(size // limits.granule)[:, None]
        self.cells: Any = granules if self.uniform else (granules[..., None], self.blocks[:, None])
        """Indexes a table of (granules, blocks) to give (granules of one access, active lanes, blocks)."""

    @cached_property
    def words(self) -> Array:
        """(words of one access, threads, blocks), with word 0 for a thread that takes no part."""
        return (self.address >> 2) + np.arange(max(1, self.size // 4))[:, None, None]

    @cached_property
    def cost(self) -> tuple[int, int]:
        """Warps that take part, and their bank conflicts.

        A warp is served in phases of 128 bytes: all its lanes for words, 16 for pairs, 8 for quads.
        A phase takes a pass for each distinct address in its busiest bank.
        """
        unit = max(self.size, BANK_BYTES)
        lanes = BANKS * BANK_BYTES // unit
        units = by_warp(np.where(self.active, self.address // unit, -1), len(self.active), -1)
        units = units.transpose(0, 2, 1).reshape(-1, WARP)
        phases = np.sort(units.reshape(-1, lanes))
        distinct = phases >= 0
        distinct[:, 1:] &= phases[:, 1:] != phases[:, :-1]
        banks = np.arange(len(phases))[:, None] * lanes + phases % lanes
        passes = np.bincount(banks[distinct], minlength=phases.size).reshape(-1, lanes).max(axis=1)
        return int((units >= 0).any(axis=1).sum()), int(np.maximum(passes - 1, 0).sum())


class Patterns:
    def __init__(self, threads: int, nbytes: int, granule: int) -> None:
        self.threads, self.nbytes, self.granule = threads, nbytes, granule
        self._known: dict[tuple[bytes, int, bytes | None, int], Pattern] = {}

    def find(self, address: Array, mask: Mask, size: int) -> Pattern:
        if mask is not None:
            mask = narrowed(mask)
            if address.shape[1] > 1:
                address = np.where(mask, address, 0)
        address = narrowed(address)
        if address.shape[1] > 1 or (mask is not None and mask.shape[1] > 1):
            return Pattern(address, mask, size, self)
        key = address.tobytes(), address.itemsize, None if mask is None else mask.tobytes(), size
        pattern = self._known.get(key)
        if pattern is None:
            if len(self._known) == MAX_REMEMBERED:
                self._known.clear()
            pattern = self._known[key] = Pattern(address, mask, size, self)
        return pattern
