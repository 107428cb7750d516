"""A random pipeline is refused if it breaks a dependency, and otherwise gives the unpipelined result."""

import random
from itertools import combinations

import pytest
from support.pipelines import Do, Repeat, build, lower, results

from tilewright.base.errors import Error

CARRIED = ("sum", "other sum", "carried shared")
PARTS = ("prologue", "body", "epilogue")


def random_loop(rng, name, readable, depth, is_part=False):
    """Stages mostly rise and orders mostly follow the text, or nearly every pipeline would be illegal."""
    arrays, items, places, readable, stage = [], [], [], list(readable), 0

    def place():
        nonlocal stage
        stage += rng.choice([0, 0, 1, 1, 2]) * bool(places)
        places.append([rng.randrange(4) if rng.random() < 0.05 else stage, len(places)])
        return places[-1]

    size = rng.randint(2, 4)
    for number in range(size):
        label, kind = f"{name}.{number}", rng.random()
        reads = rng.sample(readable, min(len(readable), rng.randint(1, 2)))
        if number == size - 1 and depth and kind < 0.6:
            inner = random_loop(rng, label, readable, depth - 1, is_part=kind < 0.45)
            if kind < 0.45:
                stage += rng.randint(0, 1)
                first = rng.randint(0, 1) if stage else 0
                places += [[stage - first * (n == 0), len(places) + n] for n in range(3)]
                items.append((inner, places[-3:]))
            else:
                items.append((Do(label, 0, 0, nested=inner), place()))
        elif number == size - 1 or kind > 0.9:
            total = rng.choice(CARRIED)
            items.append((Do(label, 0, 0, (*readable[-1:], *reads, total), (total,)), place()))
        else:
            target = (
                rng.choice(arrays) if arrays and rng.random() < 0.2 else label + rng.choice(["", " shared"])
            )
            is_async = target.endswith("shared") and rng.random() < 0.5
            items.append((Do(label, 0, 0, () if is_async else tuple(reads), (target,), is_async), place()))
            arrays += [target] * (target not in arrays)
            readable.append(target)
    for _ in range(rng.randint(0, 2)):
        one, other = rng.sample(places, 2)
        one[1], other[1] = other[1], one[1]
    for item, where in items:
        if isinstance(item, Repeat):
            item.parts = [(part, *each) for part, each in zip(PARTS, where, strict=True)]
        else:
            item.stage, item.order = where
    count = rng.randint(0, 4) if is_part or rng.random() < 0.3 else None
    return Repeat(name, count, tuple(arrays), [item for item, _ in items])


def executions(loop, count):
    """Each run of a statement in written order: its step, its order within that, and the memory it uses."""
    runs = []
    for k in range(count):
        for number, item in enumerate(loop.items):
            if isinstance(item, Repeat):
                depth = 0 if item.count == 1 else max(p[1] for i in item.items for p in places_of(i))
                found = [
                    (
                        item.parts[0 if when[0] < depth else 1 if when[0] < item.count else 2][1:],
                        when,
                        *memory,
                    )
                    for when, *memory in executions(item, item.count)
                ]
            else:
                found = [((item.stage, item.order), (), *memory_of(item))]
            for (stage, order), inner, *memory in found:
                own = [{m if is_carried(m, loop) else (m, k) for m in each} for each in memory]
                runs.append(((0, number, *inner) if loop.count == 1 else (k + stage, order, *inner), *own))
    return runs


def places_of(item):
    return item.parts if isinstance(item, Repeat) else [(item.name, item.stage, item.order)]


def is_carried(memory, loop):
    """Memory that belongs to an iteration is paired with its number."""
    return isinstance(memory, str) and memory not in loop.arrays


def memory_of(do):
    if not do.nested:
        return set(do.reads), set(do.writes)
    runs = executions(do.nested, 1 if do.nested.count is None else do.nested.count)
    return [{m for run in runs for m in run[n] if is_carried(m, do.nested)} for n in (1, 2)]


def is_legal(loop):
    """By brute force, over more iterations than there are stages. An order is judged for any count but 1."""
    pairs = combinations(executions(loop, 1 if loop.count == 1 else 10), 2)
    if any(b[0] < a[0] and (a[2] & (b[1] | b[2]) or a[1] & b[2]) for a, b in pairs):
        return False
    return all(is_legal(inner) for inner in standalone_loops(loop))


def standalone_loops(loop):
    for item in loop.items:
        if isinstance(item, Repeat):
            yield from standalone_loops(item)
        elif item.nested:
            yield item.nested


@pytest.mark.one_in(6)
@pytest.mark.parametrize("seed", range(6))
def test_random_pipelines(seed):
    rng, verdicts = random.Random(seed), []
    for _ in range(25):
        loop = random_loop(rng, "loop", [], rng.choice([0, 1, 1, 2]))
        module = build(loop, CARRIED, repeats=rng.randint(1, 2))
        verdicts.append(is_legal(loop))
        if not verdicts[-1]:
            with pytest.raises(Error, match=r"'loop\.[\d.]+'.* would run before 'loop\.[\d.]+'"):
                lower(module)
            continue
        counts = [0, 1, 2, 3, 7] if loop.count is None else [3]
        expected = results(module, counts)
        lower(module)
        assert results(module, counts) == expected, loop
    assert 3 < sum(verdicts) < 23
