"""Complex tensors, as pairs of real ones."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Shape
from tilewright.ir.composites import concat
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
