"""A reshape of a transpose, as a transpose of a reshape."""

from itertools import pairwise
from typing import NamedTuple

from tilewright.base.symbolic import Dim, Shape, product
from tilewright.ir import primitives as p
from tilewright.ir.tensor import Tensor


class _Factor(NamedTuple):
    """Part of an axis of the transpose's operand, and of an axis of the reshape's result."""

    size: Dim
    source: tuple[int, int]
    target: int


def regrouped(transposed: Tensor, shape: Shape) -> Tensor | None:
    """The same elements in that shape's order. An axis stays in parts where those do not lie together."""
    (source,), factors = transposed.operands, _factors(transposed, shape)
    if factors is None:
        return None
    lying = sorted(factors, key=lambda factor: factor.source)
    runs = [[each] for each in factors[:1]]
    for before, factor in pairwise(factors):
        if factor.target == before.target and lying.index(factor) == lying.index(before) + 1:
            runs[-1].append(factor)
        else:
            runs.append([factor])
    # An axis of 1 lies just after the one before it, where a broadcast along it would repeat that.
    axes: list[tuple[Dim, tuple[int, int]]] = []
    for target in range(len(shape)):
        own = [
            (product(f.size for f in run), (lying.index(run[0]), 0))
            for run in runs
            if run[0].target == target
        ]
        axes += own or [(1, (axes[-1][1][0] if axes else -1, target + 1))]
    order = sorted(range(len(axes)), key=lambda axis: axes[axis][1])
    return source.apply(p.Reshape(tuple(axes[axis][0] for axis in order))).transpose(
        p.Transpose(tuple(order)).inverse
    )


def _factors(transposed: Tensor, shape: Shape) -> list[_Factor] | None:
    olds = [
        (n, axis)
        for n, axis in zip(transposed.shape, transposed.op.record.permutation, strict=True)
        if n != 1
    ]
    news, factors = [(n, axis) for axis, n in enumerate(shape) if n != 1], list[_Factor]()
    while olds and news and 0 not in (olds[0][0], news[0][0]):
        (old, source), (new, target) = olds.pop(0), news.pop(0)
        size = new if old % new == 0 else old
        if new % size != 0:
            return None
        factors.append(_Factor(size, (source, len(factors)), target))
        olds[:0] = [(old // size, source)] * (old != size)
        news[:0] = [(new // size, target)] * (new != size)
    return None if olds or news else factors


def merged_axes(parts: Shape, whole: Shape) -> list[range] | None:
    """For each axis of `whole`, the axes of `parts` that make it, if a reshape does nothing but merge."""
    groups, start = [], 0
    for size in whole:
        end = next((n for n in range(start + 1, len(parts) + 1) if product(parts[start:n]) == size), None)
        if end is None:
            return None
        groups.append(range(start, start := end))
    return groups if start == len(parts) else None
