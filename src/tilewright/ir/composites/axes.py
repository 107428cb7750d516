"""Drop, reverse and repeat axes. An axis counts from the start."""

from collections.abc import Container, Sequence
from typing import TypeVar

from tilewright.base.symbolic import Dim, maximum
from tilewright.ir.primitives import static
from tilewright.ir.tensor import Tensor

T = TypeVar("T")


def without(items: Sequence[T], axes: Container[int]) -> list[T]:
    return [item for axis, item in enumerate(items) if axis not in axes]


def squeezed(x: Tensor, axes: Container[int]) -> Tensor:
    """Without these axes, whose sizes are 1."""
    return x.reshape(without(x.shape, axes))


def picked(x: Tensor, axis: int, index: Dim) -> Tensor:
    """What lies at one index, without the axis. The caller has made sure that it exists."""
    return squeezed(x.slice(axis, index, 1), [axis])


def unstacked(x: Tensor, axis: int) -> list[Tensor]:
    (count,) = static([x.shape[axis]])
    return [picked(x, axis, index) for index in range(count)]


def reversed_along(x: Tensor, axes: Sequence[int]) -> Tensor:
    for axis in axes:
        if (size := x.shape[axis]) not in (0, 1):
            x = x.slice(axis, maximum(size - 1, 0), size, -1)
    return x


def tiled(x: Tensor, repeats: Sequence[Dim]) -> Tensor:
    """`numpy.tile`, with a number for each axis."""
    pairs = list(zip(repeats, x.shape, strict=True))
    spaced = x.reshape([n for size in x.shape for n in (1, size)])
    return spaced.broadcast_to([n for pair in pairs for n in pair]).reshape([a * b for a, b in pairs])
