"""Parts of matrices. A row or a column keeps its axis, with a size of 1."""

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, minimum
from tilewright.ir.composites import positions_along, take, where
from tilewright.ir.mathematics import equal
from tilewright.ir.primitives import Gather
from tilewright.ir.tensor import Tensor, elementwise


def flipped(x: Tensor, wanted: bool = True) -> Tensor:
    return x.move_axis(-1, -2) if wanted else x


def row(x: Tensor, index: Tensor) -> Tensor:
    return take(x, index.reshape((1,)), x.rank - 2)


def column(x: Tensor, index: Tensor) -> Tensor:
    return take(x, index.reshape((1,)), x.rank - 1)


def row_numbers(x: Tensor) -> Tensor:
    return positions_along(x, x.rank - 2)


def column_numbers(x: Tensor) -> Tensor:
    return positions_along(x, x.rank - 1)


def rows_at(x: Tensor, indices: Tensor) -> Tensor:
    """The indices are a column, for each matrix or for all."""
    shape = (*x.shape[:-2], indices.shape[-2], x.shape[-1])
    return x.apply(Gather((*range(x.rank - 2), -1, x.rank - 1), shape), indices.stretchable_to(shape))


def elements_at(x: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """A column, from two columns of indices."""
    shape = (*x.shape[:-2], rows.shape[-2], 1)
    gather = Gather((*range(x.rank - 2), -1, -1), shape)
    return x.apply(gather, rows.stretchable_to(shape), columns.stretchable_to(shape))


def diagonal(x: Tensor) -> Tensor:
    """As a column."""
    count = minimum(*x.shape[-2:])
    numbers = x.builder.iota(count).reshape((count, 1))
    return elements_at(x, numbers, numbers)


def identity(x: Tensor, rows: Dim, columns: Dim) -> Tensor:
    """With the type and the batch of `x`."""
    ones = equal(x.builder.iota(rows).reshape((rows, 1)), x.builder.iota(columns)).cast(x.dtype)
    return ones.broadcast_to((*x.shape[:-2], rows, columns))


def lower_triangle(x: Tensor) -> Tensor:
    return where(row_numbers(x) >= column_numbers(x), x, 0)


def upper_triangle(x: Tensor) -> Tensor:
    return where(row_numbers(x) <= column_numbers(x), x, 0)


def symmetric(x: Tensor) -> Tensor:
    """From its lower triangle."""
    return where(row_numbers(x) >= column_numbers(x), x, flipped(x))


def first_row_where(mask: Tensor) -> Tensor:
    """Of a column. If there is none, the largest i64."""
    return where(mask, row_numbers(mask), DType.i64.highest).reduce("min", [-2])


def magnitude(x: Tensor, axes: list[int]) -> Tensor:
    """The largest size, or 1 if that is 0: what to divide by so that squares stay in range."""
    largest = elementwise("abs", x).reduce("max", axes)
    return where(largest <= 0, 1, largest)
