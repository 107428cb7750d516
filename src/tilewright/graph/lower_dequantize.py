"""Take products on the codes of quantised operands, and scale their sums. Expand what else is dequantised."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import at_most, product
from tilewright.graph.rewriting import long_axes, rewrite, scalar_value
from tilewright.ir import primitives as p
from tilewright.ir.composites import without_zero_points
from tilewright.ir.formats import Format
from tilewright.ir.tensor import Tensor

MAX_DEPTH = 2**31 // 255**2
"""A deeper sum might not fit an i32."""


@dataclass(frozen=True)
class LowerDequantize(ModulePass):
    name = "graph-lower-dequantize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        """Filters alone are expanded, since f32 ones may take Winograd's form."""
        rewrite(op, lambda tensor: on_codes(tensor, filters_alone=False))
        rewrite(op, _expanded)


class _Linear(NamedTuple):
    """Whole codes. The scale and the zero broadcast to them."""

    codes: Tensor
    scale: Tensor
    zero: Tensor


def _linear(tensor: Tensor) -> _Linear | None:
    if not isinstance(dequantize := tensor.primitive, p.Dequantize):
        return None
    form, (codes, *rest) = dequantize.format, tensor.operands
    if form.bits or form.group or form.book or not form.scale:
        return None
    return _Linear(
        codes, rest[-1].cast(DType.f32), rest[0] if form.zero else codes.builder.scalar(0, codes.dtype)
    )


def _expanded(tensor: Tensor) -> Tensor | None:
    if not (found := _linear(tensor)):
        return None
    steps = found.codes.cast(DType.f32)
    return (steps if scalar_value(found.zero) == 0 else steps - found.zero.cast(DType.f32)) * found.scale


def _through_views(tensor: Tensor) -> _Linear | None:
    """The views move to the 8-bit codes. A scale for each index of an axis must stay that."""
    view, operands = tensor.primitive, tensor.operands
    if not isinstance(view, p.View) or isinstance(view, p.Concat):
        found = _linear(tensor)
        return found if found and found.codes.dtype.size == 1 and found.codes.shape == tensor.shape else None
    if not (inner := _through_views(operands[0])):
        return None
    codes, scale, zero = inner
    if scale.type.count == zero.type.count == 1:
        scale, zero = scale.reshape(()), zero.reshape(())
        if isinstance(view, p.Pad):
            return _Linear(codes.apply(view, zero), scale, zero) if scalar_value(operands[1]) == 0 else None
        return _Linear(codes.apply(view), scale, zero)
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


def on_codes(result: Tensor, filters_alone: bool = True) -> Tensor | None:
    if not isinstance(contract := result.primitive, p.Contract) or result.dtype is not DType.f32:
        return None
    left, right = result.operands
    if not (weights := _through_views(right)) or _varies_along(
        weights, range(right.rank - 2, right.rank - 1)
    ):
        return None
    is_constant = isinstance(weights.codes.primitive, p.Constant | p.Literal)

    def by_column(x: Tensor) -> Tensor:
        return x.reshape((*x.shape[:-2], *(1,) * (result.rank - x.rank + 1), x.shape[-1])) if x.shape else x

    data = (
        _through_views(left)
        if (is_constant or right.rank == 2) and at_most(right.shape[-2], MAX_DEPTH)
        else None
    )
    if data and not _varies_along(data, range(left.rank)):
        raw = data.codes.apply(replace(contract, dtype=DType.i32), weights.codes)
        rows = data.codes.cast(DType.i32).reduce("add", range(-contract.depth_axes, 0))
        rows = rows.reshape((*left.shape[: -contract.depth_axes], 1))
        columns = by_column(weights.codes.cast(DType.i32).reduce("add", [-2]))
        zeros = data.zero.reshape(()), by_column(weights.zero)
        sums = without_zero_points(raw, right.shape[-2], zeros, rows, columns)
        return sums.cast(DType.f32) * (data.scale.reshape(()) * by_column(weights.scale))
    if not is_constant or scalar_value(weights.zero) != 0 or (contract.depth_axes > 1 and not filters_alone):
        return None
    numbers = weights.codes.apply(p.Dequantize(Format(weights.codes.dtype)))
    return left.apply(contract, numbers) * by_column(weights.scale)
