"""Ops that go along an axis in order, or pick by rank."""

from collections.abc import Sequence
from functools import partial

from tilewright.base.symbolic import minimum, product
from tilewright.frontend.onnx.checks import checked_axis, one_size
from tilewright.frontend.onnx.registry import Dims, Ints, onnx_op
from tilewright.ir import primitives as p
from tilewright.ir.composites import positions_along, take_along
from tilewright.ir.composites.axes import reversed_along
from tilewright.ir.composites.ordering import extreme_position, sorted_positions
from tilewright.ir.tensor import Tensor, elementwise


def running(kind: str, x: Tensor, axis: Ints, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    along = checked_axis(one_size(axis, "axis"), x.rank)
    size, turned = x.shape[along], [along] if reverse else []
    terms = reversed_along(x, turned)
    if exclusive:
        before = [minimum(size, 1) if other == along else 0 for other in range(x.rank)]
        shifted = terms.pad(before, [0] * x.rank, p.Reduce(kind, ()).identity(x.dtype))
        terms = shifted.slice(along, 0, size)
    return reversed_along(terms.apply(p.Scan(kind, along)), turned)


onnx_op("CumSum", since=11)(partial(running, "add"))
onnx_op("CumProd", since=26)(partial(running, "mul"))


@onnx_op("TopK", since=1)
def top_k_by_attribute(x: Tensor, *, k: int, axis: int = -1) -> Sequence[Tensor]:
    return top_k(x, (k,), axis=axis)


@onnx_op("TopK", since=10)
def top_k(x: Tensor, k: Dims, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> Sequence[Tensor]:
    """Sorted whatever `sorted` says. NaN is the largest value, and equal ones keep their order."""
    axis = checked_axis(axis, x.rank)
    count = one_size(k, "k")
    x.builder.require_sizes([count])
    x.builder.require_at_most(count, x.shape[axis], "k must not pass the size of the axis")
    positions = sorted_positions(x, axis, bool(largest), count)
    return take_along(x, positions, axis), positions


@onnx_op("Hardmax", since=1)
def hardmax_of_trailing_axes(x: Tensor, *, axis: int = 1) -> Tensor:
    axis = checked_axis(axis, x.rank)
    return hardmax(x.reshape((*x.shape[:axis], product(x.shape[axis:])))).reshape(x.shape)


@onnx_op("Hardmax", since=13)
def hardmax(x: Tensor, *, axis: int = -1) -> Tensor:
    axis = checked_axis(axis, x.rank)
    if x.shape[axis] == 0:
        return x
    first = extreme_position("max", x, axis)
    return elementwise("equal", positions_along(x, axis), first).cast(x.dtype)
