"""Ops that only move elements."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from tilewright.base.symbolic import Dim, at_most, ceil_div, maximum, minimum
from tilewright.frontend.torch.axes import axis_of
from tilewright.frontend.torch.registry import Node, aten_op
from tilewright.ir.composites import concat
from tilewright.ir.tensor import Tensor


@aten_op("alias", "clone", "detach", "lift_fresh", "lift_fresh_copy", linear=[0])
def identity(x: Tensor) -> Tensor:
    return x


@aten_op("view", "_unsafe_view", "view_copy", linear=[0])
def view(x: Tensor, shape: Sequence[Dim], *, node: Node) -> Tensor:
    return x.reshape(node.shape)


@aten_op("unsqueeze", linear=[0])
def unsqueeze(x: Tensor, dim: int) -> Tensor:
    axis = dim % (x.rank + 1)
    return x.reshape((*x.shape[:axis], 1, *x.shape[axis:]))


@aten_op("squeeze", "squeeze.dim", "squeeze.dims", linear=[0])
def squeeze(x: Tensor, dims: Any = None, *, node: Node) -> Tensor:
    return x.reshape(node.shape)


@aten_op("expand", linear=[0])
def expand(x: Tensor, shape: Sequence[Dim], *, implicit: bool, node: Node) -> Tensor:
    return x.broadcast_to(node.shape)


@aten_op("permute", linear=[0])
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
    position = from_start(index, x.shape[axis])
    x.builder.require_at_most(0, position, "an index must be in range")
    x.builder.require_at_most(position + 1, x.shape[axis], "an index must be in range")
    return x.slice(axis, position, 1).reshape(x.shape[:axis] + x.shape[axis + 1 :])


@aten_op("split_with_sizes", linear=[0])
def split(x: Tensor, sizes: Sequence[Dim], dim: int) -> list[Tensor]:
    axis = axis_of(dim, x)
    x.builder.require_sizes(sizes)
    x.builder.unify(sum(sizes), x.shape[axis], "the parts of a split must make up the whole")
    return [x.slice(axis, start, size) for start, size in zip(accumulate([0, *sizes]), sizes, strict=False)]


@aten_op("cat", linear=[0])
def cat(parts: Sequence[Tensor], dim: int, *, node: Node) -> Tensor:
    """An empty vector may stand among tensors of any rank."""
    kept = [part.cast(node.dtype) for part in parts if part.shape != (0,)]
    return concat(kept, axis_of(dim, kept[0])) if kept else node.filled(0)
