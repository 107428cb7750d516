"""The correctly rounded operations that NumPy lacks.

They rest on rounding to odd: an inexact result takes whichever neighbour has an odd last bit. Rounding
that again, to at least two bits fewer, gives what one rounding of the exact value would.
"""

import math
from fractions import Fraction

import numpy as np

from tilewright.base.dtypes import Array

INT64_MIN = -(1 << 63)


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum, and what it lost."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def to_odd(nearest: Array, error: Array) -> Array:
    even = nearest.view(f"u{nearest.itemsize}") & 1 == 0
    towards = np.copysign(np.inf, error).astype(nearest.dtype)
    return np.where(
        even & (np.abs(error) > 0) & np.isfinite(nearest), np.nextafter(nearest, towards), nearest
    )


def fma_to_odd(a: Array, b: Array, c: Array) -> Array:
    """In f64, for operands of at most 24 bits, whose product is exact."""
    return to_odd(*two_sum(a.astype(np.float64) * b, c.astype(np.float64)))


def fma_f32(a: Array, b: Array, c: Array) -> Array:
    """Going through f64 errs only when that lands on a tie between two f32, which is cheap to rule out."""
    wide = np.multiply(a, b, dtype=np.float64) + c
    result: Array = wide.astype(np.float32)
    tie = smallest(wide.view(np.int64) << 35) == INT64_MIN
    # Subnormals have their ties elsewhere. Doubling drops the sign, and taking 1 moves zeros to the top.
    if tie or smallest((result.view(np.uint32) << 1) - 1) < 1 << 24:
        return fma_to_odd(a, b, c).astype(np.float32)
    return result


def smallest(values: Array) -> int:
    """A call of `argmin` costs less than one of `min`."""
    return int(values.item(values.argmin()))


def halves(x: Array) -> tuple[Array, Array]:
    """Veltkamp's split, into two parts of at most 26 bits."""
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def fma_f64(a: Array, b: Array, c: Array) -> Array:
    """Boldo and Melquiond's emulation, with rational arithmetic where it could overflow or underflow."""
    a, b, c = np.broadcast_arrays(a, b, c)
    product = a * b
    (a_high, a_low), (b_high, b_low) = halves(a), halves(b)
    lost = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    total, error = two_sum(c, product)
    result = total + to_odd(*two_sum(error, lost))
    ordinary = np.isfinite(a) & np.isfinite(b) & (a != 0) & (b != 0)
    result = np.where(ordinary, np.where(np.isfinite(c), result, c), product + c)
    extreme = ~np.isfinite(result) | (np.abs(product) < 2.0**-900)
    for lane in map(tuple, np.argwhere(ordinary & np.isfinite(c) & extreme)):
        exact = Fraction(a[lane]) * Fraction(b[lane]) + Fraction(c[lane])
        try:
            result[lane] = float(exact)
        except OverflowError:
            result[lane] = math.inf if exact > 0 else -math.inf
    return result


def from_bf16(bits: Array) -> Array:
    return (bits.astype(np.uint32) << 16).view(np.float32)


def to_bf16(x: Array, mode: str = "rn") -> Array:
    single = x.astype(np.float32)
    bits = (to_odd(single, x - single) if x.itemsize == 8 else single).view(np.uint32)
    if mode == "rn":
        bits = bits + (0x7FFF + (bits >> 16 & 1))
    return np.where(np.isnan(x), 0x7FFF, bits >> 16).astype(np.uint16)


def directed(nearest: Array, exact: Array, mode: str) -> Array:
    """Turns the nearest value into the one towards zero (rz), minus infinity (rm) or plus infinity (rp)."""
    if mode == "rz":
        wrong, towards = np.abs(nearest) > np.abs(exact), 0.0
    else:
        wrong, towards = (nearest > exact, -np.inf) if mode == "rm" else (nearest < exact, np.inf)
    return np.where(wrong, np.nextafter(nearest, nearest.dtype.type(towards)), nearest)


def flushed(x: Array) -> Array:
    """Subnormals become zeros of their sign."""
    return np.where(np.abs(x) < np.finfo(x.dtype).smallest_normal, np.copysign(np.zeros_like(x), x), x)


def saturated(x: Array) -> Array:
    """Clamped to [0, 1], and NaN to 0."""
    return np.where(x > 0, np.minimum(x, 1), 0)
