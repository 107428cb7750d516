"""Keep a quantised network in integers from layer to layer, with little arithmetic between its products."""

import numpy as np

from tilewright.base.dtypes import DType
from tilewright.graph.matching import scalar_value
from tilewright.ir import primitives as p
from tilewright.ir.composites.quantised import dequantize, quantize
from tilewright.ir.tensor import Tensor, elementwise

LARGEST_BIAS = 1 << 22
"""In steps. A larger one is no whole number of them that an f32 could vouch for."""
MAX_OPS = 16


def requantised(tensor: Tensor) -> Tensor | None:
    if tensor.primitive == p.Elementwise("add"):
        return _with_whole_bias(*tensor.operands) or _with_whole_bias(*tensor.operands[::-1])
    if not isinstance(tensor.primitive, p.Quantize):
        return None
    steps, zero = tensor.operands
    if steps.primitive != p.Elementwise("div") or scalar_value(zero) is None:
        return None
    x, scale = steps.operands
    if not 2.0**-100 < (scalar_value(scale) or 0) < 2.0**100 or scale.shape or zero.shape:
        return None
    if codes := _moved_codes(x, scale, zero, MAX_OPS):
        return codes
    scaled = _in_steps(x, scale, MAX_OPS) if _rounds_anyway(x) else None
    return scaled and quantize(scaled, zero)


def _with_whole_bias(sums: Tensor, bias: Tensor) -> Tensor | None:
    """A quantiser writes a bias in the steps of its product's sums, so it can be added to those."""
    if not isinstance(sums.primitive, p.Dequantize) or sums.operands[0].dtype is not DType.i32:
        return None
    if len(sums.operands) == 1 or not bias.is_constant or bias.type.count not in (1, sums.shape[-1]):
        return None
    codes, zero, scale = sums.operands
    if scale.known is None or bias.known is None or scalar_value(zero) != 0 or codes.is_constant:
        return None
    with np.errstate(all="ignore"):
        steps = np.rint(bias.known.astype(np.float64) / scale.known)
        is_whole = np.isclose(steps * scale.known, bias.known, 2.0**-22, 0) & (abs(steps) <= LARGEST_BIAS)
    if not is_whole.all() or p.common_shape([sums.shape, bias.shape]) != sums.shape:
        return None
    whole = sums.builder.constant(steps.astype(np.int32))
    if codes.primitive == p.Elementwise("sub") and codes.operands[1].is_constant:
        return dequantize(codes.operands[0] - (codes.operands[1] - whole), scale)
    return dequantize(codes + whole, scale)


def _moved_codes(x: Tensor, scale: Tensor, zero: Tensor, ops: int) -> Tensor | None:
    """The codes of `x`, if it only moves and compares numbers that had these very codes."""
    primitive, operands = x.primitive, x.operands
    if x.is_constant:
        return quantize(x / scale, zero)
    if isinstance(primitive, p.Dequantize) and len(operands) == 3:
        same = [scalar_value(each) for each in operands[1:]] == [scalar_value(zero), scalar_value(scale)]
        return (
            operands[0] if same and (operands[0].dtype, operands[0].shape) == (zero.dtype, x.shape) else None
        )
    compares = isinstance(primitive, p.Reduce | p.Elementwise) and primitive.kind in ("max", "min")
    if not (primitive and ops and (compares or isinstance(primitive, p.View | p.Gather))):
        return None
    count = 1 if isinstance(primitive, p.Gather) else len(operands)
    parts = [part for each in operands[:count] if (part := _moved_codes(each, scale, zero, ops - 1))]
    return x.builder.apply(primitive, *parts, *operands[count:]) if len(parts) == count else None


def _rounds_anyway(x: Tensor) -> bool:
    """Whether it is a sum. Alone, a code's number may lie exactly between two others, as the model means."""
    while isinstance(x.primitive, p.View) or x.primitive in (p.Elementwise("max"), p.Elementwise("min")):
        x = x.operands[0]
    is_of_sums = isinstance(x.primitive, p.Dequantize) and x.operands[0].dtype is DType.i32
    return is_of_sums or x.primitive == p.Elementwise("add")


def _in_steps(x: Tensor, scale: Tensor, ops: int) -> Tensor | None:
    """`x / scale`, if constants can take the division."""
    primitive, operands = x.primitive, x.operands
    if x.is_constant:
        return x / scale
    if isinstance(primitive, p.Dequantize) and len(operands) == 3 and operands[2].is_constant:
        return operands[0].apply(primitive, operands[1], elementwise("div", operands[2], scale))
    is_linear = isinstance(primitive, p.Elementwise) and primitive.kind in ("add", "sub", "max", "min")
    if not (primitive and ops and x.value.has_one_use() and (is_linear or isinstance(primitive, p.View))):
        return None
    parts = [part for each in operands if (part := _in_steps(each, scale, ops - 1))]
    return x.builder.apply(primitive, *parts) if len(parts) == len(operands) else None
