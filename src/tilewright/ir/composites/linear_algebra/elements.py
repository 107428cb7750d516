"""What lets one method serve real and complex matrices."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar, overload

from tilewright.base.symbolic import Dim
from tilewright.ir import control
from tilewright.ir.composites import where
from tilewright.ir.composites.complex_numbers import Complex
from tilewright.ir.composites.mathematics import absolute
from tilewright.ir.tensor import Operand, Tensor

Matrix = TypeVar("Matrix", Tensor, Complex)


def each(x: Matrix, function: Callable[[Tensor], Tensor]) -> Matrix:
    return x.map(function) if isinstance(x, Complex) else function(x)


def real(x: Tensor | Complex) -> Tensor:
    return x.real if isinstance(x, Complex) else x


def conjugate(x: Matrix) -> Matrix:
    return x.conjugate() if isinstance(x, Complex) else x


def like(x: Matrix, value: Tensor) -> Matrix:
    """A real value, of the same kind as `x`."""
    return Complex.of(value) if isinstance(x, Complex) else value


def select(condition: Tensor, chosen: Matrix, otherwise: Matrix | Operand) -> Matrix:
    if not isinstance(chosen, Complex):
        assert not isinstance(otherwise, Complex)
        return where(condition, chosen, otherwise)
    first, second = (otherwise.real, otherwise.imag) if isinstance(otherwise, Complex) else (otherwise, 0)
    return Complex(where(condition, chosen.real, first), where(condition, chosen.imag, second))


def times(x: Matrix, factor: Tensor) -> Matrix:
    return each(x, lambda part: part * factor)


def divided(x: Matrix, divisor: Tensor) -> Matrix:
    return each(x, lambda part: part / divisor)


def total(x: Matrix, axis: int) -> Matrix:
    return each(x, lambda part: part.reduce("add", [axis]))


def rough_size(x: Tensor | Complex) -> Tensor:
    """The sum of the sizes of the parts, by which LAPACK chooses pivots."""
    return absolute(x.real) + absolute(x.imag) if isinstance(x, Complex) else absolute(x)


def squared_size(x: Tensor | Complex) -> Tensor:
    return x.real * x.real + x.imag * x.imag if isinstance(x, Complex) else x * x


def parts(values: Iterable[Tensor | Complex]) -> list[Tensor]:
    return [part for x in values for part in ((x.real, x.imag) if isinstance(x, Complex) else (x,))]


def joined(kinds: Iterable[Tensor | Complex], flat: Iterable[Tensor]) -> list[Any]:
    """Undoes `parts`."""
    rest = iter(flat)
    return [Complex(next(rest), next(rest)) if isinstance(x, Complex) else next(rest) for x in kinds]


@overload
def repeat(count: Dim, step: Callable[..., Sequence[Matrix]], initial: Sequence[Matrix]) -> list[Matrix]: ...
@overload
def repeat(
    count: Dim, step: Callable[..., Sequence[Any]], initial: Sequence[Tensor | Complex]
) -> list[Any]: ...
def repeat(count: Dim, step: Callable[..., Sequence[Any]], initial: Sequence[Tensor | Complex]) -> list[Any]:
    """`control.repeat`, for complex values too."""

    def on_parts(index: Tensor, *flat: Tensor) -> list[Tensor]:
        return parts(step(index, *joined(initial, flat)))

    return joined(initial, control.repeat(count, on_parts, parts(initial)))
