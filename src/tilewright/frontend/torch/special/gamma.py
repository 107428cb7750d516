"""The gamma function's logarithm and its derivatives, the zeta function, and the incomplete integrals."""

import math
from typing import Any

import numpy as np

from tilewright.base.dtypes import DType
from tilewright.frontend.torch.special.fitting import fitted, mp
from tilewright.ir.composites import mathematics as m
from tilewright.ir.composites import where
from tilewright.ir.composites.mathematics import absolute, equal, exp, floor, log
from tilewright.ir.tensor import Tensor

_DIRECT_TERMS = 10
_NEGLIGIBLE = 40
"""An integrand is cut off where it has fallen by e to this power."""


def _exact_between_zeros(x: Any) -> Any:
    return mp.loggamma(1 + x) / (x * (x - 1))


def _exact_stirling(inverse: Any) -> Any:
    x = 1 / inverse
    return mp.loggamma(x) - (x - 0.5) * mp.log(x) + x


def _exact_digamma(inverse: Any) -> Any:
    return mp.digamma(1 / inverse) + mp.log(inverse)


def _log_small_factorial(x: Tensor) -> Tensor:
    """From 0 to 2."""
    return x * (x - 1) * fitted(x, _exact_between_zeros, 0, 2, 28)


def _stirling_rest(x: Tensor) -> Tensor:
    """From 3 on."""
    return fitted(1 / x, _exact_stirling, 0, 1 / 3, 16)


def _log_gamma_of_positive(x: Tensor) -> Tensor:
    logarithm = log(x)
    small = _log_small_factorial(where(x < 1, x, x - 1)) - where(x < 1, logarithm, 0)
    return where(x < 3, small, (x - 0.5) * (logarithm - 1) + (_stirling_rest(x) - 0.5))


def _angle_from_pole(x: Tensor) -> Tensor:
    return math.pi * (x - m.nearest(x))


def log_gamma(x: Tensor) -> Tensor:
    result = _log_gamma_of_positive(absolute(x))
    mirrored = math.log(math.pi) - log(absolute(m.sin(_angle_from_pole(x)))) - (log(-x) + result)
    return where(m.is_infinite(x) | ((x < 0) & equal(x, floor(x))), math.inf, where(x < 0, mirrored, result))


def digamma(x: Tensor) -> Tensor:
    y = where(x < 0, 1 - x, x)
    result = (
        log(y + 3) + fitted(1 / (y + 3), _exact_digamma, 0, 1 / 3, 18) - 1 / (y + 2) - 1 / (y + 1) - 1 / y
    )
    mirrored = where(equal(x, floor(x)), math.nan, result - math.pi / m.tan(_angle_from_pole(x)))
    return where(x < 0, mirrored, result)


def _spread(x: Tensor) -> Tensor:
    """With a last axis for the terms of a sum."""
    return x.reshape((*x.shape, 1))


def _summed(terms: Tensor) -> Tensor:
    return terms.reduce("add", [-1]).reshape(terms.shape[:-1])


def zeta_of_positive(s: Tensor, q: Tensor) -> Tensor:
    """The first terms, and the Euler-Maclaurin formula for the rest."""
    first = _summed(m.power(_spread(q) + q.builder.iota(_DIRECT_TERMS).cast(q.dtype), -_spread(s)))
    edge = q + _DIRECT_TERMS
    term, factor, series = m.power(edge, -s), s / edge, s.builder.scalar(0.5, s.dtype)
    for order in range(2, 22, 2):
        series += factor * float(mp.bernoulli(order) / mp.factorial(order))
        factor *= (s + (order - 1)) * (s + order) / (edge * edge)
    return first + term * edge / (s - 1) + where(equal(term, 0), 0, term * series)


def zeta(s: Tensor, q: Tensor) -> Tensor:
    """Hurwitz's. For a negative `q`, the terms below zero are the difference of two further sums."""
    fraction = q - floor(q)
    below = zeta_of_positive(s, floor(q) + 1 - q) - zeta_of_positive(s, 1 - q)
    below = where(equal(s, floor(s)), where(equal(s / 2, floor(s / 2)), below, -below), math.nan)
    result = zeta_of_positive(s, where(q < 0, fraction, q)) + where(q < 0, below, 0)
    is_pole = equal(s, 1) | ((q <= 0) & equal(q, floor(q)))
    return where((s < 1) | (m.is_infinite(s) & (q > 1)), math.nan, where(is_pole, math.inf, result))


def _exp_beyond_tangent(x: Tensor) -> Tensor:
    """e^x - 1 - x."""
    series = m.polynomial(x, [1 / math.factorial(n) for n in range(2, 16)])
    return where(absolute(x) < 0.5, x * x * series, exp(x) - 1 - x)


def _by_series(a: Tensor, x: Tensor, upper: bool) -> Tensor:
    """For an x up to 2."""
    orders = np.arange(1.0, 27)
    weights = a.builder.constant((-1) ** orders / np.cumprod(orders))
    n = a.builder.constant(orders)
    rest = a * _summed(m.power(_spread(x), n) * weights / (_spread(a) + n))
    leading = a * log(x) - where(a < 2, _log_small_factorial(a), _log_gamma_of_positive(a + 1))
    return -m.exp_minus_one(leading) - exp(leading) * rest if upper else exp(leading) * (1 + rest)


def _by_quadrature(a: Tensor, x: Tensor, upper: bool) -> Tensor:
    """Gauss's rule on the tail that lies away from the peak, over the logarithm of the variable."""
    gap, curve = absolute(x - a), _NEGLIGIBLE / x
    reach = curve + m.sqrt(2 * curve)
    reach = m.smaller(where(x < a, reach, m.log_one_plus(reach)), _NEGLIGIBLE / gap)
    nodes, weights = np.polynomial.legendre.leggauss(48)
    steps = _spread(reach) * a.builder.constant((nodes + 1) / 2)
    fall = _spread(gap) * steps + _spread(x) * _exp_beyond_tangent(where(_spread(x < a), -steps, steps))
    large = 0.5 * log(a) - _stirling_rest(a) - a * _exp_beyond_tangent(m.log_one_plus((x - a) / a))
    height = exp(where(a < 3, a * log(x) - x - _log_gamma_of_positive(a), large))
    tail = height * reach * _summed(exp(-fall) * a.builder.constant(weights / 2))
    return where(x < a, 1 - tail, tail) if upper else where(x < a, tail, 1 - tail)


def incomplete_gamma(a: Tensor, x: Tensor, upper: bool) -> Tensor:
    """The share of the integral that lies below `x`, or above it."""
    result = where(x <= 2, _by_series(a, x, upper), _by_quadrature(a, x, upper))
    none, whole = (a.builder.scalar(share, DType.f64) for share in (upper, not upper))
    result = where(m.is_infinite(x), whole, result)
    result = where(m.is_infinite(a), where(m.is_infinite(x), math.nan, none), result)
    result = where(equal(a, 0), where(x > 0, whole, math.nan), where(equal(x, 0), none, result))
    return where((a < 0) | (x < 0), math.nan, result)
