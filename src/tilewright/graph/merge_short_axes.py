"""Merge a short last axis with the one before it ahead of the pointwise ops on it, rather than after.

A group normalisation of channels-last data has such an axis. Its statistics are then spread over the
channels once, and not gathered for each element.
"""

from tilewright.base.symbolic import at_most, estimate, product
from tilewright.graph.matching import long_axes
from tilewright.graph.rewriting import RulePass
from tilewright.ir import primitives as p
from tilewright.ir.tensor import Tensor

LONGEST = 128
LEAST_REPEATS = 16


class MergeShortAxes(RulePass):
    name = "graph-merge-short-axes"

    def rule(self, merged: Tensor) -> Tensor | None:
        if not isinstance(merged.primitive, p.Reshape) or not merged.shape:
            return None
        (x,) = merged.operands
        if len(axes := long_axes(x)) < 3 or not at_most(x.shape[axes[-1]], LONGEST):
            return None
        start, width = axes[-2], product(x.shape[axes[-2] :])
        if merged.shape[-1] != width or not _has_statistics(x, start):
            return None

        def flat(each: Tensor) -> Tensor:
            if (
                each.shape == x.shape
                and isinstance(each.primitive, p.Pointwise)
                and _has_statistics(each, start)
            ):
                return each.builder.apply(each.primitive, *map(flat, each.operands))
            if product(each.shape[start:]) == 1:
                return each.reshape((*each.shape[:start], 1)) if each.shape else each
            return each.broadcast_to(each.shape[:start] + x.shape[start:]).reshape(
                (*each.shape[:start], width)
            )

        return flat(x).reshape(merged.shape)


def _has_statistics(x: Tensor, start: int, depth: int = 8) -> bool:
    """Whether a pointwise op that leads to it reads something small that varies by group alone."""
    if not isinstance(x.primitive, p.Pointwise) or not depth:
        return False
    rows = estimate(product(x.shape[:start]))

    def is_statistic(each: Tensor) -> bool:
        by_group = bool(each.shape) and product(each.shape[start:]) == each.shape[start] != 1
        return by_group and rows >= LEAST_REPEATS * estimate(product(each.shape[:start]))

    return any(
        _has_statistics(each, start, depth - 1) if each.shape == x.shape else is_statistic(each)
        for each in x.operands
    )
