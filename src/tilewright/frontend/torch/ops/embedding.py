"""Rows of a table, alone or in bags."""

import math
from typing import Any

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim
from tilewright.frontend.torch.ops.reduction import known_order, norm
from tilewright.frontend.torch.registry import Node, aten_op
from tilewright.frontend.torch.tensors import Number
from tilewright.ir.composites import take, where, widened
from tilewright.ir.composites.ordering import bounds_passed
from tilewright.ir.composites.places import Places, checked_indices, flat, slices_at
from tilewright.ir.composites.resampling import along
from tilewright.ir.control import require
from tilewright.ir.primitives import Reduce, check
from tilewright.ir.tensor import Tensor, elementwise

MEAN, MAX = 1, 2


@aten_op("embedding", linear=[0])
def embedding(table: Tensor, indices: Tensor, *_: Any) -> Tensor:
    """The other arguments are for the gradient."""
    return take(table, checked_indices(indices, table.shape[0], from_end=False), 0)


@aten_op("embedding_dense_backward", linear=[0])
def embedding_backward(
    gradient: Tensor, indices: Tensor, count: Dim, padding: Dim, by_frequency: bool, *, node: Node
) -> Tensor:
    indices = flat(indices).cast(DType.i64)
    rows = widened(gradient).reshape((*indices.shape, gradient.shape[-1]))
    if by_frequency:
        counts = _combined_rows("add", count, indices, node.tensor(1, DType.i64).broadcast_to(indices.shape))
        rows /= along(take(counts, indices, 0).cast(rows.dtype), 1)
    return _combined_rows("add", count, _unless_padding(indices, indices, padding), rows)


def _combined_rows(kind: str, count: Dim, positions: Tensor, rows: Tensor) -> Tensor:
    """A row at the position -1 is dropped."""
    start = rows.builder.scalar(Reduce(kind, ()).identity(rows.dtype), rows.dtype)
    start = start.broadcast_to((count, *rows.shape[1:]))
    return slices_at(start, positions, 0).write(kind, start, rows)


@aten_op("embedding_renorm")
def renormalize(table: Tensor, indices: Tensor, limit: Number, order: Number, *, node: Node) -> Tensor:
    places = slices_at(table, checked_indices(flat(indices), table.shape[0]), 0)
    rows = widened(places.read(table))
    lengths, most = (
        widened(norm(rows, known_order(order), [1]).cast(table.dtype)),
        node.tensor(limit, rows.dtype),
    )
    rows = where(lengths > most, rows * (most / (lengths + 1e-7)), rows)
    return places.write("replace", table, rows.cast(table.dtype))


def _bags(indices: Tensor, offsets: Tensor, padding: int) -> Tensor:
    """The bag of each index, or -1 for padding."""
    return _unless_padding(bounds_passed(offsets, indices.shape[0]) - 1, indices, padding)


def _unless_padding(positions: Tensor, indices: Tensor, padding: Dim) -> Tensor:
    return where(elementwise("equal", indices.cast(DType.i64), padding), -1, positions.cast(DType.i64))


def _check_offsets(offsets: Tensor, length: Dim, must_end: bool) -> None:
    """With `must_end`, the last is the length."""
    places, end = offsets.builder.iota(offsets.shape[0]), offsets.builder.scalar(length, DType.i64)
    least = where(places < offsets.shape[0] - 1, 0, end) if must_end else 0
    fit = (
        (take(offsets, places - 1, 0) <= offsets)
        & (offsets >= least)
        & (offsets <= where(places > 0, end, 0))
    )
    require(fit.reduce("min", [0]), "the offsets must rise from 0 to at most the number of indices")


def _largest_rows(count: Dim, bags: Tensor, rows: Tensor) -> list[Tensor]:
    """And where they came from. As in eager mode, a NaN counts only in the first row of a bag."""
    places = rows.builder.iota(bags.shape[0])
    is_first = elementwise("equal", take(_combined_rows("min", count, bags, places), bags, 0), places)
    rows = where(elementwise("equal", rows, rows) | along(is_first, 1), rows, -math.inf)
    largest = _combined_rows("max", count, bags, rows)
    found = elementwise("equal", rows, take(largest, bags, 0)) | elementwise("not_equal", rows, rows)
    return [largest, _combined_rows("min", count, bags, where(found, along(places, 1), DType.i64.highest))]


