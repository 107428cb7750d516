"""What warpgroups wait at: mbarriers and named barriers."""

from dataclasses import dataclass

import numpy as np

from tilewright.base.dtypes import Array
from tilewright.simulator.lanes import LaneFault
from tilewright.simulator.roles.clocks import SEEN, Clocks, Lanes

MAX_COUNT = 2**20 - 1
"""Of an mbarrier's arrivals, and of its bytes."""


class Blocked(LaneFault):
    """The instruction cannot end yet, and is tried again. It is a fault only if nobody else can go on."""


def first_of(lanes: Lanes) -> int:
    return 0 if lanes is None else int(lanes[0])


class Mbarrier:
    """A phase ends when no arrival and no byte is outstanding."""

    def __init__(self, address: int, count: int, actor: int, clocks: Clocks, lane: int) -> None:
        if not 1 <= count <= MAX_COUNT:
            raise LaneFault(f"an mbarrier cannot count {count} arrivals", lane, 0)
        self.name, self.count, self.actor = f"the mbarrier at shared address {address}", count, actor
        self.phase, self.arrivals_left, self.bytes_left = 0, count, 0
        self.phase_seen = 0
        """The latest phase that a wait has seen begin."""
        self.copies_end = 0
        """The phase that begins when the last copy has landed."""
        self._creator, self._created = clocks.threads[lane], clocks.time
        self._gathering, self._released = clocks.actors.start(), clocks.actors.start()

    def arrive(self, clocks: Clocks, lanes: Lanes, arrivals: int, nbytes: int) -> None:
        if self.known_phase(clocks, lanes) < self.phase:
            self._fault(
                lanes,
                f"wrong phase: arrives at {self.name} in phase {self.phase}, "
                f"but not after a wait for phase {self.phase - 1}",
            )
        if not 1 <= arrivals <= self.arrivals_left:
            self._fault(lanes, f"{arrivals} arrivals at {self.name}, which {self.state()}")
        if self.bytes_left + nbytes > MAX_COUNT:
            self._fault(lanes, f"wrong byte count: {self.name} cannot expect {nbytes} more bytes")
        np.maximum(self._gathering, clocks.release(lanes), out=self._gathering)
        self.arrivals_left -= arrivals
        self.bytes_left += nbytes
        self._advance()

    def deliver(self, clocks: Clocks, lanes: Lanes, nbytes: int) -> None:
        """Whoever waits for a copy learns of the phases that its thread had seen when it started."""
        if self.known_phase(clocks, lanes) < self.phase:
            self._fault(
                lanes,
                f"wrong phase or wrong byte count: a tensor copy counts towards phase {self.phase} of "
                f"{self.name}, but could also have come in phase {self.phase - 1}",
            )
        phases = SEEN, slice(clocks.actors.first_mbarrier, None)
        np.maximum(self._gathering[phases], clocks.least(lanes)[phases], out=self._gathering[phases])
        self.bytes_left -= nbytes
        self.copies_end = self.phase + 1
        self._advance()

    def wait(self, clocks: Clocks, lanes: Lanes, parity: int) -> None:
        known = self.known_phase(clocks, lanes)
        if parity > 1:
            self._fault(lanes, f"wrong phase: the parity is {parity}")
        if parity == self.phase % 2:
            message = f"waits for phase {self.phase} of {self.name}, which {self.state()}"
            raise Blocked(message, first_of(lanes), 0)
        if known < self.phase - 1:
            self._fault(
                lanes,
                f"wrong phase: {self.name} is in phase {self.phase}, "
                f"but this wait could also have come, and passed, in phase {self.phase - 2}",
            )
        self.phase_seen = self.phase
        clocks.acquire(lanes, self._released)

    def known_phase(self, clocks: Clocks, lanes: Lanes) -> int:
        """The latest phase whose start is ordered before these threads."""
        seen = clocks.least(lanes)[SEEN]
        if seen[self._creator + 1] < self._created and not (
            lanes is not None and len(lanes) == 1 and clocks.threads[lanes[0]] == self._creator
        ):
            creator = clocks.actors.name(self._creator + 1)
            message = f"race: uses {self.name}, which {creator} set up with no barrier between"
            self._fault(lanes, message)
        return int(seen[self.actor])

    def state(self) -> str:
        if self.bytes_left < 0:
            return f"has a wrong byte count: {-self.bytes_left} more bytes came than it expects"
        if self.arrivals_left:
            return f"lacks {self.arrivals_left} of {self.count} arrivals"
        return f"has a wrong byte count: it expects {self.bytes_left} more bytes"

    def check_idle(self) -> None:
        """Before its memory is given up."""
        if self.bytes_left:
            self._fault(None, f"{self.name} ends its life, but {self.state()}")
        if self.phase_seen < self.copies_end:
            self._fault(None, f"{self.name} ends its life, but nobody has waited for its last tensor copy")

    def _advance(self) -> None:
        if not self.arrivals_left and not self.bytes_left:
            self.phase, self.arrivals_left = self.phase + 1, self.count
            self._gathering[SEEN, self.actor] = self.phase
            self._released = self._gathering.copy()

    def _fault(self, lanes: Lanes, message: str) -> None:
        raise LaneFault(message, first_of(lanes), 0)


@dataclass
class Meeting:
    """One use of a named barrier, or of a cluster's."""

    number: int
    threads: int
    clock: Array
    arrived: int = 0
