"""Between a byte that holds a small integer or float, and the type that it is computed in."""

import math

from tilewright.base.dtypes import DType
from tilewright.base.small_floats import SMALL_FLOATS, SmallFloat
from tilewright.kernels.values import Value

POINT, BIAS = 23, 127
"""Of an f32."""
INFINITY, NAN = 0x7F800000, 0x7FC00000
LEAST_POWER = 1 << POINT - 1
"""The bits of 2^-127, which is subnormal."""


def from_byte(byte: Value, dtype: DType) -> Value:
    if dtype.is_integer:
        spare = 8 - dtype.width
        return (byte << spare).bitcast(dtype.computed_as) >> spare
    code = byte.convert(DType.u32)
    if dtype is DType.f8e8m0fnu:
        bits = code.equals(0).select(LEAST_POWER, code.equals(0xFF).select(NAN, code << POINT))
        return bits.bitcast(DType.f32)
    return _number(code, SMALL_FLOATS[dtype.name])


def to_byte(value: Value, dtype: DType) -> Value:
    """An integer wraps. A float too large becomes the infinity, or else NaN, or else the largest."""
    if dtype.is_integer:
        return value.bitcast(DType.u8) & (1 << dtype.width) - 1
    if dtype is DType.f8e8m0fnu:
        bits = value.bitcast(DType.u32)
        nearest = (bits < LEAST_POWER * 3 // 2).select(0, (bits + LEAST_POWER) >> POINT)
        return (bits.equals(0) | (bits >= INFINITY)).select(0xFF, nearest).convert(DType.u8)
    return _code(value, SMALL_FLOATS[dtype.name]).convert(DType.u8)


def _number(code: Value, form: SmallFloat) -> Value:
    """No step meets a subnormal f32, which is slow on CPUs and may be flushed on GPUs."""
    size = code & form.sign - 1
    normal = ((size << POINT - form.mantissa_bits) + (BIAS - form.bias << POINT)).bitcast(DType.f32)
    bits = (normal < form.least_normal).select(normal.fma(2, -form.least_normal), normal).bitcast(DType.u32)
    if form.nan is not None:
        bits = (code.equals(form.nan) if form.nan == form.sign else size > form.largest).select(NAN, bits)
    if form.infinity is not None:
        bits = size.equals(form.infinity).select(INFINITY, bits)
    return (bits | (code & form.sign) << 32 - form.sign.bit_length()).bitcast(DType.f32)


def _code(value: Value, form: SmallFloat) -> Value:
    dropped, bits = POINT - form.mantissa_bits, value.bitcast(DType.u32)
    size, sign = bits & 0x7FFFFFFF, bits >> 32 - form.sign.bit_length() & form.sign
    nearest_even = (size + ((1 << dropped - 1) - 1) + (size >> dropped & 1)) >> dropped
    is_subnormal = abs(value) < form.least_normal
    steps = is_subnormal.select(abs(value), 0) * math.ldexp(1 / form.least_normal, form.mantissa_bits)
    code = is_subnormal.select(
        steps.apply("round").convert(DType.i32).bitcast(DType.u32),
        nearest_even - (BIAS - form.bias << form.mantissa_bits),
    )
    code = (code > form.largest).select(form.infinity or form.nan or form.largest, code)
    if form.nan is None:
        return (size > INFINITY).select(sign ^ form.sign, code | sign)
    code = (size > INFINITY).select(form.nan, code)
    return code.equals(0).select(0, code | sign) if form.nan == form.sign else code | sign
