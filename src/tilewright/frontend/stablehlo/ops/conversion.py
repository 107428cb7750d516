"""Ops that change the element type, or round to a narrower one."""

import ml_dtypes

from tilewright.base.dtypes import DType
from tilewright.frontend.stablehlo.registry import Node, hlo_op
from tilewright.ir.composites import where
from tilewright.ir.composites.bits import reinterpret
from tilewright.ir.tensor import Tensor, elementwise


@hlo_op("convert", elementwise=True)
def convert(x: Tensor, *, node: Node) -> Tensor:
    return x.cast(node.dtype)


@hlo_op("bitcast_convert", elementwise=True)
def bitcast_convert(x: Tensor, *, node: Node) -> Tensor:
    return reinterpret(x, node.dtype)


@hlo_op("reduce_precision", elementwise=True)
def reduce_precision(x: Tensor, *, exponent_bits: int, mantissa_bits: int) -> Tensor:
    """Rounds to nearest even. What is too large becomes infinite, and what would be subnormal zero."""
    own = ml_dtypes.finfo(x.dtype.numpy)  # type: ignore[no-untyped-call]
    mantissa, exponent = int(own.nmant), int(own.nexp)
    bits = reinterpret(x, DType[f"i{x.dtype.bits}"])
    if (dropped := mantissa - mantissa_bits) > 0:
        last_kept = elementwise("shift_right", bits, dropped) & 1
        bits = (bits + last_kept + (2 ** (dropped - 1) - 1)) & -(2**dropped)
    if exponent_bits < exponent:
        mask = (2**exponent - 1) << mantissa
        bias, reach = 2 ** (exponent - 1) - 1, 2 ** (exponent_bits - 1) - 1
        field, zero = bits & mask, bits & bits.dtype.lowest
        bits = where(field > (bias + reach) << mantissa, zero | mask, bits)
        bits = where(field <= (bias - reach) << mantissa, zero, bits)
    return where(elementwise("not_equal", x, x), x, reinterpret(bits, x.dtype))
