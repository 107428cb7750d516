"""Ops that only move elements."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from tilewright.base.symbolic import Dim, at_most, ceil_div, maximum, minimum
from tilewright.frontend.torch.axes import axes_of, axis_of
from tilewright.frontend.torch.registry import Node, aten_op, decomposed
from tilewright.frontend.torch.tensors import Number
from tilewright.ir import primitives as p
from tilewright.ir.composites import concat
from tilewright.ir.composites.axes import picked, reversed_along, tiled, without
from tilewright.ir.composites.resampling import resized
from tilewright.ir.tensor import Tensor


@aten_op("alias", "clone", "detach", "detach_copy", "lift_fresh", "lift_fresh_copy", linear=[0])
def identity(x: Tensor) -> Tensor:
    return x


aten_op("prims.copy_strided", linear=[0])(lambda x, strides: x)


@aten_op("view", "_unsafe_view", "view_copy", "_reshape_copy", linear=[0])
@aten_op("squeeze", "squeeze.dim", "squeeze.dims", linear=[0])
def view(x: Tensor, how: Any = None, *, node: Node) -> Tensor:
    return x.reshape(node.shape)


@aten_op("unsqueeze", linear=[0])
def unsqueeze(x: Tensor, dim: int) -> Tensor:
    axis = dim % (x.rank + 1)
    return x.reshape((*x.shape[:axis], 1, *x.shape[axis:]))


@aten_op("expand", linear=[0])
def expand(x: Tensor, shape: Sequence[Dim], *, implicit: bool, node: Node) -> Tensor:
    return x.broadcast_to(node.shape)


@aten_op("permute", "permute_copy", linear=[0])
def permute(x: Tensor, dims: Sequence[int]) -> Tensor:
    return x.transpose([dim % x.rank for dim in dims])


@aten_op("t", "transpose.int", linear=[0])
def transpose(x: Tensor, first: int = 0, second: int = -1) -> Tensor:
    swap = {axis_of(first, x): axis_of(second, x), axis_of(second, x): axis_of(first, x)}
    return x.transpose([swap.get(axis, axis) for axis in range(x.rank)])


def from_start(index: Dim, size: Dim) -> Dim:
    """An index that counts from the end if it is negative."""
    if at_most(0, index) or at_most(index, -1):
        return index if at_most(0, index) else index + size
    return index + size * minimum(maximum(-index, 0), 1)


def slice_range(x: Tensor, axis: int, start: Dim | None, end: Dim | None, step: int) -> tuple[Dim, Dim]:
    """The first position of Python's slice, and how many it has."""
    size = x.shape[axis]

    def clamped(index: Dim) -> Dim:
        return size if at_most(2**62, index) else minimum(maximum(from_start(index, size), 0), size)

    first, last = 0 if start is None else clamped(start), size if end is None else clamped(end)
    return first, ceil_div(maximum(last - first, 0), step)


def _checked_position(x: Tensor, axis: int, index: Dim, count: Dim = 1) -> Dim:
    position = from_start(index, x.shape[axis])
    x.builder.require_at_most(0, position, "an index must be in range")
    x.builder.require_at_most(position + count, x.shape[axis], "an index must be in range")
    return position


def _on_axis(x: Tensor, axis: int, value: Any, others: Any) -> tuple[Any, ...]:
    return tuple(value if each == axis else others for each in range(x.rank))


@aten_op("slice.Tensor", "slice_copy.Tensor", linear=[0])
def slice_(x: Tensor, dim: int, start: Dim | None, end: Dim | None, step: int, *, node: Node) -> Tensor:
    axis = axis_of(dim, x)
    first, count = slice_range(x, axis, start, end, step)
    if not node.sizes.is_new(traced := node.result.shape[axis]):
        count = x.builder.unify(count, node.sizes.size(traced), "a slice must be as long as PyTorch traced")
    return x.slice(axis, first, count, step)


@aten_op("select.int", "select_copy.int", linear=[0])
def select(x: Tensor, dim: int, index: Dim) -> Tensor:
    axis = axis_of(dim, x)
    return picked(x, axis, _checked_position(x, axis, index))


@aten_op("narrow_copy", linear=[0])
def narrow(x: Tensor, dim: int, start: Dim, length: Dim) -> Tensor:
    axis = axis_of(dim, x)
    return x.slice(axis, _checked_position(x, axis, start, length), length)


