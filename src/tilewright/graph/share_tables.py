"""Store a tied embedding once: look rows up in the transposed copy that a product already needs."""

from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tilewright.graph.rewriting import results_of, rewrite
from tilewright.ir import primitives as p
from tilewright.ir.tensor import Tensor

ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class ShareTables(ModulePass):
    name = "graph-share-tables"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        operands = [product.operands[1].primitive for product in results_of(op, p.Contract)]
        matrices = [each for each in operands if isinstance(each, p.Constant) and len(each.type.shape) == 2]

        def rule(tensor: Tensor) -> Tensor | None:
            if not isinstance(gather := tensor.primitive, p.Gather) or len(tensor.operands) != 2:
                return None
            table, index = tensor.operands[0].primitive, tensor.operands[1]
            if not isinstance(table, p.Constant) or table in matrices:
                return None
            matrix = next((each for each in matrices if _is_transpose(each, table)), None)
            if matrix is None:
                return None
            return tensor.builder.apply(matrix).apply(p.Gather(gather.follows[::-1], gather.shape), index)

        rewrite(op, rule)


def _is_transpose(matrix: p.Constant, table: p.Constant) -> bool:
    """By content, since some exporters write both copies."""
    if (matrix.type.dtype, matrix.type.shape[::-1]) != (table.type.dtype, table.type.shape):
        return False
    bits = f"u{table.type.dtype.size}"
    ours, theirs = table.weight.read().view(bits), matrix.weight.read().T.view(bits)
    pieces = (slice(start, start + ROWS_AT_ONCE) for start in range(0, len(ours), ROWS_AT_ONCE))
    return all(np.array_equal(ours[piece], theirs[piece]) for piece in pieces)
