"""Eigenvalues of symmetric matrices and singular values, by Jacobi's rotations.

In turn `t` of a sweep, each row `i` is rotated with row `t - i`, modulo their number, so every pair meets
once. The work is in f64, because a rank is read from values that are as small as f32's rounding.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import estimate, maximum, minimum
from tilewright.ir.composites import anywhere, argsort, matmul, sort_key, take_along, where
from tilewright.ir.control import repeat, while_loop
from tilewright.ir.linear_algebra.matrices import (
    diagonal,
    elements_at,
    flipped,
    identity,
    magnitude,
    row_numbers,
    rows_at,
)
from tilewright.ir.mathematics import equal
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

    @staticmethod
    def of(partners: Tensor, own: Tensor, other: Tensor, mixed: Tensor, needed: Tensor) -> "_Rotation":
        """The one that makes `[[own, mixed], [mixed, other]]` diagonal."""
        rows, ratio = row_numbers(own), (other - own) / (2 * mixed)
        needed &= ~equal(rows, partners)
        tangent = 1 / (elementwise("abs", ratio) + elementwise("sqrt", 1 + ratio * ratio))
        is_negative = where(equal(ratio, 0), rows > partners, ratio < 0)
        tangent = where(needed, where(is_negative, -tangent, tangent), 0)
        secant = elementwise("sqrt", 1 + tangent * tangent)
        return _Rotation(partners, needed, tangent / secant, tangent / (1 + secant))

    def rows(self, x: Tensor) -> Tensor:
        """Written as a correction, since a cosine that rounds to 1 would make every row grow."""
        return x - self.sine * (rows_at(x, self.partners) + self.half_tangent * x)


def _sweep(turn: Callable[..., tuple[_Rotation, list[Tensor]]], initial: Sequence[Tensor]) -> list[Tensor]:
    """Until a whole sweep rotates nothing. `turn` takes the partners and the matrices."""
    builder, count = initial[0].builder, initial[0].shape[-2]

    def step(number: Tensor, moved: Tensor, *matrices: Tensor) -> list[Tensor]:
        partners = number - row_numbers(matrices[0])
        rotation, rotated = turn(where(partners < 0, partners + count, partners), *matrices)
        return [moved | anywhere(rotation.needed), *rotated]

    def sweep(done: Tensor, _: Tensor, *matrices: Tensor) -> list[Tensor]:
        return [done + 1, *repeat(count, step, [builder.scalar(False, DType.bool), *matrices])]

    start = [builder.scalar(0, DType.i64), builder.scalar(True, DType.bool), *initial]
    return while_loop(lambda done, moved, *_: moved & (done < MAX_SWEEPS), sweep, start)[2:]


def _scaled(a: Tensor) -> tuple[Tensor, Tensor]:
    """By a power of two, which is exact, to about 1. A matrix that is not finite becomes NaN."""
    a = a.cast(DType.f64)
    largest = magnitude(a, [-2, -1])
    unit = elementwise("pow", 2, elementwise("floor", elementwise("log", largest) / math.log(2) - 0.5))
    return a / (unit + 0 * unit), unit


def _ascending(values: Tensor) -> Tensor:
    """From a column to a vector."""
    values = values.reshape(values.shape[:-1])
    return take_along(values, argsort(sort_key(values), values.rank - 1), values.rank - 1)


def eigenvalues(a: Tensor) -> Tensor:
    """Of a symmetric matrix, least first."""

    def turn(partners: Tensor, x: Tensor) -> tuple[_Rotation, list[Tensor]]:
        rows, own = row_numbers(x), diagonal(x)
        mixed = elements_at(x, elementwise("max", rows, partners), elementwise("min", rows, partners))
        needed = elementwise("abs", mixed) > EPSILON / 4
        rotation = _Rotation.of(partners, own, rows_at(own, partners), mixed, needed)
        is_cleared = rotation.needed & equal(partners, flipped(rows))
        return rotation, [where(is_cleared, 0, rotation.rows(flipped(rotation.rows(x))))]

    scaled, unit = _scaled(a)
    return _ascending(diagonal(_sweep(turn, [scaled])[0]) * unit).cast(a.dtype)


def _squares(x: Tensor) -> Tensor:
    return (x * x).reduce("add", [-1])


def _orthogonalized(a: Tensor, *others: Tensor) -> list[Tensor]:
    """Rotates the rows of `a` until they are orthogonal, and those of the others along with them."""
    tolerance = EPSILON * elementwise("sqrt", a.builder.scalar(maximum(a.shape[-1], 4), a.dtype))

    def turn(partners: Tensor, x: Tensor, *rest: Tensor) -> tuple[_Rotation, list[Tensor]]:
        own, mixed = _squares(x), (x * rows_at(x, partners)).reduce("add", [-1])
        other = rows_at(own, partners)
        needed = elementwise("abs", mixed) > tolerance * elementwise("sqrt", own * other)
        rotation = _Rotation.of(
            partners, own, other, mixed, needed & (elementwise("min", own, other) > EPSILON**4)
        )
        return rotation, [rotation.rows(each) for each in (x, *rest)]

    return _sweep(turn, [a, *others])


def _is_tall(a: Tensor) -> bool:
    """Only a guess, for symbolic sizes: either way is right, but rows should be few and long."""
    return estimate(a.shape[-2]) > estimate(a.shape[-1])


def singular_values(a: Tensor) -> Tensor:
    """Largest first."""
    scaled, unit = _scaled(flipped(a, _is_tall(a)))
    values = -_ascending(-elementwise("sqrt", _squares(_orthogonalized(scaled)[0])) * unit)
    return values.slice(values.rank - 1, 0, minimum(*a.shape[-2:])).cast(a.dtype)


def pseudo_inverse(a: Tensor, absolute: Tensor, relative: Tensor) -> Tensor:
    """A singular value counts as 0 unless it is above both tolerances, which are f64."""
    scaled, unit = _scaled(flipped(a, _is_tall(a)))
    rows, rotations = _orthogonalized(scaled, identity(scaled, scaled.shape[-2], scaled.shape[-2]))
    squares = _squares(rows)
    values = elementwise("sqrt", squares)
    least = elementwise("max", absolute / unit, relative * values.reduce("max", [-2]))
    has_surplus = a.builder.scalar(scaled.shape[-2], DType.i64) > scaled.shape[-1]
    least = elementwise("max", least, has_surplus.cast(DType.f64) * EPSILON**2)  # Such rows only come near 0.
    inverse = matmul(flipped(rows * where(values > least, 1 / squares, 0)), rotations)
    return flipped(inverse / unit, _is_tall(a)).cast(a.dtype)
