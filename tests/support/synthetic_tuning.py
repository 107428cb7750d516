"""A space, a clock and workers whose costs are a formula, for testing the search without timing anything."""

import math
from dataclasses import dataclass
from types import SimpleNamespace

from tilewright.tune.campaign import Campaign
from tilewright.tune.space import Candidate
from tilewright.tune.workers import Job, Measurement

BEST = {"a": 2, "b": 9, "c": 4, "d": 7}


def cost(knobs):
    return 1 + sum((knobs.get(name, 5) - best) ** 2 for name, best in BEST.items()) / 30


class GridSpace:
    """The analytical model knows of only one knob."""

    def __init__(self, values=range(12)):
        self.values, self.default = values, self.complete({})

    def complete(self, knobs):
        knobs = {name: knobs.get(name, 5) for name in BEST}
        return Candidate(str(knobs), knobs, tuple(knobs.values()), cost({"a": knobs["a"]}))

    def sample(self, random):
        return self.complete({name: random.choice(self.values) for name in BEST})

    def mutate(self, candidate, random):
        return self.complete({**candidate.knobs, random.choice(list(BEST)): random.choice(self.values)})


@dataclass
class FormulaWorkers:
    """A trial takes a tenth of a second on this object's own clock."""

    cost: object = lambda job, knobs: cost(knobs)
    now: float = 0.0
    interrupt_at: float = math.inf
    width: int = 2

    def monotonic(self):
        return self.now

    def measure(self, job, candidates, deadline):
        for index, knobs in enumerate(candidates):
            self.now = min(self.now + 0.1, max(deadline, self.now))
            if self.now >= deadline:
                return
            if self.now > self.interrupt_at:
                raise KeyboardInterrupt
            ours, default = self.cost(job, knobs), self.cost(job, {})
            yield index, Measurement(ours * 1e-3, default * 1e-3) if ours else Measurement(failure="crashed")


def campaign(database, workers, key="task", count=1, sizes=None, space=None):
    task = SimpleNamespace(key=key, target_id="t", description=key, count=count, sizes=sizes or {}, flops=1)
    return Campaign(Job(task), space or GridSpace(), database, workers)
