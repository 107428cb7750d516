"""Complex tensors, as pairs of real ones."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Shape
from tilewright.ir.composites import concat, where
from tilewright.ir.composites.mathematics import absolute, equal, hypot
from tilewright.ir.tensor import GraphBuilder, Tensor


@dataclass(frozen=True)
class Complex:
    """Both parts have the same type and shape."""

    real: Tensor
    imag: Tensor

    @staticmethod
    def of(x: Tensor | Complex) -> Complex:
        return x if isinstance(x, Complex) else Complex(x, x.builder.scalar(0, x.dtype).broadcast_to(x.shape))

    @staticmethod
    def from_pairs(pairs: Tensor) -> Complex:
        """From a last axis of two, which is how complex numbers lie in memory."""
        return Complex(*(pairs.slice(pairs.rank - 1, part, 1).reshape(pairs.shape[:-1]) for part in (0, 1)))

    def pairs(self) -> Tensor:
        return concat([part.reshape((*self.shape, 1)) for part in (self.real, self.imag)], self.rank)

    @property
    def builder(self) -> GraphBuilder:
        return self.real.builder

    @property
    def dtype(self) -> DType:
        """That of each part."""
        return self.real.dtype

    @property
    def shape(self) -> Shape:
        return self.real.shape

    @property
    def rank(self) -> int:
        return self.real.rank

    def map(self, function: Callable[[Tensor], Tensor]) -> Complex:
        return Complex(function(self.real), function(self.imag))

    def cast(self, dtype: DType) -> Complex:
        return self.map(lambda part: part.cast(dtype))

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    def turned(self, quarters: int) -> Complex:
        """Times i for 1, and times -i for -1."""
        return Complex(-self.imag, self.real) if quarters == 1 else Complex(self.imag, -self.real)

    def scaled(self, factor: Tensor | float) -> Complex:
        return self.map(lambda part: part * factor)

    def shifted(self, offset: float) -> Complex:
        return Complex(self.real + offset, self.imag)

    def __abs__(self) -> Tensor:
        return hypot(self.real, self.imag)

    def __neg__(self) -> Complex:
        return Complex(-self.real, -self.imag)

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: Complex) -> Complex:
        return self.product(other, Tensor.__mul__)

    def product(self, other: Complex, times: Callable[[Tensor, Tensor], Tensor]) -> Complex:
        (a, b), (c, d) = (self.real, self.imag), (other.real, other.imag)
        return Complex(times(a, c) - times(b, d), times(a, d) + times(b, c))

    def __truediv__(self, other: Complex) -> Complex:
        """Smith's method, which squares nothing."""
        is_flat = absolute(other.real) >= absolute(other.imag)
        top, bottom = (choose(is_flat, z, z.turned(-1)) for z in (self, other))
        is_zero = equal(bottom.real, 0)
        slope = where(is_zero, 0, bottom.imag / bottom.real)
        size = where(is_zero, 0, bottom.real + bottom.imag * slope)
        return Complex((top.real + top.imag * slope) / size, (top.imag - top.real * slope) / size)


def choose(condition: Tensor, chosen: Complex, otherwise: Complex) -> Complex:
    return Complex(
        where(condition, chosen.real, otherwise.real), where(condition, chosen.imag, otherwise.imag)
    )
