"""The QR factors, by reflections `1 - tau v v'`, stored and signed as LAPACK does."""

from tilewright.base.symbolic import minimum
from tilewright.ir.composites import sort_key, where
from tilewright.ir.control import repeat
from tilewright.ir.linear_algebra.matrices import column, column_numbers, magnitude, row, row_numbers
from tilewright.ir.mathematics import equal
from tilewright.ir.tensor import Tensor, elementwise


def _reflected(x: Tensor, below: Tensor, tau: Tensor, index: Tensor) -> Tensor:
    """`v` is 1 at the index, and `below` after it."""
    rows = row_numbers(x)
    v = where(rows > index, below, 1)
    along = where(rows >= index, v * x, 0).reduce("add", [-2])
    return where((rows >= index) & ~equal(tau, 0), x - v * (tau * along), x)


def reflections(a: Tensor) -> tuple[Tensor, Tensor]:
    """R with each `v` below its diagonal, and a column of each `tau`."""
    count, rows, columns = minimum(*a.shape[-2:]), row_numbers(a), column_numbers(a)

    def step(index: Tensor, x: Tensor, taus: Tensor) -> list[Tensor]:
        current = column(x, index)
        head, rest = row(current, index), where(rows >= index, current, 0)
        unit = magnitude(rest, [-2])
        length = unit * elementwise("sqrt", (rest / unit * (rest / unit)).reduce("add", [-2]))
        is_done = equal(where(rows > index, elementwise("abs", current), 0).reduce("max", [-2]), 0)
        image = where(is_done, head, where(sort_key(head) < 0, length, -length))
        tau = where(is_done, 0, (image - head) / image)
        below = current / where(is_done, 1, head - image)
        stored = where(rows > index, below, where(rows < index, current, image))
        x = where(columns > index, _reflected(x, below, tau, index), where(columns < index, x, stored))
        return [x, where(equal(row_numbers(taus), index), tau, taus)]

    taus = a.builder.scalar(0, a.dtype).broadcast_to((*a.shape[:-2], count, 1))
    factors, taus = repeat(count, step, [a, taus])
    return factors, taus


def times_q(factors: Tensor, taus: Tensor, b: Tensor, transposed: bool = False) -> Tensor:
    """Q, or its transpose, times `b`, from the results of `reflections`."""
    count = taus.shape[-2]

    def step(turn: Tensor, x: Tensor) -> list[Tensor]:
        index = turn if transposed else elementwise("sub", count - 1, turn)
        return [_reflected(x, column(factors, index), row(taus, index), index)]

    return repeat(count, step, [b])[0]
