from random import Random
from statistics import mean

import pytest
from support.synthetic_tuning import BEST, GridSpace, cost

from tilewright.tune.cost_model import analytical, learn
from tilewright.tune.search import EvolutionarySearch, RandomSearch


def run(search, space, batches):
    results = {space.default: 1.0}
    for _ in range(batches):
        batch = search.propose(8, results)
        assert len(set(batch) - set(results)) == len(batch) <= 8
        results |= {each: cost(each.knobs) / cost({}) for each in batch}
    return results


def test_learning_beats_random_and_analytical_search_at_equal_trials():
    space = GridSpace()

    def best(kind, **options):
        return mean(min(run(kind(space, Random(n), **options), space, 6).values()) for n in range(6))

    assert best(EvolutionarySearch) < best(RandomSearch)
    assert best(EvolutionarySearch) < best(EvolutionarySearch, cost_model=lambda results: analytical)


@pytest.mark.parametrize("kind", [EvolutionarySearch, RandomSearch])
def test_a_small_space_is_measured_whole_and_then_ends(kind):
    space = GridSpace([5, 6])
    search = kind(space, Random(0))
    results = run(search, space, 3)
    assert len(results) == 16 and search.propose(8, results) == []


def test_seeds_come_first():
    space = GridSpace()
    seeds = [space.default, space.complete(BEST)]
    assert EvolutionarySearch(space, Random(0), seeds).propose(1, {space.default: 1.0}) == seeds[1:]


def test_the_cost_model_learns_to_avoid_failures():
    space = GridSpace()
    results = {space.complete({"b": b, "c": b % 3}): float("inf") if b > 5 else 1.0 for b in range(12)}
    safe, failing = learn(results)([space.complete({"b": b}) for b in (2, 9)])
    assert safe < failing
