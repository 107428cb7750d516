"""The QR factors, by reflections `1 - tau v v'`, stored and signed as LAPACK does."""

from tilewright.base.symbolic import minimum
from tilewright.ir.composites import sort_key, where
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
    squared_size,
    total,
)
from tilewright.ir.composites.linear_algebra.matrices import (
    column,
    column_numbers,
    magnitude,
    row,
    row_numbers,
)
from tilewright.ir.composites.mathematics import equal
from tilewright.ir.tensor import Tensor, elementwise


def _reflected(x: Matrix, below: Matrix, tau: Matrix, index: Tensor) -> Matrix:
    """`v` is 1 at the index, and `below` after it."""
    rows = row_numbers(x)
    v = select(rows > index, below, 1)
    along = total(select(rows >= index, conjugate(v) * x, 0), -2)
    return select((rows >= index) & ~equal(rough_size(tau), 0), x - v * (tau * along), x)


def reflections(a: Matrix) -> tuple[Matrix, Matrix]:
    """R with each `v` below its diagonal, and a column of each `tau`."""
    count, rows, columns = minimum(*a.shape[-2:]), row_numbers(a), column_numbers(a)

    def step(index: Tensor, x: Matrix, taus: Matrix) -> list[Matrix]:
        current = column(x, index)
        head, rest = row(current, index), select(rows >= index, current, 0)
        unit = magnitude(rest, [-2])
        length = unit * elementwise("sqrt", squared_size(divided(rest, unit)).reduce("add", [-2]))
        is_done = equal(where(rows > index, rough_size(current), 0).reduce("max", [-2]), 0)
        is_done = is_done & equal(head.imag, 0) if isinstance(head, Complex) else is_done
        image = like(x, where(is_done, real(head), where(sort_key(real(head)) < 0, length, -length)))
        tau = select(~is_done, divided(image - head, real(image)), 0)
        below = current / select(~is_done, head - image, 1)
        stored = select(rows > index, below, select(rows < index, current, image))
        reflected = _reflected(x, below, conjugate(tau), index)
        x = select(columns > index, reflected, select(columns < index, x, stored))
        return [x, select(equal(row_numbers(taus), index), tau, taus)]

    taus = like(a, a.builder.scalar(0, a.dtype).broadcast_to((*a.shape[:-2], count, 1)))
    factors, taus = repeat(count, step, [a, taus])
    return factors, taus


def times_q(factors: Matrix, taus: Matrix, b: Matrix, transposed: bool = False) -> Matrix:
    """Q, or its adjoint, times `b`, from the results of `reflections`."""
    count = taus.shape[-2]

    def step(turn: Tensor, x: Matrix) -> list[Matrix]:
        index = turn if transposed else elementwise("sub", count - 1, turn)
        return [
            _reflected(x, column(factors, index), row(conjugate(taus) if transposed else taus, index), index)
        ]

    return repeat(count, step, [b])[0]
