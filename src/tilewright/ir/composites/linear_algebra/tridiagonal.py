"""Elimination with pivoting in a tridiagonal matrix. Unlike the dense methods, a turn works on two rows."""

from tilewright.base.symbolic import Dim, maximum
from tilewright.ir.composites import concat, where
from tilewright.ir.composites.linear_algebra.matrices import row, row_numbers
from tilewright.ir.composites.mathematics import absolute
from tilewright.ir.control import repeat
from tilewright.ir.primitives import Scatter
from tilewright.ir.tensor import Tensor, elementwise


def _with_row(x: Tensor, index: Tensor, new: Tensor) -> Tensor:
    return x.apply(Scatter("replace", (*range(x.rank - 2), -1, x.rank - 1), unique=True), new, index)


def solve(below: Tensor, middle: Tensor, above: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The solution and the pivots. The diagonals are columns, with each element in its own row.

    A row is kept as three coefficients, from its first that is not zero, and then its right-hand sides.
    """
    builder, axis, (count, sides) = b.builder, b.rank - 1, b.shape[-2:]
    builder.require_at_most(1, count, "a tridiagonal matrix needs a row")
    rows = concat([below, middle, where(row_numbers(above) < count - 1, above, 0), b], axis)

    def entry(x: Tensor, place: int) -> Tensor:
        return x.slice(axis, place, 1)

    def zeros(width: Dim) -> Tensor:
        return builder.scalar(0, b.dtype).broadcast_to((*b.shape[:-2], 1, width))

    def shifted(x: Tensor) -> Tensor:
        return concat([x.slice(axis, 1, 2), zeros(1), x.slice(axis, 3, sides)], axis)

    def eliminate(index: Tensor, left: Tensor, done: Tensor) -> list[Tensor]:
        following = row(rows, index + 1)
        swaps = absolute(entry(following, 0)) > absolute(entry(left, 0))
        pivot, other = where(swaps, following, left), where(swaps, left, following)
        return [shifted(other - entry(other, 0) / entry(pivot, 0) * pivot), _with_row(done, index, pivot)]

    left, upper = repeat(maximum(count - 1, 0), eliminate, [shifted(rows.slice(axis - 1, 0, 1)), rows])
    upper = where(row_numbers(upper) < count - 1, upper, left)

    def substitute(turn: Tensor, near: Tensor, far: Tensor, x: Tensor) -> list[Tensor]:
        index = elementwise("sub", count - 1, turn)
        own = row(upper, index)
        solved = (own.slice(axis, 3, sides) - entry(own, 1) * near - entry(own, 2) * far) / entry(own, 0)
        return [solved, near, _with_row(x, index, solved)]

    return repeat(count, substitute, [zeros(sides), zeros(sides), b])[2], entry(upper, 0)
