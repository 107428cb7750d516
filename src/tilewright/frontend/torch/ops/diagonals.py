"""Diagonals and triangles of matrices."""

from functools import partial
from typing import Any

from tilewright.base.symbolic import Dim, maximum, minimum
from tilewright.frontend.torch.registry import Node, aten_op
from tilewright.ir import primitives as p
from tilewright.ir.composites import clamp, concat, take
from tilewright.ir.composites.ordering import bounds_passed
from tilewright.ir.composites.places import Places
from tilewright.ir.tensor import GraphBuilder, Tensor


def _diagonal(x: Tensor, offset: Dim, first: int, second: int) -> Places:
    starts = {first % x.rank: maximum(-offset, 0), second % x.rank: maximum(offset, 0)}
    count = maximum(minimum(*(x.shape[axis] - start for axis, start in starts.items())), 0)
    kept = [axis for axis in range(x.rank) if axis not in starts]
    steps = x.builder.iota(count).with_rank(x.rank - 1)
    return Places(
        tuple(-1 if axis in starts else kept.index(axis) for axis in range(x.rank)),
        (*(x.shape[axis] for axis in kept), count),
        [steps + starts[axis] for axis in sorted(starts)],
    )


@aten_op("diagonal", "diagonal_copy", linear=[0])
def diagonal(x: Tensor, offset: Dim, first: int, second: int) -> Tensor:
    return _diagonal(x, offset, first, second).read(x)


@aten_op("diagonal_scatter", linear=[0, 1])
def diagonal_scatter(x: Tensor, source: Tensor, offset: Dim, first: int, second: int) -> Tensor:
    follows, shape, coordinates = _diagonal(x, offset, first, second)
    return x.apply(
        p.Scatter("replace", follows, unique=True), source.cast(x.dtype).broadcast_to(shape), *coordinates
    )


def triangle(
    builder: GraphBuilder, rows: Dim, columns: Dim, offset: Dim, upper: bool, count: Dim
) -> list[Tensor]:
    """The row and the column of each of its `count` elements."""
    edges = clamp(builder.iota(rows) + (offset if upper else offset + 1), 0, columns)
    ends = (-edges + columns if upper else edges).apply(p.Scan("add", 0))
    row = bounds_passed(ends, count)
    return [row, builder.iota(count) - take(ends, row, 0) + (columns if upper else take(edges, row, 0))]


def triangle_indices(upper: bool, rows: Dim, columns: Dim, offset: Dim, *, dtype: Any, node: Node) -> Tensor:
    indices = triangle(node.builder, rows, columns, offset, upper, node.shape[1])
    return concat([each.with_rank(2) for each in indices], 0)


aten_op("tril_indices")(partial(triangle_indices, False))
aten_op("triu_indices")(partial(triangle_indices, True))
