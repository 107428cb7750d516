"""Sort, pick by rank, and search.

Equal elements keep their order. So they do in eager mode, but for `topk`, `kthvalue` and `mode`, where
PyTorch leaves open which of them it points to.
"""

import math
from functools import partial
from typing import Any

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, at_most, ceil_div
from tilewright.frontend.torch.axes import axis_of, with_axis
from tilewright.frontend.torch.registry import Node, aten_op, common_type
from tilewright.frontend.torch.tensors import Number
from tilewright.ir import primitives as p
from tilewright.ir.composites import positions_along, take, take_along, where
from tilewright.ir.composites.ordering import bisect, extreme_position, order_key, sorted_positions
from tilewright.ir.composites.places import checked_indices, flat
from tilewright.ir.tensor import Tensor, elementwise

FEW = 32
"""Among no more elements, comparing with each is simpler than sorting them."""


def _picked(x: Tensor, positions: Tensor, axis: int) -> list[Tensor]:
    return [take_along(x, positions, axis), positions]


@aten_op("sort", "sort.stable")
def sort(x: Tensor, dim: int, descending: bool, stable: Any = None) -> list[Tensor]:
    x, axis = with_axis(x), axis_of(dim, x)
    return _picked(x, sorted_positions(x, axis, descending), axis)


@aten_op("topk")
def top_k(x: Tensor, k: Dim, dim: int, largest: bool, sorted: bool) -> list[Tensor]:
    x, axis = with_axis(x), axis_of(dim, x)
    x.builder.require_sizes([k])
    x.builder.require_at_most(k, x.shape[axis], "k must not pass the size of the axis")
    return _picked(x, sorted_positions(x, axis, largest, k), axis)


@aten_op("kthvalue")
def kth_value(x: Tensor, k: Dim, dim: int, keepdim: bool) -> list[Tensor]:
    x.builder.require_at_most(1, k, "k must reach one")
    return [each.slice(axis_of(dim, x), k - 1, 1) for each in top_k(x, k, dim, largest=False, sorted=True)]


def _middle(x: Tensor, axis: int, skips_nan: bool) -> Tensor:
    """The lower of two middle elements."""
    size = x.shape[axis]
    order = sorted_positions(x, axis, count=ceil_div(size, 2))
    missing = elementwise("not_equal", x, x).cast(DType.i64)
    count = missing.reduce("add", [axis])
    middle = take_along(order, (-where(count < size, count, 0) + (size - 1)) / 2, axis)
    if skips_nan or not x.dtype.is_float:
        return middle
    first = where(missing > 0, positions_along(x, axis), size).reduce("min", [axis])
    return where(count > 0, first, middle)


def median_along(skips_nan: bool, x: Tensor, dim: int, keepdim: bool) -> list[Tensor]:
    x, axis = with_axis(x), axis_of(dim, x)
    x.builder.require_at_most(1, x.shape[axis], "the size of the axis to search must reach one")
    return _picked(x, _middle(x, axis, skips_nan), axis)


def median(skips_nan: bool, x: Tensor, *, node: Node) -> Tensor:
    """Of no elements it is NaN, or what C makes of that."""
    nothing = node.tensor(math.nan if x.dtype.is_float else x.dtype.lowest if x.dtype.size >= 4 else 0)
    if x.type.count == 0:
        return nothing
    value = take(flat(x), _middle(flat(x), 0, skips_nan), 0)
    return where(node.tensor(x.type.count, DType.i64) > 0, value, nothing)


for _name in ("median", "nanmedian"):
    aten_op(_name)(partial(median, _name == "nanmedian"))
    aten_op(f"{_name}.dim")(partial(median_along, _name == "nanmedian"))


@aten_op("mode")
def mode(x: Tensor, dim: int, keepdim: bool) -> list[Tensor]:
    """The least of the most frequent values, and its last position."""
    x, axis = with_axis(x), axis_of(dim, x)
    values, order = sort(x, axis, descending=False)
    places = positions_along(x, axis)
    is_first = elementwise("not_equal", values, take(values, flat(places) - 1, axis))
    lengths = places - where(is_first, places, 0).apply(p.Scan("max", axis))
    return _picked(x, take_along(order, extreme_position("max", lengths, axis), axis), axis)


def insertion_points(rows: Tensor, values: Tensor, right: bool) -> Tensor:
    """In one sorted vector, or in a row for each row of the values. NaN goes last."""

    def is_before(positions: Tensor) -> Tensor:
        found = take(rows, positions, 0) if rows.rank == 1 else take_along(rows, positions, rows.rank - 1)
        return ~(found > values if right else found >= values)

    for theirs, ours in zip(rows.shape[:-1], values.shape, strict=False):
        rows.builder.unify(theirs, ours, "there must be a sorted row for each row of values")
    return bisect(values, rows.shape[-1], is_before)


@aten_op("searchsorted.Tensor", "searchsorted.Scalar")
def search_sorted(
    rows: Tensor,
    values: Number,
    *,
    out_int32: bool,
    right: bool,
    side: str | None = None,
    sorter: Tensor | None = None,
    node: Node,
) -> Tensor:
    if sorter is not None:
        rows = take_along(rows, checked_indices(sorter, rows.shape[-1], from_end=False), rows.rank - 1)
    dtype = common_type(node)
    return insertion_points(rows.cast(dtype), node.tensor(values, dtype), right or side == "right")


@aten_op("bucketize.Tensor", "bucketize.Scalar")
def bucketize(values: Number, boundaries: Tensor, *, out_int32: bool, right: bool, node: Node) -> Tensor:
    return search_sorted(boundaries, values, out_int32=out_int32, right=right, node=node)


@aten_op("isin.Tensor_Tensor", "isin.Tensor_Scalar", "isin.Scalar_Tensor")
def is_in(elements: Number, choices: Number, *, assume_unique: bool, invert: bool, node: Node) -> Tensor:
    dtype = common_type(node)
    x, among = node.tensor(elements, dtype), flat(node.tensor(choices, dtype))
    if at_most(among.shape[0], FEW):
        found = elementwise("equal", x.reshape((*x.shape, 1)), among).reduce("max", [-1]).reshape(x.shape)
    else:
        among = take(among, sorted_positions(among, 0), 0)
        places = insertion_points(order_key(among), order_key(x), right=False)
        found = elementwise("equal", take(among, places, 0), x) & (places < among.shape[0])
    return ~found if invert else found
