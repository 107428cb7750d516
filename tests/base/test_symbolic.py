"""Random expressions, each beside its value at every point of a small domain."""

import itertools
import math
import operator
import random

import numpy as np
import pytest

from tilewright.base.dim_syntax import parse_dim
from tilewright.base.symbolic import (
    at_most,
    bounds,
    ceil_div,
    evaluate,
    maximum,
    minimum,
    product,
    ravel,
    substitute,
    symbol,
    unravel,
)

N = symbol("n", 1)
VARIABLES = {"n": N, "i": symbol("i", 0, N - 1), "a": symbol("a", -2, 3), "odd name": symbol("odd name")}
POINTS = [
    {"n": n, "i": i, "a": a, "odd name": m}
    for n in (1, 2, 3, 7)
    for i, a, m in itertools.product(sorted({0, n // 2, n - 1}), (-2, 0, 3), (0, 1, 13))
]
OPERATORS = [
    *[(operator.add, operator.add), (operator.floordiv, operator.floordiv), (operator.mod, operator.mod)] * 2,
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (minimum, min),
    (maximum, max),
]
SEEDS = range(8)


def expression(generator, depth=3):
    if depth == 0 or generator.random() < 0.1:
        if generator.random() < 0.3:
            number = generator.choice([-3, 0, 1, 2, 3, 4, 6, 12])
            return number, [number] * len(POINTS)
        name, scale = generator.choice(list(VARIABLES)), generator.choice([1, 1, 2, 4])
        return VARIABLES[name] * scale, [point[name] * scale for point in POINTS]
    symbolic, plain = generator.choice(OPERATORS)
    left, lefts = expression(generator, depth - 1)
    right, rights = expression(generator, generator.randrange(depth))
    while plain in (operator.floordiv, operator.mod) and min(rights) <= 0:
        right, rights = expression(generator, generator.randrange(depth))
    return symbolic(left, right), list(map(plain, lefts, rights))


def expressions(seed, count=60):
    generator = random.Random(seed)
    return [expression(generator) for _ in range(count)]


@pytest.mark.parametrize("seed", SEEDS)
def test_simplification_keeps_the_value(seed):
    for value, expected in expressions(seed):
        assert [evaluate(value, point) for point in POINTS] == expected, value


@pytest.mark.parametrize("seed", SEEDS)
def test_bounds_hold(seed):
    for value, expected in expressions(seed):
        low, high = bounds(value)
        assert low <= min(expected) and max(expected) <= high, value


@pytest.mark.parametrize("seed", SEEDS)
def test_at_most_proves_only_what_is_true(seed):
    pairs = itertools.permutations(expressions(seed, 30), 2)
    proved = [(left, right) for left, right in pairs if at_most(left[0], right[0])]
    assert proved
    for (left, lefts), (right, rights) in proved:
        assert all(map(operator.le, lefts, rights)), (left, right)


@pytest.mark.parametrize("seed", SEEDS)
def test_printing_parses_back(seed):
    for value, _ in expressions(seed):
        assert parse_dim(str(value)) == value


@pytest.mark.parametrize("seed", SEEDS)
def test_substituting_some_variables_first(seed):
    for value, expected in expressions(seed):
        point = POINTS[-1 - seed]
        assert evaluate(substitute(value, {"n": point["n"], "a": point["a"]}), point) == expected[-1 - seed]


def regrouped(generator, factors):
    cuts = sorted(generator.choices(range(len(factors) + 1), k=generator.randrange(4)))
    shuffled = generator.sample(factors, len(factors))
    return [product(shuffled[start:end]) for start, end in itertools.pairwise([0, *cuts, len(factors)])]


@pytest.mark.parametrize("seed", range(40))
def test_a_reshaped_index_is_numpy_s(seed):
    generator, sizes = random.Random(seed), {"b": 2, "s": 3}
    factors = generator.choices([2, 3, 4, symbol("b"), symbol("s"), symbol("s") + 1], k=4)
    old, new = regrouped(generator, factors), regrouped(generator, factors)
    index = [symbol(f"i{axis}", 0, size - 1) for axis, size in enumerate(old)]
    moved = unravel(ravel(index, old), new)
    back = ravel(moved, new)
    old_sizes, new_sizes = ([evaluate(size, sizes) for size in shape] for shape in (old, new))
    for offset, position in enumerate(np.ndindex(*old_sizes)):
        point = sizes | {f"i{axis}": i for axis, i in enumerate(position)}
        assert tuple(evaluate(i, point) for i in moved) == np.unravel_index(offset, new_sizes)
        assert evaluate(back, point) == offset


@pytest.mark.parametrize("shape", [(2, 3, 4), (symbol("b"), symbol("s"), 12, 64)])
def test_ravel_and_unravel_cancel(shape):
    index = tuple(symbol(f"i{axis}", 0, size - 1) for axis, size in enumerate(shape))
    offset = symbol("offset", 0, product(shape) - 1)
    assert unravel(ravel(index, shape), shape) == index
    assert ravel(unravel(offset, shape), shape) == offset


def test_what_the_compiler_relies_on_is_proved():
    assert at_most(VARIABLES["i"] + 1, N) and at_most(minimum(N, 512), N)
    assert ceil_div(8 * N, 4) == 2 * N
    assert bounds(N % 8) == (0, 7) and bounds(N) == (1, math.inf)


@pytest.mark.parametrize("value", [-1 % (2 * N), -3 // N, N * N % (N + 2), N * N // (N + 2)], ids=str)
def test_negative_dividends_and_long_divisions_parse_back(value):
    assert parse_dim(str(value)) == value
