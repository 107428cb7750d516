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

LOG_SERIES = tuple(2 / (2 * n + 3) for n in range(16))
"""log m = 2 q + q^3 P(q^2), for the ratio q = (m - 1) / (m + 1)."""
LARGEST_RATIO = 3 - math.sqrt(8)

# x * P(x^2) / Q(x^2), fitted for least relative error (2e-8) up to where the f32 result becomes 1.
_TANH_NUMERATOR = (1.0, 0.13380374, 0.0034948133, 2.0596308e-05, 1.3336891e-08)
_TANH_DENOMINATOR = (1.0, 0.4671369, 0.025874035, 0.00032843667, 7.769301e-07)

_ERF_ROOT = (
    *(0.1410474, 0.08952441, 0.0245422, 0.0033740147, 0.0013281492),
    *(0.0002628614, 3.1655494e-05, -3.2690184e-06, 4.6696427e-06),
)
"""1 / erfc(x) = (1 + x P(x))^8, fitted for least relative error in erf (2e-8) from 0 to 4."""
_ERF_SLOPE_EXCESS = 0.12837916709551257
"""2 / sqrt(pi) - 1."""
_SCALED_ERFC = (
    0.427583576155807,
    -1.0928480591355658,
    1.377096922810835,
    -1.2234841072469858,
    0.7239166742469982,
    -0.22394670845633025,
    -0.02237290275224217,
    0.04265122735971614,
    -0.0022280068756826577,
    -0.008222378128251575,
    -0.00015388388842641715,
    0.002801080531211057,
    -0.0006305090206467861,
    -0.00017024823876278622,
)
"""erfc(x) exp(x^2) for 1 <= x <= 6, in t = (x - 1) / (x + 3), through the Chebyshev nodes of [0, 0.45]."""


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
    series = np.polynomial.Polynomial(taylor)
    excess = series.convert([low, high], np.polynomial.Chebyshev)
    excess.coef[:terms] = 0  # Converting only these small terms back keeps the others' last digits.
    return tuple((series - excess.convert(kind=np.polynomial.Polynomial)).coef[:terms].tolist())


def with_sign_flipped(x: Value, source: Value) -> Value:
    """-x where the highest bit of `source` is set."""
    integer = FORMATS[x.dtype].integer
    return (x.bitcast(integer) ^ (source.bitcast(integer) & integer.lowest)).bitcast(x.dtype)


def exp_series(dtype: DType) -> tuple[float, ...]:
    """(e^r - 1) / r for |r| <= ln(2) / 2."""
    taylor = tuple(1 / math.factorial(n + 2) for n in range(16))
    return (1.0, *economised(taylor, -0.35, 0.35, 5 if dtype is DType.f32 else 11))


def reduce_by_ln2(x: Value) -> tuple[Value, Value]:
    """An integer n and a small r with x = n ln(2) + r. Adding a large number rounds n into the low bits."""
    format = FORMATS[x.dtype]
    shifter = x.builder.constant(1.5 * 2**format.mantissa_bits, x.dtype)
    shifted = x.fma(1 / math.log(2), shifter)
    whole, (high, low) = shifted - shifter, format.ln2_parts
    exponent = shifted.bitcast(format.integer) - shifter.bitcast(format.integer)
    return exponent, whole.fma(-low, whole.fma(-high, x))


def two_to(exponent: Value, dtype: DType) -> Value:
    format = FORMATS[dtype]
    return ((exponent + format.bias) << format.mantissa_bits).bitcast(dtype)


def times_two_to(x: Value, exponent: Value) -> Value:
    """In halves, so that results overflow and go subnormal as they should."""
    half = exponent >> 1
    return x * two_to(half, x.dtype) * two_to(exponent - half, x.dtype)


