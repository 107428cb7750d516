"""Choose the schedules of one task that are measured next."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from random import Random
from typing import TYPE_CHECKING

from tilewright.tune.cost_model import Ranking, Results, learn

if TYPE_CHECKING:
    from tilewright.tune.space import Candidate, Space

PARENTS, CHILDREN, GENERATIONS = 6, 32, 3
EXPLORING = 4
"""One in this many candidates is chosen without the cost model, which could not learn otherwise."""
DRAWS = 200
"""If so many samples hold nothing new, the space counts as exhausted."""


def _new(candidates: Iterable[Candidate], count: int, *taken: Iterable[Candidate]) -> list[Candidate]:
    """The first `count` that are distinct and not taken."""
    seen, found = set(chain(*taken)), list["Candidate"]()
    for each in candidates:
        if len(found) == count:
            break
        if each not in seen:
            seen.add(each)
            found.append(each)
    return found


class RandomSearch:
    """The yardstick for other searches."""

    def __init__(self, space: Space, random: Random) -> None:
        self._space, self._random = space, random

    def propose(self, count: int, results: Results) -> list[Candidate]:
        return _new((self._space.sample(self._random) for _ in range(DRAWS + count)), count, results)


class EvolutionarySearch:
    """Breeds from the fastest candidates and the most promising ones. `seeds` are measured first."""

    def __init__(
        self,
        space: Space,
        random: Random,
        seeds: Sequence[Candidate] = (),
        cost_model: Callable[[Results], Ranking] = learn,
    ) -> None:
        self._space, self._random, self._seeds, self._cost_model = space, random, seeds, cost_model
        self._promising: list[Candidate] = []

    def propose(self, count: int, results: Results) -> list[Candidate]:
        """At most `count` distinct candidates that are not in `results`, and none if there are no more."""
        space, random, ranking = self._space, self._random, self._cost_model(results)
        fastest = sorted(results, key=results.__getitem__)[:PARENTS] or [space.default]
        pool = [*self._promising, *(space.sample(random) for _ in range(CHILDREN))]
        parents = fastest
        for _ in range(GENERATIONS):
            pool += (space.mutate(random.choice(parents), random) for _ in range(CHILDREN))
            if pool := _new(pool, len(pool), results):
                pool = [pool[index] for index in ranking(pool).argsort(kind="stable")]
            parents = [*fastest[: PARENTS // 2], *pool[:PARENTS]]
        self._promising = pool[: CHILDREN + count]

        chosen = _new(chain(self._seeds, pool), count - count // EXPLORING, results)
        neighbours = (space.mutate(fastest[0], random) for _ in range(CHILDREN))
        chosen += _new(neighbours, (count - len(chosen)) // 2, results, chosen)
        samples = (space.sample(random) for _ in range(DRAWS + count))
        return chosen + _new(chain(samples, pool), count - len(chosen), results, chosen)
