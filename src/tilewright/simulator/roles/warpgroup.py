"""A warpgroup with registers of its own, and what it shares with the others of its block and its cluster."""

from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from math import prod
from typing import Any, cast

import numpy as np

from tilewright.base.dtypes import Array
from tilewright.simulator.batch import Batch, Launch
from tilewright.simulator.lanes import LaneFault, first, spread
from tilewright.simulator.roles.accumulators import Accumulator, Queue
from tilewright.simulator.roles.barriers import Mbarrier, Meeting, first_of
from tilewright.simulator.roles.clocks import SEEN, WARPGROUP, Actors, Clocks, Lanes
from tilewright.simulator.roles.memory import OrderedMemory, Record

RANK_SHIFT = 24
"""`mapa` puts one more than a block's rank above the bits of a shared address."""


class Cluster:
    """The blocks that run together. Without `.reqnctapercluster` that is one."""

    def __init__(self, launch: Launch, indices: range) -> None:
        self.actors = Actors(prod(launch.block), len(indices))
        self.meeting: Meeting | None = None
        self.signals = 0
        """Counts everything that could end a wait."""
        self.blocks = [Block(launch, index, rank, self) for rank, index in enumerate(indices)]

    def block(self, rank: int, lane: int) -> "Block":
        if rank >= len(self.blocks):
            raise LaneFault(f"a cluster of {len(self.blocks)} has no block {rank}", lane, 0)
        return self.blocks[rank]

    def close(self) -> None:
        for block in self.blocks:
            try:
                block.check_idle()
            except LaneFault as fault:
                raise block.warpgroups[0].located(fault) from None
            block.warpgroups.clear()  # They refer to the block, and would wait for the collector.
        self.blocks.clear()


class Block:
    def __init__(self, launch: Launch, index: int, rank: int, cluster: Cluster) -> None:
        threads = prod(launch.block)
        self.rank, self.cluster = rank, cluster
        self.record = Record(cluster.actors, launch.shared_bytes, launch.shared_granule)
        self.mbarriers: dict[int, Mbarrier] = {}
        self.meetings: dict[int, Meeting] = {}
        self.spare_registers = 0
        self.visits = np.zeros(cluster.actors.count, np.int32)
        """When each thread of another block last arrived at one of this one's mbarriers."""
        self.warpgroups = [
            Warpgroup(launch, index, range(start, min(start + WARPGROUP, threads)), self)
            for start in range(0, threads, WARPGROUP)
        ]

    def mbarrier(self, address: int, lane: int) -> Mbarrier:
        if address not in self.mbarriers:
            raise LaneFault(f"there is no initialised mbarrier at shared address {address}", lane, 0)
        return self.mbarriers[address]

    def check_idle(self) -> None:
        """Its shared memory goes when its last thread does."""
        for mbarrier in self.mbarriers.values():
            mbarrier.check_idle()
        if self.record.leaving.any():
            raise LaneFault("the block ends before the wait for a tensor store that reads its memory", 0, 0)
        seen = np.max([group.clocks.rows[:, SEEN].max(axis=0) for group in self.warpgroups], axis=0)
        if (late := self.visits > seen).any():
            visitor = self.cluster.actors.name(int(late.argmax()))
            raise LaneFault(f"race: the block may end before {visitor} arrives at its mbarrier", 0, 0)


@dataclass
class Stores:
    """One thread's tensor stores that it has not waited for, as the chunks that they read."""

    open: list[slice] = field(default_factory=list)
    groups: deque[list[slice]] = field(default_factory=deque)


class Warpgroup(Batch):
    shared: OrderedMemory

    def __init__(self, launch: Launch, index: int, threads: range, block: Block) -> None:
        super().__init__(launch, range(index, index + 1), threads)
        self.block, self.cluster = block, block.cluster
        first = block.rank * self.cluster.actors.spacing + threads.start
        self.clocks = Clocks(self.cluster.actors, range(first, first + len(threads)))
        self.shared = OrderedMemory(self.patterns, block.record, self.clocks)
        self.stores: dict[int, Stores] = defaultdict(Stores)
        self.cluster_meeting: Meeting | None = None
        """The cluster's barrier, from its arrival to the end of its wait."""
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

    def owner(self, address: int, lane: int) -> tuple[Block, int]:
        """The block that a `shared::cluster` address lies in, and the address there."""
        number, address = divmod(address, 1 << RANK_SHIFT)
        return self.cluster.block(number - 1, lane) if number else self.block, address

    def check_whole(self) -> None:
        if self.threads < WARPGROUP or self.mask is not None:
            raise LaneFault("the instruction needs all 128 threads of a warpgroup", first_of(self.lanes()), 0)


def of_lane(values: Array, lane: int) -> int:
    return int(values.item(lane if len(values) > 1 else 0))


def in_warpgroup(step: Callable[[Warpgroup], None]) -> Callable[[Batch], None]:
    """For the instructions of a kernel that has roles, whose every batch is a warpgroup."""
    return cast("Callable[[Batch], None]", step)
