"""PyTorch's `dim` arguments. It has checked them, and lets a scalar have the axis 0 or -1."""

from collections.abc import Sequence

from tilewright.ir.tensor import Tensor


def axis_of(dim: int, x: Tensor) -> int:
    return dim % max(x.rank, 1)


def with_axis(x: Tensor) -> Tensor:
    """A scalar as a vector."""
    return x.with_rank(max(x.rank, 1))


def axes_of(dims: int | Sequence[int] | None, x: Tensor) -> list[int]:
    """None, like an empty list, is all axes. A scalar has none."""
    given = [dims] if isinstance(dims, int) else dims or range(x.rank)
    return sorted(dim % x.rank for dim in given if x.rank)
