"""Powers of integers, and C's `pow`.

The exponent magnifies the error of a logarithm, so that is taken with more digits than the result has.
"""

import math
from collections.abc import Callable

from tilewright.base.dtypes import DType
from tilewright.kernels.functions import (
    FORMATS,
    LARGEST_RATIO,
    LOG_SERIES,
    clamp,
    economised,
    exp_series,
    or_special_log,
    polynomial,
    reduce_by_ln2,
    split_exponent,
    times_two_to,
    two_to,
)
from tilewright.kernels.values import Value


def _root(x: Value) -> Value:
    """Unlike `sqrt`, `pow` gives a positive result for -0 and -inf."""
    return x.equals(-math.inf).select(math.inf, abs(x.apply("sqrt")))


_BY_CONSTANT_EXPONENT: dict[float | None, Callable[[Value], Value]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    4: lambda x: (x * x) * (x * x),
    0.5: _root,
    -0.5: lambda x: 1 / _root(x),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / x / x,
}


def power(base: Value, exponent: Value) -> Value:
    if not base.dtype.is_float:
        return _integer_power(base, exponent)
    if formula := _BY_CONSTANT_EXPONENT.get(exponent.number):
        return formula(base).spread(max(base.lanes, exponent.lanes))
    magnitude = (_single_power if base.dtype is DType.f32 else _double_power)(abs(base), exponent)
    magnitude = abs(base).equals(1).select(1, magnitude)
    whole = exponent.apply("floor").equals(exponent)
    odd = whole & ~(exponent * 0.5).apply("floor").equals(exponent * 0.5)
    result = (odd & (base.bitcast(FORMATS[base.dtype].integer) < 0)).select(-magnitude, magnitude)
    result = ((base < 0) & (base > -math.inf) & ~whole).select(math.nan, result)
    return exponent.equals(0).select(1, result)


def _integer_power(base: Value, exponent: Value) -> Value:
    result, square = base.builder.constant(1, base.dtype), base
    for bit in range(base.dtype.bits - base.dtype.is_signed):
        result = ((exponent >> bit) & 1).equals(1).select(result * square, result)
        square *= square
    return ((exponent < 0) & ~abs(base).equals(1)).select(0, result) if base.dtype.is_signed else result


def _single_power(x: Value, y: Value) -> Value:
    """For an f32 that is not negative: in f64, but with no more terms than f32 needs."""
    whole, excess = (part.convert(DType.f64) for part in split_exponent(x))
    ratio = excess / (excess + 2)
    series = polynomial(ratio * ratio, (2, *economised(LOG_SERIES, 0, LARGEST_RATIO**2, 4)))
    logarithm = or_special_log(x.convert(DType.f64), whole.fma(math.log(2), ratio * series))
    exponent, r = reduce_by_ln2(clamp(y.convert(DType.f64) * logarithm, -110, 110))
    return (polynomial(r, (1, *exp_series(DType.f32))) * two_to(exponent, DType.f64)).convert(DType.f32)


def _sum_and_error(large: Value, small: Value) -> tuple[Value, Value]:
    total = large + small
    return total, large - total + small


def _product_and_error(a: Value, a_error: Value, b: Value) -> tuple[Value, Value]:
    product = a * b
    return product, a_error.fma(b, a.fma(b, -product))


def _log_and_error(x: Value) -> tuple[Value, Value]:
    """The terms up to the cubic one carry their rounding errors."""
    whole, excess = split_exponent(x)
    ratio, (high, low) = excess / (excess + 2), FORMATS[x.dtype].ln2_parts
    ratio_error = (-ratio).fma(excess, excess - 2 * ratio) / (excess + 2)
    square = ratio * ratio
    cube, cube_error = _product_and_error(square, ratio.fma(ratio, -square), ratio)
    cubic = cube * (2 / 3)
    cubic_error = (cubic.fma(-1.5, cube) + cube_error) * (2 / 3)
    higher = cube * square * polynomial(square, economised(LOG_SERIES[1:], 0, LARGEST_RATIO**2, 8))
    logarithm, first_error = _sum_and_error(whole * high, 2 * ratio)
    logarithm, second_error = _sum_and_error(logarithm, cubic)
    errors = ratio_error.fma(polynomial(square, (2, 2, 2)), first_error + second_error + cubic_error)
    return _sum_and_error(logarithm, whole.fma(low, errors) + higher)


def _double_power(x: Value, y: Value) -> Value:
    """For an f64 that is not negative. Each step carries its rounding error, so 2^3 is 8."""
    logarithm, error = _log_and_error(x)
    product, product_error = _product_and_error(or_special_log(x, logarithm), error, y)
    exponent, _ = reduce_by_ln2(product)
    whole, (high, low) = exponent.convert(DType.i32).convert(x.dtype), FORMATS[x.dtype].ln2_parts
    r, r_error = _sum_and_error(whole.fma(-high, product), whole.fma(-low, product_error))
    near_one, error = _sum_and_error(x.builder.constant(1, x.dtype), r)
    rest = (r * r).fma(polynomial(r, exp_series(x.dtype)[1:]), r_error.fma(near_one, error))
    result = times_two_to(near_one + rest, exponent)
    return (product > 750).select(math.inf, (product < -750).select(0, result))
