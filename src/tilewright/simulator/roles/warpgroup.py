"""A warpgroup with registers of its own, and what it shares with the others of its block."""

from collections.abc import Callable
from math import prod
from typing import Any, cast

import numpy as np

from tilewright.simulator.batch import Batch, Launch
from tilewright.simulator.lanes import LaneFault, first, spread
from tilewright.simulator.memory import Array
from tilewright.simulator.roles.accumulators import Accumulator, Queue
from tilewright.simulator.roles.barriers import Mbarrier, Meeting, first_of
from tilewright.simulator.roles.clocks import WARPGROUP, Actors, Clocks, Lanes
from tilewright.simulator.roles.memory import OrderedMemory, Record


class Block:
    def __init__(self, launch: Launch, index: int) -> None:
        threads = prod(launch.block)
        self.record = Record(Actors(threads), launch.shared_bytes, launch.shared_granule)
        self.mbarriers: dict[int, Mbarrier] = {}
        self.meetings: dict[int, Meeting] = {}
        self.spare_registers = 0
        self.signals = 0
        """Counts everything that could end a wait."""
        self.warpgroups = [
            Warpgroup(launch, index, range(start, min(start + WARPGROUP, threads)), self)
            for start in range(0, threads, WARPGROUP)
        ]


class Warpgroup(Batch):
    shared: OrderedMemory

    def __init__(self, launch: Launch, index: int, threads: range, block: Block) -> None:
        super().__init__(launch, range(index, index + 1), threads)
        self.block, self.clocks = block, Clocks(block.record.actors, threads)
        self.shared = OrderedMemory(self.patterns, block.record, self.clocks)
        self.meeting: Meeting | None = None
        """The named barrier at which it has arrived and waits."""
        self.register_limit = launch.registers
        self.queue = Queue()
        self.lent: dict[int, int] = {}
        """The registers that wgmmas in flight use, with the last group to do so."""
        self.unfenced: set[int] = set()
        """The registers written since the last wgmma.fence."""

    def write(self, slot: int, value: Array) -> None:
        if slot in self.lent:
            raise LaneFault("writes a register before the wait for the wgmma that uses it", 0, 0)
        self.unfenced.add(slot)
        Batch.write(self, slot, value)

    def move(self, target: int, source: int) -> None:
        """ptxas removes a copy, or places it before the fence, so the target takes on the source's state."""
        value: Any = self.registers[source]
        if not isinstance(value, Accumulator):
            fenced = source not in self.unfenced and not self.queue.waited_since_fence
            self.write(target, value)
        elif self.mask is None:
            fenced = True
            self.registers[target] = cast(Array, value)
        else:
            fenced = False
            self.write(target, value.view(np.dtype(np.uint32)))
        if fenced:
            self.unfenced.discard(target)

    def lanes(self) -> Lanes:
        return None if self.mask is None else np.flatnonzero(spread(self.mask, self.shape))

    def each_lane(self) -> list[int]:
        lanes = self.lanes()
        return list(range(self.threads)) if lanes is None else lanes.tolist()

    def common(self, values: Array, lanes: Lanes, what: str) -> int:
        """The value of an operand on which these threads must agree."""
        value = of_lane(values, first_of(lanes))
        if len(values) > 1 and ((values if lanes is None else values[lanes]) != value).any():
            differs = values != value if self.mask is None else self.mask & (values != value)
            raise LaneFault(f"the threads of a warpgroup differ in {what}", *first(differs))
        return value

    def mbarrier(self, address: int, lane: int) -> Mbarrier:
        if address not in self.block.mbarriers:
            raise LaneFault(f"there is no initialised mbarrier at shared address {address}", lane, 0)
        return self.block.mbarriers[address]

    def check_whole(self) -> None:
        if self.threads < WARPGROUP or self.mask is not None:
            raise LaneFault("the instruction needs all 128 threads of a warpgroup", first_of(self.lanes()), 0)


def of_lane(values: Array, lane: int) -> int:
    return int(values.item(lane if len(values) > 1 else 0))


def in_warpgroup(step: Callable[[Warpgroup], None]) -> Callable[[Batch], None]:
    """For the instructions of a kernel that has roles, whose every batch is a warpgroup."""
    return cast("Callable[[Batch], None]", step)
