"""Polynomials that stand for smooth functions."""

from collections.abc import Callable
from functools import cache
from typing import Any

import mpmath
import numpy as np

from tilewright.ir.tensor import Tensor

mp = mpmath.mp.clone()
"""mpmath comes with PyTorch. This context leaves the precision of its other users alone."""
mp.dps = 25

Exact = Callable[..., Any]


def fitted(x: Tensor, function: Exact, low: float, high: float, terms: int, *parameters: Any) -> Tensor:
    """`function(x, *parameters)` from `low` to `high`, by Clenshaw's recurrence."""
    first, *others, last = _coefficients(function, low, high, terms, parameters)
    twice = (x - (low + high) / 2) * (4 / (high - low))
    total, previous = x.builder.scalar(last, x.dtype), x.builder.scalar(0, x.dtype)
    for coefficient in reversed(others):
        total, previous = twice * total + (coefficient - previous), total
    return 0.5 * twice * total + (first - previous)


@cache
def _coefficients(function: Exact, low: float, high: float, terms: int, parameters: Any) -> list[float]:
    cosines = np.array([mp.cospi(mp.mpf(n) / (2 * terms)) for n in range(4 * terms)])
    odd = np.arange(1, 2 * terms, 2)
    values = [function((low + high + (high - low) * node) / 2, *parameters) for node in cosines[odd]]
    sums = [mp.fdot(values, cosines[order * odd % (4 * terms)]) for order in range(terms)]
    return [float(total * (2 if order else 1) / terms) for order, total in enumerate(sums)]
