"""Rows of a table, alone or in bags."""

from typing import Any

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim
from tilewright.frontend.torch.registry import Node, aten_op
from tilewright.ir.composites import take, where, widened
from tilewright.ir.places import checked_indices, flat, slices_at
from tilewright.ir.tensor import Tensor, elementwise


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
        ones = node.tensor(1, DType.i64)
        counts = node.tensor(0, DType.i64).broadcast_to((count,))
        counts = slices_at(counts, indices, 0).write("add", counts, ones)
        rows /= _column(take(counts, indices, 0).cast(rows.dtype))
    return _added_rows(count, where(elementwise("equal", indices, padding), -1, indices), rows)


def _column(x: Tensor) -> Tensor:
    return x.reshape((*x.shape, 1))


def _added_rows(count: Dim, positions: Tensor, rows: Tensor) -> Tensor:
    """A row at the position -1 is dropped."""
    zeros = rows.builder.scalar(0, rows.dtype).broadcast_to((count, *rows.shape[1:]))
    return slices_at(zeros, positions, 0).write("add", zeros, rows)
