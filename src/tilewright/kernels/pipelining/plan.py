"""Everything that is decided about a pipeline, before any code is written."""

from collections.abc import Sequence
from dataclasses import replace

from tilewright.base.pipelines import (
    DYNAMIC,
    PipelineArray,
    PipelinedLoop,
    PipelineEvent,
    PipelineStatement,
    PipelineUse,
)
from tilewright.kernels.pipelining.loops import Action, Array, Loop, check_dependencies, step_of, touches_of
from tilewright.kernels.pipelining.synchronization import (
    Hazard,
    Synchronization,
    find_hazards,
    place_barriers,
)
from tilewright.kernels.pipelining.versions import assign_versions


class Plan:
    """`description.step` has a `run` for each of `actions`, in order. Raises `Error` for an illegal order."""

    def __init__(self, loop: Loop, ends_in_barrier: bool = False) -> None:
        self.loop = loop
        self.actions = step_of(loop)
        check_dependencies(loop, self.actions)
        self._touches = touches_of(self.actions)
        roomy = self._roomy_arrays()
        self.slots = assign_versions(loop, self._touches, len(self.actions), roomy)
        self.versions = dict.fromkeys(loop.own_arrays(), 1)
        for (array, _), slot in self.slots.items():
            if array in self.versions:
                self.versions[array] = max(self.versions[array], slot.base + slot.period)
        self.rotated = [
            (array, slot) for (array, _), slot in self.slots.items() if slot.period > 1 and not array.shared
        ]
        """Registers have no addresses, so their contents move on by one version after each step."""
        self.description = self._describe(
            Synchronization(self.actions, self._hazards(roomy)), ends_in_barrier
        )

    def _hazards(self, roomy: Sequence[Array]) -> list[Hazard]:
        slots = assign_versions(self.loop, self._touches, len(self.actions), roomy)
        return find_hazards(self._touches, slots, len(self.actions), self.loop.count)

    def _roomy_arrays(self) -> list[Array]:
        """A shared array has one version more than its lifetime needs only where that saves a barrier."""

        def barriers(roomy: Sequence[Array]) -> int:
            return len(place_barriers(self._hazards(roomy), len(self.actions)))

        roomy = [array for array in self.loop.own_arrays() if array.shared]
        fewest = barriers(roomy)
        for array in roomy.copy():
            if barriers([other for other in roomy if other is not array]) <= fewest:
                roomy.remove(array)
        return roomy

    def _describe(self, synchronization: Synchronization, ends_in_barrier: bool) -> PipelinedLoop:
        written = _as_written(self.loop)
        step = synchronization.at(0)
        for position, action in enumerate(self.actions):
            step += [self._run(action), *synchronization.at(position + 1)]
        if self.rotated:
            names = ", ".join(dict.fromkeys(array.name for array, _ in self.rotated))
            step.append(PipelineEvent("rotate", 0, written.depth - 1, name=names))
        end = [PipelineEvent("wait")] * synchronization.leaves_copies
        end += [PipelineEvent("barrier")] * ends_in_barrier
        arrays = dict.fromkeys(PipelineArray(a.name, a.shared, count) for a, count in self.versions.items())
        return replace(written, step=tuple(step), end=tuple(end), arrays=tuple(arrays))

    def _run(self, action: Action) -> PipelineEvent:
        def uses(arrays: Sequence[Array]) -> tuple[PipelineUse, ...]:
            slots = [(array, self.slots[action.cell(array)]) for array in arrays if array.name]
            return tuple(
                dict.fromkeys(
                    PipelineUse(a.name, s.base, s.period, self.versions.get(a, 1)) for a, s in slots
                )
            )

        statement, inner = action.statement, tuple(iteration for _, iteration in action.inner)
        reads, writes = uses(statement.reads), uses(statement.writes)
        name = statement.placement.name
        return PipelineEvent("run", action.stage, action.stage, action.part, name, inner, reads, writes)


def _as_written(loop: Loop) -> PipelinedLoop:
    def names(arrays: Sequence[Array]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(array.name for array in arrays if array.name))

    placements = iter(loop.placements())
    statements: list[PipelineStatement] = []
    inner: list[PipelinedLoop] = []
    for item in loop.items:
        if isinstance(item, Loop):
            parts = [next(placements) for _ in item.parts]
            statements += [PipelineStatement(p.name, p.stage, p.order, inner=len(inner)) for p in parts]
            inner.append(_as_written(item))
        else:
            p = next(placements)
            statements.append(
                PipelineStatement(p.name, p.stage, p.order, names(item.reads), names(item.writes))
            )
    count = DYNAMIC if loop.count is None else loop.count
    return PipelinedLoop(loop.name, count, tuple(statements), inner=tuple(inner))
