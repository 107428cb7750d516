"""Sine, cosine and arc tangent, without branches or tables in memory."""

import math
from fractions import Fraction
from functools import cache

from tilewright.base.dtypes import DType
from tilewright.kernels.functions import FORMATS, economised, polynomial, with_sign_flipped
from tilewright.kernels.values import Value

_PI_BITS = 1400


@cache
def _pi() -> Fraction:
    """By Machin's formula, with enough bits to reduce the largest f64."""

    def arc_cotangent(n: int) -> int:
        return sum((-1) ** k * ((1 << _PI_BITS) // ((2 * k + 1) * n ** (2 * k + 1))) for k in range(320))

    return Fraction(16 * arc_cotangent(5) - 4 * arc_cotangent(239), 1 << _PI_BITS)


def _in_two_parts(number: Fraction, dtype: DType) -> tuple[float, float]:
    high = float(dtype.numpy.type(float(number)))
    return high, float(number - Fraction(high))


def _bits_of_two_over_pi(start: Value, largest: int, lead: int) -> list[Value]:
    """Three words from bit `start` on, counted from `lead` bits before the point. `start` <= `largest`."""
    width, steps = start.dtype.bits, (largest // start.dtype.bits).bit_length()
    count = largest // width + 4
    bits = int(2 / _pi() * 2 ** (count * width - lead))
    words = [
        start.builder.constant((bits >> (width * n)) % 2**width, start.dtype) for n in reversed(range(count))
    ]
    for skip in (2**step for step in reversed(range(steps))):
        stays = (start & (skip * width)).equals(0)
        pairs = zip(words[: skip + 3], words[skip:], strict=False)
        chosen = [stays.select(near, far) for near, far in pairs]
        words = chosen + words[len(chosen) : skip + 3]
    shift = start & (width - 1)
    return [(words[n] << shift) | ((words[n + 1] >> 1) >> (shift ^ (width - 1))) for n in range(3)]


def _high_product(a: Value, b: Value) -> Value:
    """The upper word of the product of two unsigned words."""
    half = a.dtype.bits // 2
    mask = (1 << half) - 1
    middle = (a >> half) * (b & mask) + (((a & mask) * (b & mask)) >> half)
    other = (a & mask) * (b >> half) + (middle & mask)
    return (a >> half) * (b >> half) + (middle >> half) + (other >> half)


def _reduce_by_half_pi(x: Value) -> tuple[Value, Value]:
    """n modulo 4, and r with x = n pi/2 + r and |r| <= pi/4, for an x that is not negative.

    This is Payne and Hanek's method. The mantissa is multiplied, in integers, by only those bits of 2/pi
    that count: earlier ones add whole turns, and later ones too little. Two words of the product hold n
    and every digit of r, even for the floats that lie closest to a multiple of pi/2.
    """
    format, width = FORMATS[x.dtype], x.dtype.bits
    signed, unsigned, point = format.integer, DType[f"u{width}"], format.mantissa_bits
    bits = x.bitcast(unsigned)
    mantissa = (bits & (2**point - 1)) | 2**point
    start = (bits >> point) - (format.bias - 1)
    first, second, third = _bits_of_two_over_pi(start, format.bias + 1, point + 3)
    carried = _high_product(mantissa, third)
    low = mantissa * second + carried
    high = mantissa * first + _high_product(mantissa, second) + (low < carried).convert(unsigned)
    high += low >> (width - 1)  # From here on the low word has a sign.
    quadrant = (high + 2 ** (width - 3)) >> (width - 2)
    fraction = (high - (quadrant << (width - 2))).bitcast(signed)
    leading = fraction.convert(x.dtype)
    dropped = (fraction - leading.convert(signed)).convert(x.dtype)
    rest = low.bitcast(signed).convert(x.dtype).fma(2.0**-width, dropped)
    unit, unit_error = _in_two_parts(_pi() / 2 ** (width - 1), x.dtype)
    r = leading.fma(unit, leading.fma(unit_error, rest * unit))
    small = x < math.pi / 4
    return small.select(0, quadrant), small.select(x, r)


def _sine_after(x: Value, quarter_turns: int) -> Value:
    """sin(|x| + quarter_turns pi/2)."""
    quadrant, r = _reduce_by_half_pi(abs(x))
    quadrant += quarter_turns
    square, terms = r * r, range(1, 6 if x.dtype is DType.f32 else 9)
    sine = (r * square).fma(polynomial(square, [(-1) ** n / math.factorial(2 * n + 1) for n in terms]), r)
    cosine = polynomial(square, [1, *((-1) ** n / math.factorial(2 * n) for n in terms)])
    result = with_sign_flipped((quadrant & 1).equals(0).select(sine, cosine), quadrant << (x.dtype.bits - 2))
    return (abs(x) < math.inf).select(result, math.nan)


def sin(x: Value) -> Value:
    return with_sign_flipped(_sine_after(x, 0), x)


def cos(x: Value) -> Value:
    return _sine_after(x, 1)


def atan2(y: Value, x: Value) -> Value:
    """C's `atan2`: a whole number of eighths of a turn, plus or minus a small arc tangent."""
    steep = abs(y) > abs(x)
    short, long = steep.select(abs(x), abs(y)), steep.select(abs(y), abs(x))
    ratio = short.equals(long).select((short > 0).select(1, short), short / long)
    diagonal = ratio > 0.5
    t = diagonal.select((ratio - 1) / (ratio + 1), ratio)
    taylor = tuple((-1) ** (n + 1) / (2 * n + 3) for n in range(32))
    series = economised(taylor, 0, 0.25, 5 if x.dtype is DType.f32 else 12)
    small = (t * (t * t)).fma(polynomial(t * t, series), t)
    eighths = diagonal.select(1, x.builder.constant(0, x.dtype))
    for mirrored, about in ((steep, 2), (x.bitcast(FORMATS[x.dtype].integer) < 0, 4)):
        eighths, small = mirrored.select(about - eighths, eighths), mirrored.select(-small, small)
    unit, unit_error = _in_two_parts(_pi() / 4, x.dtype)
    return with_sign_flipped(eighths.fma(unit, eighths.fma(unit_error, small)), y)
