"""Transcendental functions as polynomials, since LLVM would call the scalar libm for each lane."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from tilewright.base.dtypes import DType
from tilewright.kernels.values import Operand, Value


@dataclass(frozen=True)
class FloatFormat:
    integer: DType
    mantissa_bits: int
    bias: int
    ln2_parts: tuple[float, float]
    """The first has so few bits that its product with any exponent is exact."""


FORMATS = {
    DType.f32: FloatFormat(DType.i32, 23, 127, (355 / 512, math.log(2) - 355 / 512)),
    DType.f64: FloatFormat(DType.i64, 52, 1023, (2977044471 / 2**32, 1.9082149292705877e-10)),
}

# x * P(x^2) / Q(x^2), fitted for least relative error (2e-8) up to where the f32 result becomes 1.
_ERF_NUMERATOR = (1.1283791, 0.19040696, 0.052748792, 0.0037656392, 0.00028488343, 2.0500863e-06)
_ERF_DENOMINATOR = (1.0, 0.5020765, 0.11410932, 0.014969261, 0.0011625413, 3.809174e-05)
_TANH_NUMERATOR = (1.0, 0.13380374, 0.0034948133, 2.0596308e-05, 1.3336891e-08)
_TANH_DENOMINATOR = (1.0, 0.4671369, 0.025874035, 0.00032843667, 7.769301e-07)


def maximum(a: Value, b: Operand) -> Value:
    return _extreme("max", a, b)


def minimum(a: Value, b: Operand) -> Value:
    return _extreme("min", a, b)


def _extreme(kind: str, a: Value, b: Operand) -> Value:
    """NaN wins. Against a constant, that costs nothing: one compare and select, or `maxps`."""
    if not a.dtype.is_float:
        return a.apply({"max": "or", "min": "and"}[kind] if a.dtype is DType.bool else kind, b)
    if isinstance(b, Value) and b.number is None and a.number is not None:
        a, b = b, a
    beaten = a < b if kind == "max" else a > b
    if isinstance(b, Value) and (b.number is None or math.isnan(b.number)):
        beaten |= b.is_nan()
    return beaten.select(b, a)


def clamp(x: Value, low: float, high: float) -> Value:
    return minimum(maximum(x, low), high)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The coefficients start with the constant."""
    total = x.builder.constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = total.fma(x, coefficient)
    return total


@cache
def economised(taylor: tuple[float, ...], low: float, high: float, terms: int) -> tuple[float, ...]:
    """Fewer coefficients that do nearly as well between `low` and `high`."""
    chebyshev = np.polynomial.Polynomial(taylor).convert([low, high], np.polynomial.Chebyshev)
    return tuple(chebyshev.cutdeg(terms - 1).convert(kind=np.polynomial.Polynomial).coef.tolist())


def with_sign_flipped(x: Value, source: Value) -> Value:
    """-x where the highest bit of `source` is set."""
    integer = FORMATS[x.dtype].integer
    return (x.bitcast(integer) ^ (source.bitcast(integer) & integer.lowest)).bitcast(x.dtype)


def _exp_series(dtype: DType) -> tuple[float, ...]:
    """(e^r - 1) / r for |r| <= ln(2) / 2."""
    taylor = tuple(1 / math.factorial(n + 2) for n in range(12))
    return (1.0, *(economised(taylor, -0.35, 0.35, 5) if dtype is DType.f32 else taylor))


def _reduce_by_ln2(x: Value) -> tuple[Value, Value]:
    """An integer n and a small r with x = n ln(2) + r. Adding a large number rounds n into the low bits."""
    format = FORMATS[x.dtype]
    shifter = x.builder.constant(1.5 * 2**format.mantissa_bits, x.dtype)
    shifted = x.fma(1 / math.log(2), shifter)
    whole, (high, low) = shifted - shifter, format.ln2_parts
    exponent = shifted.bitcast(format.integer) - shifter.bitcast(format.integer)
    return exponent, whole.fma(-low, whole.fma(-high, x))


def _two_to(exponent: Value, dtype: DType) -> Value:
    format = FORMATS[dtype]
    return ((exponent + format.bias) << format.mantissa_bits).bitcast(dtype)


def exp(x: Value) -> Value:
    """The power of two is applied in halves, so that results overflow and go subnormal as they should.

    Masked softmax feeds this many huge negative numbers. Those are kept out of the arithmetic, where
    each underflow would cost some processors a hundred cycles.
    """
    format = FORMATS[x.dtype]
    vanishes = x < -(format.bias + format.mantissa_bits) * math.log(2)
    exponent, r = _reduce_by_ln2(vanishes.select(0, minimum(x, (format.bias + 2) * math.log(2))))
    half = exponent >> 1
    near_one = polynomial(r, (1.0, *_exp_series(x.dtype)))
    return vanishes.select(0, near_one * _two_to(half, x.dtype) * _two_to(exponent - half, x.dtype))


def exp_below_zero(x: Value) -> Value:
    """For an f32 that is not positive, in two thirds of the instructions. What would be subnormal is 0."""
    x, format = maximum(x, -88), FORMATS[x.dtype]
    shifter = 1.5 * 2**format.mantissa_bits + format.bias
    shifted = x.fma(1 / math.log(2), shifter)
    near_one = polynomial((shifted - shifter).fma(-math.log(2), x), (1.0, *_exp_series(x.dtype)))
    return near_one * (shifted.bitcast(format.integer) << format.mantissa_bits).bitcast(x.dtype)


