"""ONNX counts a negative axis from the end."""

from collections.abc import Sequence

from tilewright.ir.primitives import check


def checked_axis(axis: int, rank: int) -> int:
    check(-rank <= axis < rank, f"there is no axis {axis} in a tensor of rank {rank}")
    return axis % rank


def checked_axes(axes: Sequence[int], rank: int) -> list[int]:
    result = [checked_axis(axis, rank) for axis in axes]
    check(len(set(result)) == len(result), f"the axes {list(axes)} name one twice")
    return result
