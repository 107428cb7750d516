"""A loop of named statements, laid out as the actions of one step, and whether that order is legal."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from typing import TypeAlias

from tilewright.base.errors import Error
from tilewright.ir.dialects.tile import Placement

MOST_STAGES = 64
MOST_UNROLLED = 64


@dataclass(frozen=True, eq=False)
class Array:
    name: str
    shared: bool = False


@dataclass(frozen=True, eq=False)
class Statement:
    placement: Placement
    reads: tuple[Array, ...] = ()
    writes: tuple[Array, ...] = ()
    copied: tuple[Array, ...] = ()
    """Those of its arrays that an async copy may still be using when the statement ends."""


@dataclass(frozen=True, eq=False)
class Loop:
    name: str
    count: int | None
    items: tuple[Statement | Loop, ...]
    arrays: tuple[Array, ...] = ()
    """Those that belong to one iteration."""
    parts: tuple[Placement, ...] = ()

    def placements(self) -> list[Placement]:
        """One iteration has nothing to overlap with, so it runs as written."""
        written = [
            placement
            for item in self.items
            for placement in (item.parts if isinstance(item, Loop) else (item.placement,))
        ]
        _check_placements(self.name, written)
        return [Placement(p.name, 0, n) for n, p in enumerate(written)] if self.count == 1 else written

    def own_arrays(self) -> list[Array]:
        return [
            *self.arrays,
            *(a for item in self.items if isinstance(item, Loop) for a in item.own_arrays()),
        ]


Cell: TypeAlias = tuple[Array, tuple[int, ...]]
"""An array as one iteration sees it. An inner loop's array is another cell in each inner iteration."""


@dataclass(frozen=True)
class Action:
    """A statement, in given iterations of the inner loops around it."""

    statement: Statement
    rank: tuple[int, ...]
    """Sorts the actions of an iteration as they were written."""
    inner: tuple[tuple[Loop, int], ...] = ()
    part: int = 0
    """Which of the loop's placements it runs under."""
    stage: int = 0

    @property
    def arrays(self) -> list[Array]:
        return list(dict.fromkeys((*self.statement.reads, *self.statement.writes)))

    def cell(self, array: Array) -> Cell:
        depth = next((n + 1 for n, (loop, _) in enumerate(self.inner) if array in loop.arrays), 0)
        return array, tuple(iteration for _, iteration in self.inner[:depth])


@dataclass(frozen=True)
class Touch:
    """An action's use of a cell. Time counts actions, from the start of the iteration's first step."""

    action: Action
    time: int
    writes: bool


def step_of(loop: Loop) -> list[Action]:
    """What a step does when all stages are busy. Inner loops are unrolled."""
    parts: list[list[Action]] = []
    for number, item in enumerate(loop.items):
        parts += _unrolled(item, number) if isinstance(item, Loop) else [[Action(item, (number,))]]
    ordered = sorted(enumerate(loop.placements()), key=lambda entry: entry[1].order)
    return [replace(action, part=n, stage=placement.stage) for n, placement in ordered for action in parts[n]]


def _unrolled(loop: Loop, number: int) -> list[list[Action]]:
    if loop.count is None or loop.count > MOST_UNROLLED or len(loop.parts) != 3:
        raise Error(
            f"the inner pipeline '{loop.name}' needs a constant count of at most {MOST_UNROLLED} and three "
            "parts; otherwise put it inside a statement"
        )
    step = step_of(loop)
    depth = max((placement.stage for placement in loop.placements()), default=0)
    parts: list[list[Action]] = [[], [], []]
    for t in range(loop.count + depth):
        parts[0 if t < depth else 1 if t < loop.count else 2] += [
            Action(action.statement, (number, i, *action.rank), ((loop, i), *action.inner))
            for action in step
            if 0 <= (i := t - action.stage) < loop.count
        ]
    return parts


def touches_of(step: list[Action]) -> dict[Cell, list[Touch]]:
    """For each cell, in the order in which they were written."""
    touches = defaultdict(list)
    for position, action in sorted(enumerate(step), key=lambda entry: entry[1].rank):
        for array in action.arrays:
            time = action.stage * len(step) + position
            touches[action.cell(array)].append(Touch(action, time, array in action.statement.writes))
    return dict(touches)


def _check_placements(name: str, placements: list[Placement]) -> None:
    by_order: dict[int, Placement] = {}
    for placement in placements:
        if not 0 <= placement.stage < MOST_STAGES:
            raise Error(
                f"in the pipeline '{name}', '{placement.name}' has the stage {placement.stage}: "
                f"stages run from 0 to {MOST_STAGES - 1}"
            )
        if other := by_order.get(placement.order):
            raise Error(
                f"in the pipeline '{name}', '{other.name}' and '{placement.name}' both have the order "
                f"{placement.order}: give each statement its own"
            )
        by_order[placement.order] = placement


def check_dependencies(loop: Loop, step: list[Action]) -> None:
    own = loop.own_arrays()
    for (array, _), touches in touches_of(step).items():
        for early, late in _conflicts(touches):
            if late.time < early.time:
                raise _broken(loop, array, early, late, "")
            if array not in own and early.time + len(step) < late.time:
                raise _broken(loop, array, late, early, " of the next iteration")


def _conflicts(touches: list[Touch]) -> Iterator[tuple[Touch, Touch]]:
    return ((a, b) for a, b in combinations(touches, 2) if a.writes or b.writes)


def _broken(loop: Loop, array: Array, first: Touch, second: Touch, when: str) -> Error:
    one, other = (touch.action.statement.placement.name for touch in (first, second))
    verb = "writes" if first.writes else "reads"
    return Error(
        f"in the pipeline '{loop.name}', '{other}'{when} would run before '{one}', which {verb} "
        f"'{array.name}' first: change their stages or orders"
    )
