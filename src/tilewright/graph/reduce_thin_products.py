"""Write a product with very few columns as a reduction, whose vectors run along the depth instead."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tilewright.base.symbolic import at_most, estimate
from tilewright.graph.fuse_attention import score_chain
from tilewright.graph.matching import moves_innermost_axis
from tilewright.graph.rewriting import results_of, rewrite
from tilewright.ir import primitives as p
from tilewright.ir.tensor import Tensor

MAX_COLUMNS = 3
MIN_DEPTH = 64
MIN_RUN = 16
"""Of a convolution's channels, along which the vectors run."""


@dataclass(frozen=True)
class ReduceThinProducts(ModulePass):
    name = "graph-reduce-thin-products"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        in_attention = {score_chain(each.operands[0])[0].value for each in results_of(op, p.Attend)}
        rewrite(op, lambda tensor: None if tensor.value in in_attention else _as_reduction(tensor))


def _as_reduction(result: Tensor) -> Tensor | None:
    """So is one row by a transposed matrix, which would otherwise be staged only to be read once."""
    if not isinstance(result.primitive, p.Contract):
        return None
    left, right = result.operands
    *batch, depth, columns = right.shape
    count = result.op.record.depth_axes
    rows, depths = left.shape[len(batch) : -count], left.shape[-count:]
    is_thin = at_most(columns, MAX_COLUMNS) or (set(rows) <= {1} and moves_innermost_axis(right))
    if (
        not is_thin
        or estimate(depth) < MIN_DEPTH
        or estimate(depths[-1]) < MIN_RUN
        or moves_innermost_axis(left)
    ):
        return None
    dtype = result.dtype.computed_as
    if isinstance(transpose := right.primitive, p.Transpose):
        *leading, down, along = transpose.permutation
        across = right.operands[0].transpose((*leading, along, down))
    else:
        across = right.move_axis(-1, -2)
    across = across.reshape((*batch, *(1,) * len(rows), columns, *depths))
    products = left.reshape((*left.shape[:-count], 1, *depths)).cast(dtype) * across.cast(dtype)
    return products.reduce("add", range(-count, 0)).reshape(result.shape).cast(result.dtype)
