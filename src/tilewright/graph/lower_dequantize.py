"""Take products on the codes of quantised operands, and scale their sums."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import at_most, product
from tilewright.graph.matching import long_axes, scalar_value
from tilewright.graph.requantising import requantised
from tilewright.graph.rewriting import rewrite
from tilewright.ir import primitives as p
from tilewright.ir.composites import is_zero
from tilewright.ir.composites.quantised import (
    Table,
    as_signed,
    dequantize,
    dequantize_groups,
    derived,
    over_depth,
    with_other_sign,
    without_zero_points,
)
from tilewright.ir.tensor import Tensor

MAX_DEPTH = 2**31 // 255**2
"""A deeper sum might not fit an i32."""
LEAST_ELEMENTS = 1 << 14
"""A smaller constant is not worth dequantising in each run."""


@dataclass(frozen=True)
class LowerDequantize(ModulePass):
    name = "graph-lower-dequantize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        rewrite(op, on_codes)
        rewrite(op, _folded)
        rewrite(op, requantised)


class _Linear(NamedTuple):
    """The zero and the scale broadcast to the codes."""

    codes: Tensor
    zero: Tensor
    scale: Tensor


def _folded(tensor: Tensor) -> Tensor | None:
    """Filters that no product took are those of depthwise and narrow convolutions."""
    if not isinstance(tensor.primitive, p.Dequantize) or len(operands := tensor.operands) == 1:
        return None
    if not all(each.is_constant for each in operands):
        return None
    if tensor.rank == 2 and at_most(LEAST_ELEMENTS, tensor.type.count):
        return None
    codes, zero, scale = operands
    return (codes.cast(DType.f32) - zero.cast(DType.f32)) * scale


def _through_views(tensor: Tensor) -> _Linear | None:
    """The views move to the 8-bit codes. A scale for each index of an axis must stay that."""
    view, operands = tensor.primitive, tensor.operands
    if isinstance(view, p.Dequantize):
        suits = len(operands) == 3 and operands[0].dtype.size == 1 and operands[0].shape == tensor.shape
        return _Linear(*operands) if suits else None
    if (
        not isinstance(view, p.View)
        or isinstance(view, p.Concat)
        or not (inner := _through_views(operands[0]))
    ):
        return None
    codes, zero, scale = inner
    if scale.type.count == zero.type.count == 1:
        scale, zero = scale.reshape(()), zero.reshape(())
        if isinstance(view, p.Pad):
            return _Linear(codes.apply(view, zero), zero, scale) if scalar_value(operands[1]) == 0 else None
        return _Linear(codes.apply(view), zero, scale)
    if isinstance(view, p.Transpose):
        return _Linear(*(each.apply(view) if each.shape else each for each in inner))
    columns = codes.shape[-1]
    first = next(
        (axis for axis in reversed(range(tensor.rank)) if product(tensor.shape[axis:]) == columns), None
    )
    if not isinstance(view, p.Reshape) or first is None or _varies_along(inner, range(codes.rank - 1)):
        return None
    shape = (1,) * first + tensor.shape[first:]
    return _Linear(
        codes.apply(view), *(each.reshape(() if each.type.count == 1 else shape) for each in inner[1:])
    )


def _varies_along(linear: _Linear, axes: range) -> bool:
    return any(axis in axes for each in linear[1:] for axis in long_axes(each))


def _is_whole(linear: _Linear | None) -> bool:
    return linear is not None and linear.codes.dtype in (DType.i8, DType.u8)


def _is_float(linear: _Linear) -> bool:
    return linear.codes.dtype.is_float and is_zero(linear.zero)


def on_codes(result: Tensor) -> Tensor | None:
    if not isinstance(contract := result.primitive, p.Contract) or result.dtype is not DType.f32:
        return None
    left, right = result.operands
    weights = _through_views(right)
    if not weights or _varies_along(weights, range(right.rank - 2, right.rank - 1)):
        return None
    (codes, zero), is_constant = as_signed(weights.codes, weights.zero), weights.codes.is_constant

    def by_column(x: Tensor) -> Tensor:
        return x.reshape((*x.shape[:-2], *(1,) * (result.rank - x.rank + 1), x.shape[-1])) if x.shape else x

    data = _through_views(left) if is_constant or right.rank == 2 else None
    if data and _varies_along(data, range(left.rank)):
        data = None
    if data and _is_float(data) and _is_float(weights):
        raw = data.codes.apply(p.Dequantize()).apply(contract, codes.apply(p.Dequantize()))
        return raw * (data.scale.reshape(()) * by_column(weights.scale))
    is_short = at_most(right.shape[-2], MAX_DEPTH)
    if data and is_short and _is_whole(data) and _is_whole(weights):
        raw = data.codes.apply(replace(contract, dtype=DType.i32), codes)
        rows = over_depth("add", data.codes, contract.depth_axes, lambda x: x.cast(DType.i32))
        rows = rows.reshape((*left.shape[: -contract.depth_axes], 1))
        columns = by_column(codes.cast(DType.i32).reduce("add", [-2]))
        sums = without_zero_points(
            raw, right.shape[-2], (data.zero.reshape(()), by_column(zero)), rows, columns
        )
        return dequantize(sums, data.scale.reshape(()) * by_column(weights.scale))
    if not is_constant:
        return None
    if is_zero(zero):
        return left.apply(contract, codes.apply(p.Dequantize())) * by_column(weights.scale)
    is_matrix = right.rank == 2 and at_most(LEAST_ELEMENTS, right.type.count) and contract.depth_axes == 1
    if not (is_matrix and _is_whole(weights) and zero.is_constant and weights.scale.is_constant):
        return None
    depth, count = p.static(right.shape)

    def table(x: Tensor) -> Table:
        return derived(x.dtype, (count, 1), lambda each: np.resize(each, (count, 1)), x), depth

    unsigned = with_other_sign(codes).transpose((1, 0))
    numbers = dequantize_groups(unsigned, 8, [table(weights.scale)], table(with_other_sign(zero)))
    return left.apply(contract, numbers.operands[0])
