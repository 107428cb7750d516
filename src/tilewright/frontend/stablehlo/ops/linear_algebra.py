"""Factoring and solving."""

import math
from collections.abc import Callable

from tilewright.frontend.stablehlo.registry import FunctionT, fitted, hlo_op
from tilewright.ir.composites import where, widened
from tilewright.ir.composites.linear_algebra import elimination
from tilewright.ir.composites.linear_algebra.elements import (
    Matrix,
    conjugate,
    each,
    real,
)
from tilewright.ir.composites.linear_algebra.matrices import diagonal, flipped, lower_triangle
from tilewright.ir.composites.mathematics import is_nan


def matrix_op(*names: str) -> Callable[[FunctionT], FunctionT]:
    """Declares an op for real and for complex values."""
    return lambda function: hlo_op(*names, on_complex=True)(hlo_op(*names)(function))


def square(x: Matrix) -> Matrix:
    return each(x, lambda part: fitted(part, (*x.shape[:-1], x.shape[-2])))


@matrix_op("cholesky")
def cholesky(x: Matrix, *, lower: bool = False) -> Matrix:
    """The other triangle is not read, and is zero in the result. As in XLA, a failure makes all of it NaN."""
    factor = elimination.cholesky(flipped(each(square(x), widened), not lower))
    failed = is_nan(diagonal(real(factor))).reduce("max", [-2])
    return flipped(lower_triangle(each(factor, lambda part: where(failed, math.nan, part))), not lower).cast(
        x.dtype
    )


@matrix_op("triangular_solve")
def triangular_solve(
    a: Matrix, b: Matrix, *, left_side: bool, lower: bool, unit_diagonal: bool, transpose_a: str
) -> Matrix:
    a = conjugate(a) if transpose_a == "ADJOINT" else a
    flip = (transpose_a != "NO_TRANSPOSE") == left_side
    sides: Matrix = flipped(each(b, widened), not left_side)
    matrix = each(flipped(a, flip), lambda part: fitted(widened(part), (*sides.shape[:-1], sides.shape[-2])))
    solution = elimination.solve_triangular(matrix, sides, lower != flip, unit_diagonal)
    return flipped(solution, not left_side).cast(b.dtype)