def _replaced(x: Tensor, piece: Tensor, axis: int, first: Dim, count: Dim, step: int = 1) -> Tensor:
    """Backward graphs put slices in a tensor of one value. That is padding, which its reader takes in."""
    piece = piece.cast(x.dtype).broadcast_to(resized(x, axis, count))
    if count in (0, x.shape[axis]):
        return x if count == 0 else piece
    if step == 1 and isinstance(x.primitive, p.Broadcast) and x.operands[0].type.count == 1:
        before, after = (_on_axis(x, axis, amount, 0) for amount in (first, x.shape[axis] - first - count))
        return piece.pad(before, after, x.operands[0].reshape(()))
    return x.apply(p.Insert(_on_axis(x, axis, first, 0), _on_axis(x, axis, step, 1)), piece)


@aten_op("slice_scatter", linear=[0, 1])
def slice_scatter(
    x: Tensor, piece: Tensor, dim: int, start: Dim | None, end: Dim | None, step: int
) -> Tensor:
    axis = axis_of(dim, x)
    return _replaced(x, piece, axis, *slice_range(x, axis, start, end, step), step)


@aten_op("select_scatter", linear=[0, 1])
def select_scatter(x: Tensor, piece: Tensor, dim: int, index: Dim) -> Tensor:
    axis = axis_of(dim, x)
    piece = piece.broadcast_to(without(x.shape, [axis])).reshape(resized(x, axis, 1))
    return _replaced(x, piece, axis, _checked_position(x, axis, index), 1)


@aten_op("split_with_sizes", linear=[0])
def split(x: Tensor, sizes: Sequence[Dim], dim: int) -> list[Tensor]:
    axis = axis_of(dim, x)
    x.builder.require_sizes(sizes)
    x.builder.unify(sum(sizes), x.shape[axis], "the parts of a split must make up the whole")
    return [x.slice(axis, start, size) for start, size in zip(accumulate([0, *sizes]), sizes, strict=False)]


decomposed("unbind_copy.int")


@aten_op("constant_pad_nd", linear=[0, 2])
def pad(x: Tensor, amounts: Sequence[Dim], value: Number, *, node: Node) -> Tensor:
    """The amounts are pairs, for the last axis first."""
    unpadded = [0] * (x.rank - len(amounts) // 2)
    before, after = ([*unpadded, *reversed(amounts[side::2])] for side in (0, 1))
    x.builder.require_sizes([sum(sizes) for sizes in zip(before, x.shape, after, strict=True)])
    return x.pad(before, after, node.tensor(value))


@aten_op("repeat", linear=[0])
def repeat(x: Tensor, repeats: Sequence[Dim]) -> Tensor:
    return tiled(x.with_rank(len(repeats)), repeats)


@aten_op("flip", linear=[0])
def flip(x: Tensor, dims: Sequence[int]) -> Tensor:
    return reversed_along(x, axes_of(dims, x) if dims else ())


@aten_op("roll", linear=[0])
def roll(x: Tensor, shifts: Sequence[Dim], dims: Sequence[int]) -> Tensor:
    if not dims or not x.rank:
        return roll(x.reshape((x.type.count,)), shifts[:1], [0]).reshape(x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        size = x.shape[axis := axis_of(dim, x)]
        moved = shift % maximum(size, 1)
        x = concat([x.slice(axis, size - moved, moved), x.slice(axis, 0, size - moved)], axis)
    return x


@aten_op("unfold", "unfold_copy", linear=[0])
def unfold(x: Tensor, dim: int, size: int, step: int, *, node: Node) -> Tensor:
    p.check(isinstance(size, int) and isinstance(step, int), "the window must be known when compiling")
    if not size or not x.rank:
        return x.reshape((1,)) if size else node.filled(0)
    axis = axis_of(dim, x)
    x.builder.require_at_most(size, x.shape[axis], "the window must fit in the axis")
    return x.apply(p.Window(axis, (size,), (step,), (1,))).move_axis(axis + 1, -1)


@aten_op("cat", linear=[0])
def cat(parts: Sequence[Tensor], dim: int, *, node: Node) -> Tensor:
    """An empty vector may stand among tensors of any rank."""
    kept = [part.cast(node.dtype) for part in parts if part.shape != (0,)]
    return concat(kept, axis_of(dim, kept[0])) if kept else node.filled(0)
