"""Factoring and solving, a row or a column in each turn of a loop."""

from tilewright.frontend.stablehlo.bodies import repeat
from tilewright.frontend.stablehlo.registry import fitted, hlo_op
from tilewright.ir.composites import positions_along, take, where, widened
from tilewright.ir.tensor import Tensor, elementwise


def _flipped(x: Tensor, wanted: bool = True) -> Tensor:
    return x.move_axis(-1, -2) if wanted else x


def _row(x: Tensor, index: Tensor) -> Tensor:
    return take(x, index.reshape((1,)), x.rank - 2)


def _column(x: Tensor, index: Tensor) -> Tensor:
    return take(x, index.reshape((1,)), x.rank - 1)


@hlo_op("cholesky")
def cholesky(x: Tensor, *, lower: bool = False) -> Tensor:
    """The other triangle is not read, and is zero in the result."""
    a = _flipped(widened(fitted(x, (*x.shape[:-1], x.shape[-2]))), not lower)
    rows, columns = positions_along(a, a.rank - 2), positions_along(a, a.rank - 1)

    def step(index: Tensor, factor: Tensor) -> list[Tensor]:
        rest = _column(a, index) - (factor * _row(factor, index)).reduce("add", [-1])
        column = rest / elementwise("sqrt", _row(rest, index))
        return [where(elementwise("equal", columns, index) & (rows >= index), column, factor)]

    (factor,) = repeat(a.shape[-1], step, [a.builder.scalar(0, a.dtype).broadcast_to(a.shape)])
    return _flipped(factor, not lower).cast(x.dtype)


@hlo_op("triangular_solve")
def triangular_solve(
    a: Tensor, b: Tensor, *, left_side: bool, lower: bool, unit_diagonal: bool, transpose_a: str
) -> Tensor:
    """By substitution: each row, once solved, is taken out of those still to solve."""
    flip = (transpose_a != "NO_TRANSPOSE") == left_side
    matrix, sides, forward = _flipped(widened(a), flip), _flipped(widened(b), not left_side), lower != flip
    count = sides.shape[-2]
    matrix, rows = fitted(matrix, (*sides.shape[:-1], count)), positions_along(sides, sides.rank - 2)

    def step(turn: Tensor, x: Tensor) -> list[Tensor]:
        index = turn if forward else x.builder.scalar(count - 1, turn.dtype) - turn
        column = _column(matrix, index)
        solved = _row(x, index) if unit_diagonal else _row(x, index) / _row(column, index)
        x = where(rows > index if forward else rows < index, x - column * solved, x)
        return [where(elementwise("equal", rows, index), solved, x)]

    return _flipped(repeat(count, step, [sides])[0], not left_side).cast(b.dtype)
