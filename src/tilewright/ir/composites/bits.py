"""Operations on the bits of elements."""

from tilewright.base.dtypes import DType
from tilewright.ir import primitives as p
from tilewright.ir.composites import where
from tilewright.ir.composites.mathematics import absolute, equal, floor, is_finite, is_nan, power
from tilewright.ir.tensor import Tensor, elementwise


def reinterpret(x: Tensor, dtype: DType) -> Tensor:
    """The pieces of a wider element lie along a last axis, least significant first."""

    def same_size(y: Tensor, target: DType) -> Tensor:
        return (
            y.cast(target)
            if DType.bool in (y.dtype, target) or y.dtype is target
            else y.apply(p.Bitcast(target))
        )

    source_bits, target_bits = (1 if each is DType.bool else each.bits for each in (x.dtype, dtype))
    if source_bits == target_bits:
        return same_size(x, dtype)
    bits, unsigned = same_size(x, DType[f"u{x.dtype.bits}"]), DType[f"u{dtype.bits}"]
    narrow, wide = sorted((source_bits, target_bits))
    shifts = (x.builder.iota(wide // narrow) * narrow).cast(DType[f"u{wide}"])
    if source_bits == wide:
        pieces = elementwise("shift_right", bits.reshape((*x.shape, 1)), shifts) & (2**narrow - 1)
        return same_size(pieces.cast(unsigned), dtype)
    joined = elementwise("shift_left", bits.cast(unsigned), shifts).reduce("add", [-1])
    return same_size(joined.reshape(x.shape[:-1]), dtype)


def next_after(x: Tensor, target: Tensor) -> Tensor:
    """The neighbouring float in that direction."""
    signed = DType[f"i{x.dtype.bits}"]
    bits, grows = reinterpret(x, signed), equal(x < target, x > 0)
    least = (reinterpret(target, signed) & signed.lowest) | 1
    moved = reinterpret(where(equal(x, 0), least, where(grows, bits + 1, bits - 1)), x.dtype)
    return where(is_nan(x), x, where(equal(x, target) | is_nan(target), target, moved))


def split_exponent(x: Tensor) -> tuple[Tensor, Tensor]:
    """C's `frexp`."""
    wide = x.cast(DType.f64)
    is_tiny, is_ordinary = absolute(wide) < 2.0**-1000, is_finite(wide) & ~equal(wide, 0)
    bits = reinterpret(where(is_tiny, wide * 2.0**100, wide), DType.i64)
    exponent = (elementwise("shift_right", bits, 52) & 0x7FF) - 1022 - 100 * is_tiny.cast(DType.i64)
    fraction = reinterpret((bits & ~(0x7FF << 52)) | (1022 << 52), DType.f64)
    return where(is_ordinary, fraction.cast(x.dtype), x), where(is_ordinary, exponent, 0)


def add_to_exponent(x: Tensor, count: Tensor) -> Tensor:
    """C's `ldexp`. It takes three factors, as 2^count may be out of range where the result is not."""
    whole = elementwise("max", elementwise("min", count.cast(DType.f64), 2200), -2200)
    third = floor(whole / 3)
    factor = power(2, third)
    return (x.cast(DType.f64) * factor * factor * power(2, whole - 2 * third)).cast(x.dtype)
