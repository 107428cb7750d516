"""Changes of the element type."""

from tilewright.base.dtypes import DType
from tilewright.base.small_floats import SMALL_FLOATS
from tilewright.frontend.onnx.registry import onnx_op
from tilewright.frontend.onnx.tensors import dtype_of
from tilewright.ir.composites import clamp, where
from tilewright.ir.primitives import Bitcast, check
from tilewright.ir.tensor import Tensor, elementwise

ROUND_MODES = ("down", "nearest", "up")


@onnx_op("Cast", since=6)
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return converted(x, dtype_of(to), saturate, round_mode)


@onnx_op("CastLike", since=15)
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return converted(x, like.dtype, saturate, round_mode)


@onnx_op("BitCast", since=26)
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    """A boolean is a byte, and any byte but 0 is true."""
    dtype = dtype_of(to)
    source = x.cast(DType.u8) if x.dtype is DType.bool else x
    return source.apply(Bitcast(DType.u8 if dtype is DType.bool else dtype)).cast(dtype)


def converted(x: Tensor, dtype: DType, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """`saturate` concerns only the 8-bit floats, and `round_mode` only the one that is a power of two."""
    if not dtype.is_small or (x.dtype is dtype and dtype is not DType.f8e5m2):
        return x.cast(dtype)
    if dtype.is_integer and x.dtype.is_float:  # Out of range is undefined. The standard's own cases give 0.
        x = x.cast(DType.i32)
        x = where((x < dtype.lowest) | (x > dtype.highest), 0, x)
    if dtype.is_integer:
        return x.cast(dtype)
    wide = x if x.dtype is DType.f64 else x.cast(DType.f32)
    if dtype is DType.f8e8m0fnu:
        return _power_of_two(wide, saturate, round_mode)
    highest = SMALL_FLOATS[dtype.name].highest
    return (clamp(wide, -highest, highest) if saturate else wide).cast(dtype)


def _power_of_two(x: Tensor, saturate: int, round_mode: str) -> Tensor:
    """By its bits, since the least one is subnormal in f32. The sign is dropped."""
    check(round_mode in ROUND_MODES, f"round_mode must be up, down or nearest, not '{round_mode}'")
    integer, point, bias = (DType.i64, 52, 1023) if x.dtype is DType.f64 else (DType.i32, 23, 127)
    bits, infinity = x.apply(Bitcast(integer)) & int(integer.highest), 2 * bias + 1 << point
    size = elementwise("min", bits, infinity)
    if x.dtype is DType.f32:  # As if the exponent 0 had a leading one too.
        size = where(size < 1 << point, 2 * size - (1 << point), size)
    size -= bias - 127 << point
    carry = {"down": 0, "nearest": 1 << point - 1, "up": (1 << point) - 1}[round_mode]
    code = clamp(elementwise("shift_right", size + carry, point), 0, 254 if saturate else 255)
    is_nan = bits > infinity if saturate else (bits > infinity) | (size < 0)
    return where(is_nan, 255, code).cast(DType.u8).apply(Bitcast(DType.f8e8m0fnu))