@aten_op("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    weights: Tensor | None,
    has_last_offset: bool,
    padding: int,
    *,
    node: Node,
) -> list[Tensor]:
    """With what the gradient needs: each index's bag, each bag's size, and where its largest came from."""
    check(indices.rank == 1, "the indices must be a vector")
    count, offsets = node.shape[0], offsets.cast(DType.i64)
    _, bags_shape, (sizes_length,), others_shape = map(node.sizes.shape, node.fx.meta["val"])
    # Only its fastest way, which has no use for the bags, lets eager mode drop indices after the last offset.
    _check_offsets(offsets, indices.shape[0], has_last_offset and bags_shape != (0,))
    bags, rows = _bags(indices, offsets, padding), widened(embedding(table, indices))
    sizes = _combined_rows("add", count, bags, node.tensor(1, DType.i64).broadcast_to(bags.shape))
    winners = node.tensor(0, DType.i64).broadcast_to(others_shape)
    if mode == MAX:
        result, places = _largest_rows(count, bags, rows)
        result, winners = (where(along(sizes, 1) > 0, each, 0) for each in (result, take(indices, places, 0)))
    else:
        result = _combined_rows(
            "add", count, bags, rows if weights is None else rows * along(widened(weights), 1)
        )
    if mode == MEAN:
        result /= along(elementwise("max", sizes, 1).cast(result.dtype), 1)
    numbers = _bags(indices, offsets, -1).slice(0, 0, bags_shape[0])
    return [result, numbers, sizes.pad([0], [sizes_length - count]), winners]


@aten_op("_embedding_bag_backward")
def bag_backward(gradient: Tensor, indices: Tensor, offsets: Tensor, _: Tensor, *others: Any) -> Tensor:
    *shared, sparse, weights, padding = others
    check(not sparse, "sparse gradients are not supported")
    arguments = (*shared, weights, padding)
    return dense_bag_backward(gradient, indices, _bags(indices, offsets, -1), *arguments)


@aten_op("_embedding_bag_dense_backward")
def dense_bag_backward(
    gradient: Tensor,
    indices: Tensor,
    bags: Tensor,
    sizes: Tensor,
    winners: Tensor,
    count: Dim,
    by_frequency: bool,
    mode: int,
    weights: Tensor | None,
    padding: int,
) -> Tensor:
    check(not by_frequency, "scale_grad_by_freq is not supported for bags")
    gradient, bags = widened(gradient), bags.cast(DType.i64)
    if mode == MAX:
        zeros = gradient.builder.scalar(0, gradient.dtype).broadcast_to((count, gradient.shape[1]))
        winners = where(along(sizes.slice(0, 0, gradient.shape[0]), 1) > 0, winners.cast(DType.i64), -1)
        return Places((-1, 1), winners.shape, [winners]).write("add", zeros, gradient)
    rows = take(gradient, bags, 0)
    if mode == MEAN:
        rows /= along(take(sizes, bags, 0).cast(rows.dtype), 1)
    if weights is not None:
        rows *= along(widened(weights), 1)
    positions = where(bags < gradient.shape[0], _unless_padding(indices, indices, padding), -1)
    return _combined_rows("add", count, positions, rows)


@aten_op("_embedding_bag_per_sample_weights_backward")
def bag_weights_backward(
    gradient: Tensor, table: Tensor, indices: Tensor, offsets: Tensor, _: Tensor, mode: int, padding: int
) -> Tensor:
    bags = _bags(indices, offsets, padding)
    products = widened(take(gradient, bags, 0)) * widened(embedding(table, indices))
    return where((bags >= 0) & (bags < gradient.shape[0]), flat(products.reduce("add", [1])), 0)
