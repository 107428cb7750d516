"""Hold an op's axes and inputs to what it expects. A negative axis counts from the end."""

from collections.abc import Sequence
from typing import TypeVar

from tilewright.base.errors import Error
from tilewright.base.symbolic import Dim
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor

DimT = TypeVar("DimT", bound=Dim)


def checked_axis(axis: int, rank: int) -> int:
    check(-rank <= axis < rank, f"there is no axis {axis} in a tensor of rank {rank}")
    return axis % rank


def checked_axes(axes: Sequence[int], rank: int) -> list[int]:
    result = [checked_axis(axis, rank) for axis in axes]
    check(len(set(result)) == len(result), f"the axes {list(axes)} name one twice")
    return result


def shaped(x: Tensor | None, name: str, shape: Sequence[Dim | None]) -> Tensor:
    """An input that must be there, with the given sizes. None stands for any size."""
    if x is None:
        raise Error(f"the input '{name}' is missing")
    check(x.rank == len(shape), f"'{name}' must have {len(shape)} axes, not the shape {x.shape}")
    sizes = [own if size is None else size for own, size in zip(x.shape, shape, strict=True)]
    return x.fitted(sizes, f"the sizes of '{name}' must agree with the other inputs")


def one_size(values: Sequence[DimT], name: str) -> DimT:
    check(len(values) == 1, f"'{name}' must be one number, not {list(values)}")
    return values[0]
