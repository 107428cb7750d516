"""Cholesky's and the LU factors, and substitution: a row or a column in each turn."""

import math

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, minimum
from tilewright.ir.composites import where
from tilewright.ir.composites.complex_numbers import Complex
from tilewright.ir.composites.linear_algebra.elements import (
    Matrix,
    conjugate,
    divided,
    like,
    real,
    repeat,
    rough_size,
    select,
    total,
)
from tilewright.ir.composites.linear_algebra.matrices import (
    column,
    column_numbers,
    diagonal,
    first_row_where,
    flipped,
    row,
    row_numbers,
    rows_at,
)
from tilewright.ir.composites.mathematics import equal
from tilewright.ir.tensor import Tensor, elementwise


def cholesky(a: Matrix) -> Matrix:
    """The lower factor, from the lower triangle. It is NaN from the first pivot that is not positive."""
    rows, columns = row_numbers(a), column_numbers(a)

    def step(index: Tensor, factor: Matrix) -> list[Matrix]:
        rest = column(a, index) - total(factor * conjugate(row(factor, index)), -1)
        new = divided(rest, elementwise("sqrt", real(row(rest, index))))
        new = select(rows > index, new, new.real) if isinstance(new, Complex) else new
        return [select(equal(columns, index) & (rows >= index), new, factor)]

    return repeat(a.shape[-1], step, [like(a, a.builder.scalar(0, a.dtype).broadcast_to(a.shape))])[0]


def solve_triangular(a: Matrix, b: Matrix, lower: bool, unit_diagonal: bool = False) -> Matrix:
    """Each row, once solved, is taken out of those still to solve. The batch of `a` stretches to `b`'s."""
    count, rows = b.shape[-2], row_numbers(b)

    def step(turn: Tensor, x: Matrix) -> list[Matrix]:
        index = turn if lower else elementwise("sub", count - 1, turn)
        factors = column(a, index)
        solved = row(x, index) if unit_diagonal else row(x, index) / row(factors, index)
        x = select(rows > index if lower else rows < index, x - factors * solved, x)
        return [select(equal(rows, index), solved, x)]

    return repeat(count, step, [b])[0]


def _swapped(x: Matrix, first: Tensor, second: Tensor) -> Matrix:
    rows = row_numbers(x)
    return rows_at(x, where(equal(rows, first), second, where(equal(rows, second), first, rows)))


def lu(a: Matrix) -> tuple[Matrix, Tensor]:
    """Both factors in one matrix, and a column that has the row which each step swapped with its own.

    As in LAPACK, the pivot is the first of the largest, and a column of zeros is passed over.
    """
    count, rows, columns = minimum(*a.shape[-2:]), row_numbers(a), column_numbers(a)

    def step(index: Tensor, x: Matrix, swaps: Tensor) -> list[Tensor | Complex]:
        sizes = rough_size(column(x, index))
        sizes = where(rows < index, -1, where(equal(sizes, sizes), sizes, math.inf))
        chosen = first_row_where(equal(sizes, sizes.reduce("max", [-2])))
        x = _swapped(x, index, chosen)
        top = row(x, index)
        pivot = column(top, index)
        factors = column(x, index) / select(~equal(rough_size(pivot), 0), pivot, 1)
        below = select(columns > index, x - factors * top, factors)
        x = select((rows > index) & (columns >= index), below, x)
        return [x, where(equal(row_numbers(swaps), index), chosen, swaps)]

    swaps = a.builder.scalar(0, DType.i64).broadcast_to((*a.shape[:-2], count, 1))
    factors, swaps = repeat(count, step, [a, swaps])
    return factors, swaps


def signed_pivots(factors: Tensor, swaps: Tensor) -> Tensor:
    """A column whose product is the determinant."""
    return where(equal(swaps, row_numbers(swaps)), diagonal(factors), -diagonal(factors))


def permutation(swaps: Tensor, count: Dim, inverse: bool = False) -> Tensor:
    """A column that has the row of the matrix which each row of the product of its factors is."""
    steps = swaps.shape[-2]

    def step(turn: Tensor, order: Tensor) -> list[Tensor]:
        index = elementwise("sub", steps - 1, turn) if inverse else turn
        return [_swapped(order, index, row(swaps, index))]

    start = swaps.builder.iota(count).reshape((count, 1)).broadcast_to((*swaps.shape[:-2], count, 1))
    return repeat(steps, step, [start])[0]


def lu_solve(factors: Tensor, swaps: Tensor, b: Tensor, transposed: bool = False) -> Tensor:
    """With the results of `lu`, for its matrix or the transpose of that."""
    order = permutation(swaps, b.shape[-2], inverse=transposed)
    if transposed:
        half = solve_triangular(flipped(factors), b, lower=True)
        return rows_at(solve_triangular(flipped(factors), half, lower=False, unit_diagonal=True), order)
    half = solve_triangular(factors, rows_at(b, order), lower=True, unit_diagonal=True)
    return solve_triangular(factors, half, lower=False)
