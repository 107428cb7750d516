"""Factoring and solving."""

from tilewright.frontend.stablehlo.registry import fitted, hlo_op
from tilewright.ir.composites import widened
from tilewright.ir.linear_algebra import elimination
from tilewright.ir.linear_algebra.matrices import flipped
from tilewright.ir.tensor import Tensor


@hlo_op("cholesky")
def cholesky(x: Tensor, *, lower: bool = False) -> Tensor:
    """The other triangle is not read, and is zero in the result."""
    a = flipped(widened(fitted(x, (*x.shape[:-1], x.shape[-2]))), not lower)
    return flipped(elimination.cholesky(a), not lower).cast(x.dtype)


@hlo_op("triangular_solve")
def triangular_solve(
    a: Tensor, b: Tensor, *, left_side: bool, lower: bool, unit_diagonal: bool, transpose_a: str
) -> Tensor:
    flip = (transpose_a != "NO_TRANSPOSE") == left_side
    sides = flipped(widened(b), not left_side)
    matrix = fitted(flipped(widened(a), flip), (*sides.shape[:-1], sides.shape[-2]))
    solution = elimination.solve_triangular(matrix, sides, lower != flip, unit_diagonal)
    return flipped(solution, not left_side).cast(b.dtype)
