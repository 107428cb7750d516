"""The exponential of a matrix: Taylor's series of a fraction of it, squared until it is whole."""

import math

from tilewright.base.dtypes import DType
from tilewright.ir.composites import matmul, where
from tilewright.ir.composites.linear_algebra.matrices import identity
from tilewright.ir.control import repeat, while_loop
from tilewright.ir.tensor import Tensor, elementwise

DEGREE = 18
LARGEST_NORM = {DType.f32: 3.0, DType.f64: 1.09}
"""Up to this, what the series leaves out is below the rounding (Bader, Blanes and Casas, 2019)."""


def exponential(a: Tensor) -> Tensor:
    """NaN for a matrix that is not finite."""
    norm = elementwise("abs", a).reduce("add", [-2]).reduce("max", [-1])
    halvings = elementwise("ceil", elementwise("log", norm / LARGEST_NORM[a.dtype]) / math.log(2))
    halvings = where(norm < math.inf, elementwise("max", halvings, 0), math.nan)
    small, one = a * elementwise("pow", 0.5, halvings), identity(a, *a.shape[-2:])

    def horner(turn: Tensor, total: Tensor) -> list[Tensor]:
        return [one + matmul(small, total) / (DEGREE - turn).cast(a.dtype)]

    def any_left(left: Tensor, _: Tensor) -> Tensor:
        return (left > 0).reduce("max", range(a.rank))

    def square(left: Tensor, power: Tensor) -> list[Tensor]:
        return [left - 1, where(left > 0, matmul(power, power), power)]

    return while_loop(any_left, square, [halvings, *repeat(DEGREE, horner, [one])])[1]
