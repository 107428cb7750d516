"""Eigenvalues of symmetric matrices and singular values, with their vectors, by Jacobi's rotations.

In turn `t` of a sweep, each row `i` is rotated with row `t - i`, modulo their number, so every pair meets
once. The work is in f64, because a rank is read from values that are as small as f32's rounding.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import estimate, maximum, minimum
from tilewright.ir.composites import anywhere, argsort, matmul, sort_key, take_along, where
from tilewright.ir.composites.complex_functions import sign
from tilewright.ir.composites.complex_numbers import Complex
from tilewright.ir.composites.linear_algebra import householder
from tilewright.ir.composites.linear_algebra.elements import (
    Matrix,
    conjugate,
    divided,
    joined,
    parts,
    real,
    repeat,
    rough_size,
    select,
    squared_size,
    times,
    total,
)
from tilewright.ir.composites.linear_algebra.matrices import (
    adjoint,
    diagonal,
    elements_at,
    flipped,
    identity,
    magnitude,
    row_numbers,
    rows_at,
)
from tilewright.ir.composites.mathematics import equal
from tilewright.ir.control import while_loop
from tilewright.ir.tensor import Tensor, elementwise

EPSILON = 2.0**-52
MAX_SWEEPS = 60
"""Convergence is quadratic, and takes about ten. This only ends a loop that rounding keeps going."""


@dataclass(frozen=True)
class _Rotation:
    """Columns, with an element for each row."""

    partners: Tensor
    needed: Tensor
    sine: Tensor
    half_tangent: Tensor
    phase: Complex | None

    @staticmethod
    def of(
        partners: Tensor, own: Tensor, other: Tensor, mixed: Tensor | Complex, needed: Tensor
    ) -> "_Rotation":
        """The one that makes `[[own, mixed], [conjugate(mixed), other]]` diagonal."""
        phase = None
        if isinstance(mixed, Complex):
            phase, mixed = sign(mixed), abs(mixed)
        rows, ratio = row_numbers(own), (other - own) / (2 * mixed)
        needed &= ~equal(rows, partners)
        tangent = 1 / (elementwise("abs", ratio) + elementwise("sqrt", 1 + ratio * ratio))
        is_negative = where(equal(ratio, 0), rows > partners, ratio < 0)
        tangent = where(needed, where(is_negative, -tangent, tangent), 0)
        secant = elementwise("sqrt", 1 + tangent * tangent)
        return _Rotation(partners, needed, tangent / secant, tangent / (1 + secant), phase)

    def rows(self, x: Matrix) -> Matrix:
        """Written as a correction, since a cosine that rounds to 1 would make every row grow."""
        others = rows_at(x, self.partners)
        if self.phase is not None and isinstance(others, Complex):
            others *= self.phase
        return x - times(others + times(x, self.half_tangent), self.sine)


def _sweep(turn: Callable[..., tuple[_Rotation, Any]], a: Matrix, others: Sequence[Matrix]) -> list[Matrix]:
    """Until a whole sweep rotates nothing. `turn` takes the partners and `a`, and the others' rows follow."""
    builder, count = a.builder, a.shape[-2]
    initial: list[Any] = [a, *others]

    def step(number: Tensor, moved: Tensor, x: Any, *rest: Any) -> list[Any]:
        partners = number - row_numbers(x)
        rotation, x = turn(where(partners < 0, partners + count, partners), x)
        return [moved | anywhere(rotation.needed), x] + [rotation.rows(each) for each in rest]

    def sweep(done: Tensor, _: Tensor, *flat: Tensor) -> list[Tensor]:
        swept: list[Any] = repeat(count, step, [builder.scalar(False, DType.bool), *joined(initial, flat)])
        return [done + 1, *parts(swept)]

    start = [builder.scalar(0, DType.i64), builder.scalar(True, DType.bool), *parts(initial)]
    return joined(initial, while_loop(lambda done, moved, *_: moved & (done < MAX_SWEEPS), sweep, start)[2:])


def _scaled(a: Matrix) -> tuple[Matrix, Tensor]:
    """By a power of two, which is exact, to about 1. A matrix that is not finite becomes NaN."""
    a = a.cast(DType.f64)
    largest = magnitude(a, [-2, -1])
    unit = elementwise("pow", 2, elementwise("floor", elementwise("log", largest) / math.log(2) - 0.5))
    return divided(a, unit + 0 * unit), unit


def _ascending(values: Tensor) -> Tensor:
    """From a column to a vector."""
    values = values.reshape(values.shape[:-1])
    return take_along(values, argsort(sort_key(values), values.rank - 1), values.rank - 1)


def _order(values: Tensor) -> Tensor:
    """Of a column: a column of its rows, least first."""
    return argsort(sort_key(values), values.rank - 2)


