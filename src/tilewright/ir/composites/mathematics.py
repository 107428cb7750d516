"""Functions of real numbers, written in the elementwise primitives. `docs/numerics.md` has their errors."""

import math
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Concatenate, ParamSpec

from tilewright.base.dtypes import DType
from tilewright.ir.composites import where, widened
from tilewright.ir.primitives import Bitcast
from tilewright.ir.tensor import Tensor, elementwise

P = ParamSpec("P")

_DWARFS_ONE = 2.0**28
"""From here on, adding 1 to the square changes nothing, even in f64."""

absolute, exp, log, sqrt, sin, cos, tanh, erf, floor, nearest = (
    partial(elementwise, kind)
    for kind in ("abs", "exp", "log", "sqrt", "sin", "cos", "tanh", "erf", "floor", "round")
)
equal, larger, smaller, power, atan2 = (
    partial(elementwise, kind) for kind in ("equal", "max", "min", "pow", "atan2")
)


def rounded_once(
    formula: Callable[Concatenate[Tensor, P], Tensor],
) -> Callable[Concatenate[Tensor, P], Tensor]:
    """Computes a narrow float in f32."""

    @wraps(formula)
    def apply(x: Tensor, /, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        return formula(widened(x), *args, **kwargs).cast(x.dtype)

    return apply


def _odd(of_positive: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """Extends a formula for positive numbers to negative ones. Zeros and NaN stay as they are."""

    @rounded_once
    @wraps(of_positive)
    def apply(x: Tensor) -> Tensor:
        magnitude = of_positive(absolute(x))
        return where(x > 0, magnitude, where(x < 0, -magnitude, x))

    return apply


def is_finite(x: Tensor) -> Tensor:
    return absolute(x) < math.inf


def is_nan(x: Tensor) -> Tensor:
    return elementwise("not_equal", x, x)


def is_infinite(x: Tensor) -> Tensor:
    return equal(absolute(x), math.inf)


def sign_bit(x: Tensor) -> Tensor:
    return (x.apply(Bitcast(DType[f"i{x.dtype.bits}"])) if x.dtype.is_float else x) < 0


def copy_sign(x: Tensor, like: Tensor) -> Tensor:
    return where(sign_bit(like), -absolute(x), absolute(x))


def sign(x: Tensor) -> Tensor:
    """A zero keeps its sign, as StableHLO asks."""
    positive = where(x > 0, 1, x)
    return where(x < 0, -1, positive) if x.dtype.lowest < 0 else positive


@_odd
def round_away(x: Tensor) -> Tensor:
    """To the nearest whole number, and from a tie away from zero."""
    below = floor(x)
    return where(x - below >= 0.5, below + 1, below)


def truncate(x: Tensor) -> Tensor:
    return where(x < 0, elementwise("ceil", x), floor(x)) if x.dtype.is_float else x


def _crosses_zero(remainder: Tensor, divisor: Tensor) -> Tensor:
    return elementwise("not_equal", remainder, 0) & elementwise("xor", remainder < 0, divisor < 0)


def floor_remainder(x: Tensor, y: Tensor) -> Tensor:
    """Python's `%`, which has the sign of the divisor."""
    remainder = elementwise("rem", x, y)
    return where(_crosses_zero(remainder, y), remainder + y, remainder)


def floor_divide(x: Tensor, y: Tensor) -> Tensor:
    """Python's `//`. Floats follow the exact remainder, since `x / y` may round up to a whole number."""
    remainder = elementwise("rem", x, y)
    quotient = (x - remainder) / y if x.dtype.is_float else x / y
    quotient = where(_crosses_zero(remainder, y), quotient - 1, quotient)
    if not x.dtype.is_float:
        return quotient
    whole = where(equal(quotient, 0), 0 * (x / y), nearest(quotient))
    return where(equal(y, 0), x / y, whole)


def shift_right_logical(x: Tensor, count: Tensor) -> Tensor:
    unsigned = DType[f"u{x.dtype.bits}"]
    return elementwise("shift_right", x.cast(unsigned), count.cast(unsigned)).cast(x.dtype)


def hypot(x: Tensor, y: Tensor) -> Tensor:
    """Extreme values are scaled by a power of two, so that no square overflows or vanishes."""
    a, b = absolute(widened(x)), absolute(widened(y))
    edge, factor = (2.0**410, 2.0**717) if a.dtype is DType.f64 else (2.0**51, 2.0**90)
    large, one = larger(a, b), a.builder.scalar(1, a.dtype)
    scale = where(large > edge, 1 / factor, where(large < 1 / edge, factor, one))
    a, b = a * scale, b * scale
    return where(is_infinite(x) | is_infinite(y), math.inf, sqrt(a * a + b * b) / scale).cast(x.dtype)


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """The constant term comes first."""
    result = x.builder.scalar(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient
    return result


def logarithm(x: Tensor, base: int) -> Tensor:
    """Exact at the powers of the base."""
    result = log(x.cast(DType.f64)) * (1 / math.log(base))
    if x.dtype is not DType.f64:
        return result.cast(x.dtype)
    return where(equal(power(base, nearest(result)), x), nearest(result), result)


@rounded_once
def exp_minus_one(x: Tensor) -> Tensor:
    """Near 0, where the subtraction would cancel digits, this is the Taylor series."""
    terms = 8 if x.dtype is DType.f32 else 14
    series = polynomial(x, [1 / math.factorial(n + 1) for n in range(terms)])
    return where(absolute(x) < 0.5, x * series, exp(x) - 1)


@rounded_once
def log_one_plus(x: Tensor) -> Tensor:
    """What the rounding of `1 + x` loses is added back, times the logarithm's slope."""
    rounded = 1 + x
    kept = rounded - 1
    correction = where(equal(kept, x), 0, (x - kept) / rounded)
    return where(equal(kept, 0), x, log(rounded) + correction)


def log_softmax(x: Tensor, axes: Sequence[int]) -> Tensor:
    wide = widened(x)
    shifted = wide - wide.reduce("max", axes)
    return (shifted - log_sum_of_shifted(shifted, axes)).cast(x.dtype)


def log_sum_of_exp(x: Tensor, axes: Sequence[int]) -> Tensor:
    largest = x.reduce("max", axes)
    shift = where(is_finite(largest), largest, 0)
    return elementwise("log", elementwise("exp", x - shift).reduce("add", axes)) + shift


def log_sum_of_shifted(shifted: Tensor, axes: Sequence[int]) -> Tensor:
    """`log(sum(exp(shifted)))`. Its largest term, 1, is kept apart, so a sum near 1 keeps its digits."""
    largest = equal(shifted, 0)
    others = where(largest, 0, exp(shifted)).reduce("add", axes)
    ties = largest.cast(shifted.dtype).reduce("add", axes) - 1
    return log_one_plus(others + ties)


@rounded_once
def logistic(x: Tensor) -> Tensor:
    """Gives 0 once `exp(-x)` overflows, where the exact result is subnormal."""
    return 1 / (1 + exp(-x))


@_odd
def cbrt(x: Tensor) -> Tensor:
    """One step of Newton's method restores the digits that the logarithm loses."""
    root = exp(log(x) * (1 / 3))
    return where(x < math.inf, root + (x / (root * root) - root) * (1 / 3), x)


@rounded_once
def tan(x: Tensor) -> Tensor:
    return sin(x) / cos(x)


def _other_leg(x: Tensor) -> Tensor:
    """sqrt(1 - x^2), with no cancellation near 1."""
    return sqrt((1 - x) * (1 + x))


@rounded_once
def asin(x: Tensor) -> Tensor:
    return atan2(x, _other_leg(x))


@rounded_once
def acos(x: Tensor) -> Tensor:
    return atan2(_other_leg(x), x)


def atan(x: Tensor) -> Tensor:
    return atan2(x, 1)


def _or_half_of_exp(x: Tensor, moderate: Tensor) -> Tensor:
    """For a large x, sinh and cosh are e^x / 2, which is finite a little longer than e^x is."""
    root = exp(0.5 * x)
    return where(x > 88, 0.5 * root * root, moderate)


@_odd
def sinh(x: Tensor) -> Tensor:
    excess = exp_minus_one(x)
    return _or_half_of_exp(x, where(x < 2.0**-28, x, 0.5 * (excess + excess / (excess + 1))))


@rounded_once
def cosh(x: Tensor) -> Tensor:
    x = absolute(x)
    growth = exp(x)
    return _or_half_of_exp(x, 0.5 * growth + 0.5 / growth)


def _or_log_of_twice(x: Tensor, excess: Tensor) -> Tensor:
    """log(1 + excess), or log(2x) for an x so large that `excess` may have overflowed."""
    large = x > _DWARFS_ONE
    result = log_one_plus(where(large, x - 1, excess))
    return where(large, result + math.log(2), result)


@_odd
def asinh(x: Tensor) -> Tensor:
    square = x * x
    return _or_log_of_twice(x, x + square / (1 + sqrt(1 + square)))


@rounded_once
def acosh(x: Tensor) -> Tensor:
    above = x - 1
    return where(x < 1, math.nan, _or_log_of_twice(x, above + sqrt(above * (x + 1))))


@_odd
def atanh(x: Tensor) -> Tensor:
    twice = x + x
    return 0.5 * log_one_plus(where(x < 0.5, twice + twice * x / (1 - x), twice / (1 - x)))