def _split_exponent(x: Value) -> tuple[Value, Value]:
    """e and m - 1, where x = m 2^e and m is near 1."""
    format = FORMATS[x.dtype]
    subnormal = x < 2.0 ** (1 - format.bias)
    bits = subnormal.select(x * 2.0**format.mantissa_bits, x).bitcast(format.integer)
    lowest = int(np.array(math.sqrt(0.5), x.dtype.numpy).view(format.integer.numpy))
    exponent = (bits - lowest) >> format.mantissa_bits
    excess = (bits - (exponent << format.mantissa_bits)).bitcast(x.dtype) - 1
    whole = subnormal.select(exponent - format.mantissa_bits, exponent)
    return whole.convert(DType.i32).convert(x.dtype), excess


def _log_tail(ratio: Value) -> Value:
    """log m = ratio * (2 + tail), where ratio = (m - 1) / (m + 1)."""
    square, count = ratio * ratio, 4 if ratio.dtype is DType.f32 else 11
    return square * polynomial(square, [2 / (2 * n + 3) for n in range(count)])


def log(x: Value) -> Value:
    whole, excess = _split_exponent(x)
    ratio, (high, low) = excess / (excess + 2), FORMATS[x.dtype].ln2_parts
    result = whole.fma(high, ratio.fma(_log_tail(ratio) - excess, whole * low) + excess)
    special = x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(result, special)


def _saturating(x: Value, limit: float, numerator: Sequence[float], denominator: Sequence[float]) -> Value:
    """At `limit` the fraction is just over 1, so large arguments give exactly 1."""
    x = clamp(x, -limit, limit)
    square = x * x
    return clamp(x * polynomial(square, numerator) / polynomial(square, denominator), -1, 1)


def tanh(x: Value) -> Value:
    if x.dtype is DType.f32:
        return _saturating(x, 9.5, _TANH_NUMERATOR, _TANH_DENOMINATOR)
    exponent, r = _reduce_by_ln2(clamp(x, -20, 20) * 2)
    scale = _two_to(exponent, x.dtype)
    exp_minus_one = (r * polynomial(r, _exp_series(x.dtype))).fma(scale, scale - 1)
    return exp_minus_one / (exp_minus_one + 2)


def erf(x: Value) -> Value:
    if x.dtype is DType.f32:
        return _saturating(x, 4.2, _ERF_NUMERATOR, _ERF_DENOMINATOR)
    # The series 2/sqrt(pi) exp(-x^2) sum (2x^2)^n x / (2n+1)!! has no cancellation.
    x = clamp(x, -6, 6)
    square = x * x
    coefficients = [2**n / math.prod(range(1, 2 * n + 2, 2)) for n in range(100)]
    series = x * polynomial(square, coefficients) * exp(-square) * (2 / math.sqrt(math.pi))
    return abs(x).equals(6).select(x / 6, series)


def _sum_and_error(large: Value, small: Value) -> tuple[Value, Value]:
    total = large + small
    return total, large - total + small


def _exact_power(x: Value, y: Value) -> Value:
    """For a positive f64 and a normal result. Each step carries its rounding error, so 2^3 is 8."""
    whole, excess = _split_exponent(x)
    ratio, (high, low) = excess / (excess + 2), FORMATS[x.dtype].ln2_parts
    ratio_error = (-ratio).fma(excess, excess - 2 * ratio) / (excess + 2)
    logarithm, error = _sum_and_error(whole * high, 2 * ratio)
    rest = ratio.fma(_log_tail(ratio), ratio_error * 2 / (1 - ratio * ratio)) + whole.fma(low, error)
    logarithm, error = _sum_and_error(logarithm, rest)
    product = y * logarithm
    exponent, _ = _reduce_by_ln2(product)
    whole = exponent.convert(DType.i32).convert(x.dtype)
    small = whole.fma(-low, y.fma(error, y.fma(logarithm, -product)))
    r, r_error = _sum_and_error(whole.fma(-high, product), small)
    near_one, error = _sum_and_error(x.builder.constant(1, x.dtype), r)
    rest = (r * r).fma(polynomial(r, _exp_series(x.dtype)[1:]), r_error.fma(near_one, error))
    return (near_one + rest) * _two_to(exponent, x.dtype)


def power(base: Value, exponent: Value) -> Value:
    """C's `pow`. The logarithm is taken with twice the digits, since the exponent magnifies its error."""
    x, y = base.convert(DType.f64), exponent.convert(DType.f64)
    logarithm = y * log(abs(x))
    magnitude = exp(logarithm)
    if base.dtype is DType.f64:
        magnitude = (abs(logarithm) < 708).select(_exact_power(abs(x), y), magnitude)
    magnitude = abs(x).equals(1).select(1, magnitude)
    whole = y.apply("floor").equals(y)
    odd = whole & ~(y * 0.5).apply("floor").equals(y * 0.5)
    result = (odd & (x.bitcast(DType.i64) < 0)).select(-magnitude, magnitude)
    result = ((x < 0) & (x > -math.inf) & ~whole).select(math.nan, result)
    return y.equals(0).select(1, result).convert(base.dtype)
