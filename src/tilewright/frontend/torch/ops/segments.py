"""Reduce runs of elements, which are given by their lengths or by where they start."""

import math

from tilewright.base.dtypes import DType
from tilewright.frontend.torch.ops.indexing import KINDS
from tilewright.frontend.torch.registry import Node, aten_op
from tilewright.frontend.torch.tensors import Number
from tilewright.ir import primitives as p
from tilewright.ir.composites import where, widened
from tilewright.ir.composites.ordering import bounds_passed
from tilewright.ir.composites.places import Places, flat
from tilewright.ir.control import require
from tilewright.ir.tensor import Tensor, elementwise


def _segments(x: Tensor, lengths: Tensor | None, offsets: Tensor | None, axis: int) -> tuple[Places, Tensor]:
    """The place of each element in the result, and the length of each segment."""
    if offsets is None:
        assert lengths is not None
        ends = lengths.cast(DType.i64).apply(p.Scan("add", axis))
        offsets = ends.pad([*[0] * axis, 1], [0] * ends.rank)
    offsets, count, size = offsets.cast(DType.i64), offsets.shape[axis] - 1, x.shape[axis]
    sizes = offsets.slice(axis, 1, count) - offsets.slice(axis, 0, count)
    fit = flat(sizes >= 0).reduce("min", [0]) & flat((offsets >= 0) & (offsets <= size)).reduce("min", [0])
    require(fit, "the segments must follow each other within the data")
    trailing = (1,) * (x.rank - axis - 1)
    numbers = bounds_passed(offsets, size) - 1
    numbers = numbers.reshape(numbers.shape + trailing).stretchable_to(x.shape)
    follows = tuple(-1 if other == axis else other for other in range(x.rank))
    return Places(follows, x.shape, [numbers]), sizes.reshape(sizes.shape + trailing)


@aten_op("segment_reduce")
def segment_reduce(
    x: Tensor,
    how: str,
    *,
    lengths: Tensor | None,
    indices: None,
    offsets: Tensor | None,
    axis: int,
    unsafe: bool,
    initial: Number | None,
    node: Node,
) -> Tensor:
    x, axis, kind = widened(x), axis % x.rank, KINDS.get(how, how)
    places, sizes = _segments(x, lengths, offsets, axis)
    if offsets is None and not unsafe:
        is_whole = elementwise("equal", sizes.reduce("add", [axis]), x.shape[axis])
        require(flat(is_whole).reduce("min", [0]), "the lengths must add up to the size of the axis")
    start = node.tensor(p.Reduce(kind, ()).identity(x.dtype) if initial is None else initial).cast(x.dtype)
    totals = places.write(kind, start.broadcast_to(node.shape), x)
    if how != "mean":
        return totals
    return where(sizes > 0, totals / sizes.cast(x.dtype), math.nan if initial is None else totals)


@aten_op("_segment_reduce_backward")
def segment_reduce_backward(
    gradient: Tensor,
    output: Tensor,
    x: Tensor,
    how: str,
    *,
    lengths: Tensor | None,
    offsets: Tensor | None,
    axis: int,
    initial: Number | None,
) -> Tensor:
    p.check(how in ("sum", "mean"), f"the gradient of '{how}' is not supported")
    places, sizes = _segments(x, lengths, offsets, axis := axis % x.rank)
    shares = widened(gradient) / sizes.cast(x.dtype.computed_as) if how == "mean" else gradient
    (numbers,) = places.coordinates
    return where((numbers >= 0) & (numbers < sizes.shape[axis]), places.read(shares), 0)
