"""Strides. A dense tensor is a row-major one whose axes have been put in another order."""

from typing import Any, TypeAlias

import torch
from torch.fx.experimental.symbolic_shapes import optimization_hint

Order: TypeAlias = tuple[int, ...]
"""The axes, from the outermost in memory to the innermost."""


def _typical(numbers: Any) -> list[int]:
    """Reading a symbol's example adds no guard."""
    return [optimization_hint(number, fallback=2) for number in numbers]


def order_of(example: Any) -> Order:
    """Axes of size 1 stay where they are."""
    sizes, strides = _typical(example.shape), _typical(example.stride())
    long = [axis for axis, size in enumerate(sizes) if size != 1 and strides[axis]]
    moved = dict(zip(long, sorted(long, key=lambda axis: -strides[axis]), strict=True))
    return tuple(moved.get(axis, axis) for axis in range(example.ndim))


def is_dense(example: Any) -> bool:
    sizes, strides = _typical(example.shape), _typical(example.stride())
    wanted = strides_for(sizes, order_of(example))
    fits = all(size == 1 or a == b for size, a, b in zip(sizes, strides, wanted, strict=True))
    return 0 in sizes or (fits and _typical([example.storage_offset()]) == [0])


def inverse(order: Order) -> Order:
    return tuple(map(order.index, range(len(order))))


def strides_for(shape: Any, order: Order) -> tuple[int, ...]:
    strides, step = [0] * len(order), 1
    for axis in reversed(order):
        strides[axis], step = step, step * max(shape[axis], 1)
    return tuple(strides)


def in_order(tensor: Any, order: Order) -> Any:
    shape = tensor.shape
    return torch.empty_strided(
        shape, strides_for(shape, order), dtype=tensor.dtype, device=tensor.device
    ).copy_(tensor)
