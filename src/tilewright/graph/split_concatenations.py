"""Copy the parts of a wide concatenation into place, since a kernel tries every part for each element."""

from collections.abc import Sequence

from tilewright.base.symbolic import Dim, complexity
from tilewright.graph.rewriting import RulePass
from tilewright.ir import primitives as p
from tilewright.ir.tensor import Tensor

WIDEST = 32
"""The most parts that a concatenation keeps, and the most inserts that fill one tensor."""
RUN = 4
"""The parts of one insert. Single ones ran at most a fifth faster, and took twice as long to compile."""


class SplitConcatenations(RulePass):
    name = "graph-split-concatenations"

    def rule(self, tensor: Tensor) -> Tensor | None:
        if isinstance(tensor.primitive, p.Concat) and len(tensor.operands) > WIDEST:
            return _joined(tensor.primitive, tensor.operands)
        return None


def _joined(concat: p.Concat, parts: Sequence[Tensor]) -> Tensor:
    """A tree, whose equal branches share their kernels."""
    if len(parts) <= RUN:
        return parts[0].apply(concat, *parts[1:]) if parts[1:] else parts[0]
    type = concat.infer([part.type for part in parts])
    # Each insert works with the whole size, which is slow to compile where that is a long sum.
    branches = WIDEST if complexity(type.shape[concat.axis]) <= RUN else RUN
    step, starts = max(RUN, -(-len(parts) // branches)), list[Dim]([0] * len(type.shape))
    result = parts[0].builder.scalar(0, type.dtype).broadcast_to(type.shape)
    for first in range(0, len(parts), step):
        piece = _joined(concat, parts[first : first + step])
        result = result.apply(p.Insert(tuple(starts), (1,) * result.rank), piece)
        starts[concat.axis] += piece.shape[concat.axis]
    return result