def _diagonalized(a: Matrix, others: Sequence[Matrix] = ()) -> list[Matrix]:
    """Rotates `a` from both sides until it is diagonal, and the rows of the others along with it."""

    def turn(partners: Tensor, x: Matrix) -> tuple[_Rotation, Matrix]:
        rows, own = row_numbers(x), diagonal(real(x))
        mixed = elements_at(x, elementwise("max", rows, partners), elementwise("min", rows, partners))
        mixed = select(rows > partners, mixed, mixed.conjugate()) if isinstance(mixed, Complex) else mixed
        needed = rough_size(mixed) > EPSILON / 4
        rotation = _Rotation.of(partners, own, rows_at(own, partners), mixed, needed)
        is_cleared = rotation.needed & equal(partners, flipped(rows))
        return rotation, select(~is_cleared, rotation.rows(adjoint(rotation.rows(x))), 0)

    return _sweep(turn, a, others)


def eigenvalues(a: Tensor) -> Tensor:
    """Of a symmetric matrix, least first."""
    scaled, unit = _scaled(a)
    return _ascending(diagonal(_diagonalized(scaled)[0]) * unit).cast(a.dtype)


def eigenpairs(a: Matrix) -> tuple[Tensor, Matrix]:
    """The eigenvalues, and a matrix with a vector for each as a column."""
    scaled, unit = _scaled(a)
    rotated, vectors = _diagonalized(scaled, [identity(scaled, *a.shape[-2:])])
    values = diagonal(real(rotated)) * unit
    return _ascending(values).cast(a.dtype), adjoint(rows_at(vectors, _order(values))).cast(a.dtype)


def _squares(x: Tensor | Complex) -> Tensor:
    return squared_size(x).reduce("add", [-1])


def _orthogonalized(a: Matrix, others: Sequence[Matrix] = ()) -> list[Matrix]:
    """Rotates the rows of `a` until they are orthogonal, and those of the others along with them."""
    tolerance = EPSILON * elementwise("sqrt", a.builder.scalar(maximum(a.shape[-1], 4), a.dtype))

    def turn(partners: Tensor, x: Matrix) -> tuple[_Rotation, Matrix]:
        own, mixed = _squares(x), total(x * conjugate(rows_at(x, partners)), -1)
        other = rows_at(own, partners)
        needed = rough_size(mixed) > tolerance * elementwise("sqrt", own * other)
        rotation = _Rotation.of(
            partners, own, other, mixed, needed & (elementwise("min", own, other) > EPSILON**4)
        )
        return rotation, rotation.rows(x)

    return _sweep(turn, a, others)


def _is_tall(a: Tensor | Complex) -> bool:
    """Only a guess, for symbolic sizes: either way is right, but rows should be few and long."""
    return estimate(a.shape[-2]) > estimate(a.shape[-1])


def singular_values(a: Matrix) -> Tensor:
    """Largest first."""
    scaled, unit = _scaled(flipped(a, _is_tall(a)))
    values = -_ascending(-elementwise("sqrt", _squares(_orthogonalized(scaled)[0])) * unit)
    return values.slice(values.rank - 1, 0, minimum(*a.shape[-2:])).cast(a.dtype)


def singular_triples(a: Matrix, full: bool) -> tuple[Matrix, Tensor, Matrix]:
    """U, the singular values, and the adjoint of V. If `full`, both matrices are square.

    The orthogonal rows give no direction where a value is 0, so reflections make a basis of them.
    """
    scaled, unit = _scaled(adjoint(a, _is_tall(a)))
    (height, width), count, axis = scaled.shape[-2:], minimum(*a.shape[-2:]), a.rank - 2
    rows, rotations = _orthogonalized(scaled, [identity(scaled, height, height)])
    lengths = elementwise("sqrt", _squares(rows))
    order = _order(-lengths)
    first = order.slice(axis, 0, count)
    factors, taus = householder.reflections(adjoint(rows_at(rows, first)))
    basis = householder.times_q(factors, taus, identity(scaled, width, width if full else count))
    signs = where(diagonal(real(factors)) < 0, -1, a.builder.scalar(1, DType.f64))
    surplus = [*[0] * (a.rank - 2), basis.shape[-1] - count, 0]
    right = times(adjoint(basis), signs.pad([0] * a.rank, surplus, 1)).cast(a.dtype)
    left = rows_at(rotations, order if full else first).cast(a.dtype)
    values = (rows_at(lengths, first) * unit).reshape(first.shape[:-1]).cast(a.dtype)
    return (adjoint(right), values, left) if _is_tall(a) else (adjoint(left), values, right)


def pseudo_inverse(a: Tensor, absolute: Tensor, relative: Tensor) -> Tensor:
    """A singular value counts as 0 unless it is above both tolerances, which are f64."""
    scaled, unit = _scaled(flipped(a, _is_tall(a)))
    rows, rotations = _orthogonalized(scaled, [identity(scaled, scaled.shape[-2], scaled.shape[-2])])
    squares = _squares(rows)
    values = elementwise("sqrt", squares)
    least = elementwise("max", absolute / unit, relative * values.reduce("max", [-2]))
    has_surplus = a.builder.scalar(scaled.shape[-2], DType.i64) > scaled.shape[-1]
    least = elementwise("max", least, has_surplus.cast(DType.f64) * EPSILON**2)  # Such rows only come near 0.
    inverse = matmul(flipped(rows * where(values > least, 1 / squares, 0)), rotations)
    return flipped(inverse / unit, _is_tall(a)).cast(a.dtype)
