"""Reduce a large tensor to a few numbers in two steps, so that the first can be spread over threads."""

from tilewright.base.symbolic import estimate
from tilewright.graph.rewriting import RulePass, long_axes
from tilewright.ir import primitives as p
from tilewright.ir.tensor import Tensor

MIN_ROW = 64
MIN_ELEMENTS = 1 << 14


class SplitReductions(RulePass):
    name = "graph-split-reductions"

    def rule(self, total: Tensor) -> Tensor | None:
        if not isinstance(reduction := total.primitive, p.Reduce) or total.type.count != 1:
            return None
        (source,) = total.operands
        axes = long_axes(source)
        if (
            len(axes) < 2
            or estimate(source.shape[axes[-1]]) < MIN_ROW
            or estimate(source.type.count) < MIN_ELEMENTS
        ):
            return None
        if source.dtype is not source.dtype.computed_as:  # The partial results would be rounded.
            return None
        rows = source.reduce(reduction.kind, axes[-1:])
        return rows.reshape((rows.type.count,)).reduce(reduction.kind, [0]).reshape(total.shape)
