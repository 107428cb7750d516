"""Random integer expressions, each beside its value at every point of a small domain."""

import itertools
import operator
from random import Random

import numpy as np

from tilewright.base.dim_syntax import parse_dim
from tilewright.base.symbolic import (
    Variable,
    at_most,
    bounds,
    evaluate,
    maximum,
    minimum,
    product,
    ravel,
    substitute,
    symbol,
    terms,
    unravel,
)

PAIRS = [
    *[(operator.add, np.add), (operator.floordiv, np.floor_divide), (operator.mod, np.mod)] * 2,
    (operator.sub, np.subtract),
    (operator.mul, np.multiply),
    (minimum, np.minimum),
    (maximum, np.maximum),
]
IN_NUMPY = {"//": np.floor_divide, "%": np.mod, "min": np.minimum, "max": np.maximum}


class Domain:
    """A size, an index below it, a bounded number that may be negative, and an unbounded one."""

    def __init__(self, chance):
        least, low = chance.randint(1, 2), chance.randint(-3, 1)
        size, high = symbol("n", least, chance.choice([None, 7])), low + chance.choice([1, 3, 4, 7])
        self.chance = chance
        self.symbols = {"n": size, "i": symbol("i", 0, size - 1), "a": symbol("a", low, high)}
        self.symbols["odd name"] = symbol("odd name")
        points = itertools.product(range(least, 8), range(7), range(low, high + 1), (0, 1, 2, 13))
        self.points = dict(zip(self.symbols, np.array([p for p in points if p[1] < p[0]]).T, strict=True))

    def expression(self, depth=3):
        chance = self.chance
        if depth == 0 or chance.random() < 0.1:
            if chance.random() < 0.3:
                number = chance.choice([-3, 0, 1, 2, 3, 4, 6, 12])
                return number, np.full_like(self.points["n"], number)
            name, scale = chance.choice(list(self.symbols)), chance.choice([1, 1, 2, 4])
            return self.symbols[name] * scale, self.points[name] * scale
        symbolic, plain = chance.choice(PAIRS)
        (left, lefts), (right, rights) = self.expression(depth - 1), self.expression(chance.randrange(depth))
        while plain in (np.floor_divide, np.mod) and rights.min() <= 0:
            right, rights = self.expression(chance.randrange(depth))
        return symbolic(left, right), plain(lefts, rights)


def values_at(value, points):
    """At all points at once, and with none of the rules that are under test."""

    def of(atom):
        if isinstance(atom, Variable):
            return points[atom.name]
        return IN_NUMPY[atom.operator](values_at(atom.left, points), values_at(atom.right, points))

    return sum(scale * product(map(of, monomial)) for monomial, scale in terms(value).items())


def check_expressions(chance):
    domain = Domain(chance)
    found = [domain.expression(chance.randint(2, 4)) for _ in range(24)]
    for value, expected in found:
        assert (values_at(value, domain.points) == expected).all(), value
        assert bounds(value)[0] <= expected.min() and expected.max() <= bounds(value)[1], value
        assert parse_dim(str(value)) == value
        number = chance.randrange(len(expected))
        point = {name: int(values[number]) for name, values in domain.points.items()}
        partly = substitute(value, {name: point[name] for name in chance.sample(list(point), 2)})
        assert evaluate(value, point) == evaluate(partly, point) == expected[number], (value, point)
    for (left, lefts), (right, rights) in itertools.permutations(found, 2):
        assert not at_most(left, right) or (lefts <= rights).all(), (left, right)


def check_views(chance):
    """An index that is taken back through reshapes, transposes and reversals finds NumPy's element."""
    factors = chance.choices([2, 3, 4, symbol("b"), symbol("s"), symbol("s") + 1], k=4)
    sizes = {"b": chance.randint(1, 3), "s": chance.randint(1, 5)}

    def regrouped():
        cuts, shuffled = sorted(chance.choices(range(5), k=chance.randrange(4))), chance.sample(factors, 4)
        return [product(shuffled[start:end]) for start, end in itertools.pairwise([0, *cuts, 4])]

    array, views = np.arange(evaluate(product(factors), sizes)), []
    for _ in range(chance.randint(1, 3)):
        shape = regrouped()
        order, flipped = chance.sample(range(len(shape)), len(shape)), chance.randrange(3 * len(shape))
        array = array.reshape([evaluate(size, sizes) for size in shape])
        array = (np.flip(array, flipped) if flipped < len(shape) else array).transpose(order)
        views.append((shape, order, flipped))
    last = regrouped()
    offset = ravel([symbol(f"i{axis}", 0, size - 1) for axis, size in enumerate(last)], last)
    for shape, order, flipped in reversed(views):
        moved = unravel(offset, [shape[axis] for axis in order])
        index = [moved[order.index(axis)] for axis in range(len(shape))]
        offset = ravel([shape[a] - 1 - i if a == flipped else i for a, i in enumerate(index)], shape)
    array = array.reshape([evaluate(size, sizes) for size in last])
    points = sizes | {f"i{axis}": grid for axis, grid in enumerate(np.indices(array.shape))}
    assert (values_at(offset, points) == array).all(), offset


def check_indices(seed):
    chance = Random(f"indices {seed}")
    check_expressions(chance)
    for _ in range(4):
        check_views(chance)