def exp(x: Value) -> Value:
    """Masked softmax feeds this many huge negative numbers.

    Those are kept out of the arithmetic, where each underflow would cost some processors a hundred cycles.
    """
    format = FORMATS[x.dtype]
    vanishes = x < -(format.bias + format.mantissa_bits) * math.log(2)
    exponent, r = reduce_by_ln2(vanishes.select(0, minimum(x, (format.bias + 2) * math.log(2))))
    return vanishes.select(0, times_two_to(polynomial(r, (1.0, *exp_series(x.dtype))), exponent))


def exp_below_zero(x: Value) -> Value:
    """For an f32 that is not positive, in two thirds of the instructions. What would be subnormal is 0."""
    x, format = maximum(x, -88), FORMATS[x.dtype]
    shifter = 1.5 * 2**format.mantissa_bits + format.bias
    shifted = x.fma(1 / math.log(2), shifter)
    near_one = polynomial((shifted - shifter).fma(-math.log(2), x), (1.0, *exp_series(x.dtype)))
    return near_one * (shifted.bitcast(format.integer) << format.mantissa_bits).bitcast(x.dtype)


def split_exponent(x: Value) -> tuple[Value, Value]:
    """e and m - 1, where x = m 2^e and m is near 1."""
    format = FORMATS[x.dtype]
    subnormal = x < 2.0 ** (1 - format.bias)
    bits = subnormal.select(x * 2.0**format.mantissa_bits, x).bitcast(format.integer)
    lowest = int(np.array(math.sqrt(0.5), x.dtype.numpy).view(format.integer.numpy))
    exponent = (bits - lowest) >> format.mantissa_bits
    excess = (bits - (exponent << format.mantissa_bits)).bitcast(x.dtype) - 1
    whole = subnormal.select(exponent - format.mantissa_bits, exponent)
    return whole.convert(DType.i32).convert(x.dtype), excess


def or_special_log(x: Value, logarithm: Value) -> Value:
    """`logarithm` where x is positive and finite, and elsewhere what C's `log` gives."""
    special = x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(logarithm, special)


def log(x: Value) -> Value:
    whole, excess = split_exponent(x)
    ratio, (high, low) = excess / (excess + 2), FORMATS[x.dtype].ln2_parts
    series = economised(LOG_SERIES, 0, LARGEST_RATIO**2, 3 if x.dtype is DType.f32 else 7)
    tail = (ratio * ratio).fma(polynomial(ratio * ratio, series), -excess)
    return or_special_log(x, whole.fma(high, ratio.fma(tail, whole * low) + excess))


def tanh(x: Value) -> Value:
    if x.dtype is DType.f32:
        x = clamp(x, -9.5, 9.5)  # There the fraction is just over 1, so large arguments give exactly 1.
        square = x * x
        return clamp(x * polynomial(square, _TANH_NUMERATOR) / polynomial(square, _TANH_DENOMINATOR), -1, 1)
    exponent, r = reduce_by_ln2(minimum(abs(x), 20) * 2)
    scale = two_to(exponent, x.dtype)
    exp_minus_one = (r * polynomial(r, exp_series(x.dtype))).fma(scale, scale - 1)
    return with_sign_flipped(exp_minus_one / (exp_minus_one + 2), x)


def erf(x: Value) -> Value:
    if x.dtype is DType.f32:
        # As w / (w + 1), errors in w fade near 1, where GELU's `1 + erf` keeps only the last digits.
        a = minimum(abs(x), 4.2)
        w = a * polynomial(a, _ERF_ROOT)
        for _ in range(3):
            w = w.fma(w, w + w)
        return with_sign_flipped(w / (w + 1), x)
    a = minimum(abs(x), 6)
    taylor = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(1, 24)]
    near_zero = a.fma(polynomial(a * a, (_ERF_SLOPE_EXCESS, *economised(tuple(taylor), 0, 1, 12))), a)
    exponent, r = reduce_by_ln2(-(a * a))
    gaussian = polynomial(r, (1.0, *exp_series(x.dtype))) * two_to(exponent, x.dtype)
    near_one = (-gaussian).fma(polynomial((a - 1) / (a + 3), _SCALED_ERFC), 1)
    return with_sign_flipped((a < 1).select(near_zero, near_one), x)
