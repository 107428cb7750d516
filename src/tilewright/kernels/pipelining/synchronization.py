"""Where a step needs barriers, commits and waits.

Gap `g` lies before the action at time `g`. Every step has the same barriers, so a gap counts modulo the
step's length. A prologue or an epilogue only leaves actions out, so what is enough for a full step is
enough for every trip count.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product

from tilewright.base.pipelines import PipelineEvent
from tilewright.kernels.pipelining.loops import Action, Array, Cell, Touch
from tilewright.kernels.pipelining.versions import Slot


@dataclass(frozen=True, order=True)
class Hazard:
    """Two uses of the same memory that need a barrier between them, `distance` iterations apart."""

    start: int
    end: int
    distance: int
    is_async: bool


def find_hazards(
    touches: Mapping[Cell, list[Touch]], slots: Mapping[Cell, Slot], length: int, count: int | None
) -> list[Hazard]:
    """The nearest of each kind: a barrier that parts those parts the later ones too."""
    sharing: dict[tuple[Array, Slot], list[tuple[Cell, Touch]]] = defaultdict(list)
    for cell, uses in touches.items():
        sharing[cell[0], slots[cell]] += [(cell, use) for use in uses]
    hazards = set()
    for (array, slot), entries in sharing.items():
        for (cell, first), (other_cell, second) in product(entries, repeat=2):
            is_async = array in first.action.statement.copied
            if (first.writes or second.writes) and (array.shared or is_async):
                distance = ((first.time - second.time) // (length * slot.period) + 1) * slot.period
                distance = max(distance, 0) if cell == other_cell else distance
                if count is None or distance < count:
                    hazards.add(Hazard(first.time, second.time + distance * length, distance, is_async))
    return sorted(hazards)


def place_barriers(hazards: list[Hazard], length: int) -> list[int]:
    """The fewest gaps that part every hazard; of those, the ones that give copies the most time."""
    if not hazards:
        return []
    spans = {(h.start % length, h.end - h.start) for h in hazards if h.end - h.start < length}
    first_uses = {h.start: h.end for h in sorted(hazards, reverse=True) if h.is_async}

    def with_one_at(cut: int) -> list[int]:
        gaps = [0]
        for end, start in sorted(
            ((start - cut) % length + size, (start - cut) % length) for start, size in spans
        ):
            if end < length and gaps[-1] <= start:
                gaps.append(end)
        return sorted((gap + cut) % length for gap in gaps)

    def cost(gaps: list[int]) -> tuple[int, int]:
        return len(gaps), sum(min((use - gap) % length for gap in gaps) for use in first_uses.values())

    return min(map(with_one_at, range(length)), key=cost)


class Synchronization:
    """The barriers, commits and waits of a step, by gap. A commit at the end of a step is at gap `length`."""

    def __init__(self, step: list[Action], hazards: list[Hazard]) -> None:
        self._length = length = len(step)
        self._gaps = place_barriers(hazards, length)
        copies = [n for n, action in enumerate(step) if action.statement.copied]
        self._commit_gaps = [n + 1 for n in copies if n + 1 not in copies or n + 1 in self._gaps]
        self._barriers: dict[int, PipelineEvent] = {}
        self._waits: dict[int, PipelineEvent] = {}
        for hazard in sorted(hazards, key=lambda hazard: hazard.end):
            self._part(hazard)
        self._commits = {gap: self._commit(gap, [step[n].stage for n in copies]) for gap in self._commit_gaps}
        awaited = {hazard.start % length for hazard in hazards if hazard.is_async and hazard.distance <= 0}
        self.leaves_copies = not awaited.issuperset(copies)

    def at(self, gap: int) -> list[PipelineEvent]:
        return [events[gap] for events in (self._commits, self._waits, self._barriers) if gap in events]

    def _part(self, hazard: Hazard) -> None:
        length = self._length
        between = [time for time in range(hazard.start + 1, hazard.end + 1) if time % length in self._gaps]
        time = between[0]
        if hazard.is_async:
            time = next((t for t in between if self._is_awaited(hazard.start, t)), between[-1])
            self._need(self._waits, "wait", time, hazard, self._newer_groups(hazard.start, time))
        self._need(self._barriers, "barrier", time, hazard)

    def _newer_groups(self, copy: int, time: int) -> int:
        return sum(t % self._length + 1 in self._commit_gaps for t in range(copy, time)) - 1

    def _is_awaited(self, copy: int, time: int) -> bool:
        wait = self._waits.get(time % self._length)
        return wait is not None and wait.number <= self._newer_groups(copy, time)

    def _need(
        self, events: dict[int, PipelineEvent], kind: str, time: int, hazard: Hazard, n: int = 0
    ) -> None:
        first, gap = divmod(time, self._length)
        last = first - max(hazard.distance, 0)
        known = events.get(gap, PipelineEvent(kind, first, last, n))
        events[gap] = replace(
            known, first=min(known.first, first), last=max(known.last, last), number=min(known.number, n)
        )

    def _commit(self, gap: int, stages: list[int]) -> PipelineEvent:
        """Waits count groups, so empty ones are committed for as long as a wait follows."""
        waits = [wait.last - (gap > place) for place, wait in self._waits.items()]
        return PipelineEvent("commit", min(stages), max(*stages, *waits, 0))
