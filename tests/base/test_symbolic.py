"""Particular rules. tests/test_properties.py compares random expressions with brute force."""

import math

import pytest

from tilewright.base.dim_syntax import parse_dim
from tilewright.base.symbolic import at_most, bounds, ceil_div, minimum, product, ravel, symbol, unravel

N = symbol("n", 1)


@pytest.mark.parametrize("shape", [(2, 3, 4), (symbol("b"), symbol("s"), 12, 64)])
def test_ravel_and_unravel_cancel(shape):
    index = tuple(symbol(f"i{axis}", 0, size - 1) for axis, size in enumerate(shape))
    offset = symbol("offset", 0, product(shape) - 1)
    assert unravel(ravel(index, shape), shape) == index
    assert ravel(unravel(offset, shape), shape) == offset


def test_what_the_compiler_relies_on_is_proved():
    assert at_most(symbol("i", 0, N - 1) + 1, N) and at_most(minimum(N, 512), N)
    assert ceil_div(8 * N, 4) == 2 * N
    assert bounds(N % 8) == (0, 7) and bounds(N) == (1, math.inf)


@pytest.mark.parametrize("value", [-1 % (2 * N), -3 // N, N * N % (N + 2), N * N // (N + 2)], ids=str)
def test_negative_dividends_and_long_divisions_parse_back(value):
    assert parse_dim(str(value)) == value
