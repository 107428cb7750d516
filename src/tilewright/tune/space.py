"""The legal schedules of a task. They come from running its generator's own scheduling with other knobs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from random import Random

from tilewright.kernels.knobs import Knobs, Pick
from tilewright.lowering.selection import Selection
from tilewright.targets import find_target
from tilewright.tune.tasks import Task

MOST_KNOBS = 24


@dataclass(frozen=True)
class Candidate:
    schedule: str
    knobs: dict[str, int] = field(compare=False)
    features: tuple[float, ...] = field(compare=False)
    predicted: float = field(compare=False)


class Space:
    def __init__(self, task: Task) -> None:
        self._selection = Selection(task.body, task.constants, find_target(task.target))
        self._columns: dict[str, int] = {}
        """Where each knob goes among the features, in the order in which they were first met."""
        self.default = self.complete({})

    def _decide(self, given: Mapping[str, int], pick: Pick | None = None) -> tuple[Candidate, Knobs]:
        knobs = Knobs(given, pick)
        form, generator, schedule, group = self._selection.decide(knobs)
        predicted = generator.time(group, schedule, self._selection.target.machine)
        features = [0.0] * MOST_KNOBS
        for name, value in knobs.chosen.items():
            features[self._columns.setdefault(name, len(self._columns))] = value
        return Candidate(
            f"{form}, {schedule}" if form else str(schedule),
            knobs.chosen,
            (*features, math.log(predicted)),
            predicted,
        ), knobs

    def complete(self, knobs: Mapping[str, int]) -> Candidate:
        return self._decide(knobs)[0]

    def sample(self, random: Random) -> Candidate:
        return self._decide({}, lambda options, _: random.choice(options))[0]

    def mutate(self, candidate: Candidate, random: Random) -> Candidate:
        """Moves one knob, mostly to a neighbouring value. A later one that no longer fits is reset."""
        options = self._decide(candidate.knobs)[1].options
        movable = [name for name, values in options.items() if len(values) > 1]
        if not movable:
            return candidate
        name = random.choice(movable)
        return self.complete({**candidate.knobs, name: _near(options[name], candidate.knobs[name], random)})


def _near(options: Sequence[int], value: int, random: Random) -> int:
    here = options.index(value)
    return random.choices(options, [1 / abs(n - here) if n != here else 0 for n in range(len(options))])[0]
