"""Cut the few long rows of a scan or a top-k into pieces, so that all threads have one."""

from dataclasses import dataclass

from tilewright.base.symbolic import at_most, ceil_div, product
from tilewright.graph.rewriting import RulePass
from tilewright.ir import primitives as p
from tilewright.ir.composites import positions_along, take_along
from tilewright.ir.tensor import Tensor, elementwise

PIECE = 1 << 14
LEAST_PIECES = 8
MOST_WANTED = PIECE // 32
"""Each piece passes on as many as are wanted of the whole."""


@dataclass(frozen=True)
class SplitLongRows(RulePass):
    name = "graph-split-long-rows"

    threads: int = 8

    def rule(self, result: Tensor) -> Tensor | None:
        if not isinstance(how := result.primitive, p.Scan | p.Sort) or not result.rank:
            return None
        (x,) = result.operands
        *outer, length = x.shape
        if not at_most(LEAST_PIECES * PIECE, length) or not at_most(product(outer), self.threads // 2):
            return None
        count = ceil_div(length, PIECE)

        def pieces(fill: float) -> Tensor:
            rows = x.reshape((product(outer), length)).pad((0, 0), (0, count * PIECE - length), fill)
            return rows.apply(p.Reshape((product(outer), count, PIECE)))

        if isinstance(how, p.Sort):
            if not at_most(how.count, MOST_WANTED):
                return None
            keys, shape = pieces(x.dtype.highest), (product(outer), count * how.count)
            best = keys.apply(how)
            places = (best + positions_along(best, 1) * PIECE).reshape(shape)
            return take_along(places, take_along(keys, best, 2).reshape(shape).apply(how), 1).reshape(
                result.shape
            )
        is_exact = x.dtype is x.dtype.computed_as and how.may_regroup(x.dtype)
        if how.axis != x.rank - 1 or not is_exact or self.threads <= 2:  # The pieces are read twice.
            return None
        own = pieces(identity := p.Reduce(how.kind, ()).identity(x.dtype)).apply(p.Scan(how.kind, 2))
        before = own.slice(2, PIECE - 1, 1).apply(p.Scan(how.kind, 1)).pad((0, 1, 0), (0, -1, 0), identity)
        rows = elementwise(how.kind, before, own).reshape((product(outer), count * PIECE))
        return rows.slice(1, 0, length).reshape(result.shape)
