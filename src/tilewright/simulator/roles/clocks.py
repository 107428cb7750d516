"""Vector clocks, which say whose accesses a thread is ordered after.

An access has a stamp: an actor, and that actor's time. It is ordered before a thread whose clock has reached
that time in the actor's column.
"""

import numpy as np

from tilewright.base.dtypes import Array
from tilewright.simulator.lanes import WARP

WARPGROUP = 4 * WARP
MAX_MBARRIERS = 128
NEVER = np.iinfo(np.int32).max

NOBODY = 0
SEEN, FENCED = 0, 1
"""The two planes of a clock. The second has only what a fence.proxy.async has shown to wgmma and TMA."""


class Actors:
    """The columns of a clock. Thread t is actor t + 1, and the time of a set of threads is their least.

    The blocks of a cluster share them: the threads of each are numbered from a multiple of `spacing`.
    """

    def __init__(self, threads: int, blocks: int) -> None:
        self.threads, self.blocks, self.spacing = threads, blocks, -(-threads // WARPGROUP) * WARPGROUP
        self.groups = blocks * self.spacing // WARPGROUP
        self.mbarrier_addresses: list[int] = []
        self.first_warp = 1 + self.groups * WARPGROUP
        self.first_group = self.first_warp + 4 * self.groups
        self.first_wgmma = self.first_group + self.groups
        """The wgmmas of each warp, whose time is the number of their group."""
        self.copy = self.first_wgmma + 4 * self.groups
        """Any cp.async that has not been waited for."""
        self.storage = self.copy + 1
        """Holds the bytes of an mbarrier."""
        self.first_mbarrier = self.storage + 1
        """The tensor copies that each mbarrier tracks, whose time is the number of phases that must end."""
        self.count = self.first_mbarrier + MAX_MBARRIERS * blocks
        self.warp_of = np.arange(self.count, dtype=np.int16)
        self.warp_of[1 : self.first_warp] = self.first_warp + np.arange(self.first_warp - 1) // WARP

    def start(self) -> Array:
        clock = np.zeros((2, self.count), np.int32)
        for first in range(1, self.first_warp, self.spacing):
            clock[:, first + self.threads : first + self.spacing] = NEVER
        return clock

    def summarise(self, clocks: Array) -> None:
        """Brings the columns of warps and warpgroups up to date."""
        rows = clocks.shape[:-1]
        warps = clocks[..., 1 : self.first_warp].reshape(*rows, -1, WARP).min(axis=-1)
        clocks[..., self.first_warp : self.first_group] = warps
        clocks[..., self.first_group : self.first_wgmma] = warps.reshape(*rows, -1, 4).min(axis=-1)

    def name(self, actor: int) -> str:
        if actor < self.first_warp:
            kind, number, size = "thread", actor - 1, 1
        elif actor < self.first_group:
            kind, number, size = "warp", actor - self.first_warp, WARP
        else:
            kind, number, size = "warpgroup", actor - self.first_group, WARPGROUP
        rank, number = divmod(number, self.spacing // size)
        return f"{kind} {number}" + f" of the cluster's block {rank}" * (self.blocks > 1)


Lanes = Array | None
"""Indices of threads in their warpgroup. `None` is all of them."""


class Clocks:
    """Those of one warpgroup's threads, which share a row for as long as they agree.

    A thread's own accesses are ordered before it whatever its clock says.
    """

    def __init__(self, actors: Actors, threads: range) -> None:
        self.actors, self.threads, self.group = actors, threads, threads.start // WARPGROUP
        self.rows = actors.start()[None]
        self.time = 1
        self._waited = 0

    def least(self, lanes: Lanes) -> Array:
        """What all of these threads are ordered after."""
        clock: Array = self.rows[0] if len(self.rows) == 1 else self._of(lanes).min(axis=0)
        return clock

    def reached(self, lanes: Array, actors: Array, times: Array) -> Array:
        """Whether each stamp is ordered before its thread. The last axis is that of `lanes`."""
        seen = self.rows[0, SEEN].take(actors) if len(self.rows) == 1 else self.rows[lanes, SEEN, actors]
        ordered: Array = seen >= times
        return ordered

    def release(self, lanes: Lanes) -> Array:
        """A clock that covers all that these threads have done, or are ordered after."""
        clock: Array = self.rows[0].copy() if len(self.rows) == 1 else self._of(lanes).max(axis=0)
        own = self._own(lanes)
        clock[SEEN, own] = self.time
        clock[SEEN, self.actors.first_wgmma + (own - 1) // WARP] = self._waited
        self.time += 1
        return clock

    def acquire(self, lanes: Lanes, clock: Array) -> None:
        rows = np.maximum(self._of(lanes), clock)
        self._set(lanes, rows)

    def fence_proxy(self, lanes: Lanes) -> None:
        rows = self._of(lanes).copy()
        np.maximum(rows[:, FENCED], rows[:, SEEN], out=rows[:, FENCED])
        rows[:, FENCED, self._own(lanes)] = self.time
        self.time += 1
        self._set(lanes, rows)

    def finish_wgmmas(self, group: int) -> None:
        """Each warp has waited for its own share, and knows nothing yet of the others'."""
        self._waited = group

    def _own(self, lanes: Lanes) -> Array:
        return (np.arange(len(self.threads)) if lanes is None else lanes) + self.threads.start + 1

    def _of(self, lanes: Lanes) -> Array:
        return self.rows if lanes is None or len(self.rows) == 1 else self.rows[lanes]

    def _set(self, lanes: Lanes, rows: Array) -> None:
        self.actors.summarise(rows)
        if lanes is None:
            self.rows = rows[:1] if len(rows) > 1 and (rows == rows[0]).all() else rows
            return
        if len(self.rows) == 1:
            self.rows = self.rows.repeat(len(self.threads), axis=0)
        self.rows[lanes] = rows
