"""The state of the blocks that run together."""

from dataclasses import dataclass, field
from math import prod

import numpy as np

from tilewright.base.cached import cached_property
from tilewright.base.dtypes import Array
from tilewright.simulator.counters import Counts
from tilewright.simulator.lanes import WARP, LaneFault, Mask, by_warp
from tilewright.simulator.memory import POISON, Fault, GlobalMemory
from tilewright.simulator.operands import UNDEFINED, Scope
from tilewright.simulator.shared_memory import LockStepMemory, SharedMemory
from tilewright.simulator.shared_patterns import Patterns

Triple = tuple[int, int, int]


@dataclass
class Launch:
    kernel: str
    grid: Triple
    block: Triple
    memory: GlobalMemory
    parameters: Array
    shared_bytes: int
    shared_granule: int
    local_bytes: int
    counts: dict[int, Counts] | None
    registers: int | None
    """Those that each thread starts with, if the kernel's directives fix that."""
    patterns: dict[int, Patterns] = field(default_factory=dict)
    """By the number of threads that run together."""


def coordinates(index: int, extents: Triple) -> Triple:
    return index % extents[0], index // extents[0] % extents[1], index // (extents[0] * extents[1])


class Batch:
    def __init__(self, launch: Launch, block_ids: range, thread_ids: range) -> None:
        self.launch = launch
        self.block_ids, self.thread_ids = block_ids, thread_ids
        self.threads, self.blocks = self.shape = len(thread_ids), len(block_ids)
        self.patterns = launch.patterns.setdefault(
            self.threads, Patterns(self.threads, launch.shared_bytes, launch.shared_granule)
        )
        self.registers: list[Array] = []
        self.mask: Mask = None
        self.waiting = False
        """Whether threads outside the mask will run again, and so need their registers kept."""
        self.line = 0

    @cached_property
    def shared(self) -> SharedMemory:
        return LockStepMemory(self.patterns, self.blocks)

    @cached_property
    def local(self) -> Array:
        return np.full((*self.shape, -(-self.launch.local_bytes // 8) * 8), POISON, np.uint8)

    def start(self, scope: Scope) -> None:
        self.registers = scope.initial.copy()
        for name, slot in scope.special.items():
            self.registers[slot] = self._special(name[1:]).astype(np.uint32)

    def _special(self, name: str) -> Array:
        threads = np.arange(self.thread_ids.start, self.thread_ids.stop)[:, None]
        if name in ("laneid", "warpid"):
            return threads % WARP if name == "laneid" else threads // WARP
        extents = self.launch.grid if "cta" in name else self.launch.block
        axis = "xyz".index(name[-1])
        if name[0] == "n":
            return np.full((1, 1), extents[axis])
        if extents[axis] == 1:
            return np.zeros((1, 1))
        ids = np.arange(self.block_ids.start, self.block_ids.stop)[None] if "cta" in name else threads
        return ids // prod(extents[:axis]) % extents[axis]

    def write(self, slot: int, value: Array) -> None:
        if self.waiting and self.mask is not None:
            old = self.registers[slot]
            if old is not UNDEFINED[old.itemsize]:
                value = np.where(self.mask, value, old.view(value.dtype))
        self.registers[slot] = value

    def warps(self, mask: Mask) -> int:
        """How many warps have a thread in the mask."""
        if mask is None:
            return -(-self.threads // WARP) * self.blocks
        active = by_warp(mask, self.threads).any(axis=1)
        return int(np.count_nonzero(active)) * self.blocks // len(mask.T)

    def counts(self) -> Counts | None:
        """Those of the running line, if the launch counts."""
        return None if self.launch.counts is None else self.launch.counts[self.line]

    def located(self, fault: LaneFault) -> Fault:
        launch = self.launch
        block = coordinates(self.block_ids[fault.block], launch.grid)
        thread = coordinates(self.thread_ids[fault.thread], launch.block)
        return Fault(
            f"kernel '{launch.kernel}', PTX line {self.line}, block {block}, thread {thread}: {fault}"
        )
