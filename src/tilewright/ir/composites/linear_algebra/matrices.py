"""Parts of matrices. A row or a column keeps its axis, with a size of 1."""

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, minimum
from tilewright.ir.composites import positions_along, take, where
from tilewright.ir.composites.complex_numbers import Complex
from tilewright.ir.composites.linear_algebra.elements import (
    Matrix,
    conjugate,
    each,
    like,
    real,
    rough_size,
    select,
)
from tilewright.ir.composites.mathematics import equal
from tilewright.ir.primitives import Gather
from tilewright.ir.tensor import Tensor


def flipped(x: Matrix, wanted: bool = True) -> Matrix:
    return each(x, lambda part: part.move_axis(-1, -2)) if wanted else x


def adjoint(x: Matrix, wanted: bool = True) -> Matrix:
    return conjugate(flipped(x)) if wanted else x


def row(x: Matrix, index: Tensor) -> Matrix:
    return each(x, lambda part: take(part, index.reshape((1,)), x.rank - 2))


def column(x: Matrix, index: Tensor) -> Matrix:
    return each(x, lambda part: take(part, index.reshape((1,)), x.rank - 1))


def row_numbers(x: Tensor | Complex) -> Tensor:
    return positions_along(real(x), x.rank - 2)


def column_numbers(x: Tensor | Complex) -> Tensor:
    return positions_along(real(x), x.rank - 1)


def rows_at(x: Matrix, indices: Tensor) -> Matrix:
    """The indices are a column, for each matrix or for all."""
    shape = (*x.shape[:-2], indices.shape[-2], x.shape[-1])
    gather = Gather((*range(x.rank - 2), -1, x.rank - 1), shape)
    return each(x, lambda part: part.apply(gather, indices.stretchable_to(shape)))


def elements_at(x: Matrix, rows: Tensor, columns: Tensor) -> Matrix:
    """A column, from two columns of indices."""
    shape = (*x.shape[:-2], rows.shape[-2], 1)
    gather = Gather((*range(x.rank - 2), -1, -1), shape)
    return each(x, lambda part: part.apply(gather, rows.stretchable_to(shape), columns.stretchable_to(shape)))


def diagonal(x: Matrix) -> Matrix:
    """As a column."""
    count = minimum(*x.shape[-2:])
    numbers = x.builder.iota(count).reshape((count, 1))
    return elements_at(x, numbers, numbers)


def identity(x: Matrix, rows: Dim, columns: Dim) -> Matrix:
    """With the type and the batch of `x`."""
    ones = equal(x.builder.iota(rows).reshape((rows, 1)), x.builder.iota(columns)).cast(x.dtype)
    return like(x, ones.broadcast_to((*x.shape[:-2], rows, columns)))


def lower_triangle(x: Matrix) -> Matrix:
    return select(row_numbers(x) >= column_numbers(x), x, 0)


def upper_triangle(x: Tensor) -> Tensor:
    return where(row_numbers(x) <= column_numbers(x), x, 0)


def symmetric(x: Matrix) -> Matrix:
    """From its lower triangle. A complex one is Hermitian."""
    mirrored = select(row_numbers(x) >= column_numbers(x), x, adjoint(x))
    return (
        select(~equal(row_numbers(x), column_numbers(x)), mirrored, x.real)
        if isinstance(x, Complex)
        else mirrored
    )


def first_row_where(mask: Tensor) -> Tensor:
    """Of a column. If there is none, the largest i64."""
    return where(mask, row_numbers(mask), DType.i64.highest).reduce("min", [-2])


def magnitude(x: Tensor | Complex, axes: list[int]) -> Tensor:
    """The largest size, or 1 if that is 0: what to divide by so that squares stay in range."""
    largest = rough_size(x).reduce("max", axes)
    return where(largest <= 0, 1, largest)
