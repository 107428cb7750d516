"""Cut the rows of scans and sorts into pieces for a GPU's workgroups, and join those in later kernels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tilewright.base.symbolic import Dim, at_most, bounds, ceil_div, estimate, minimum, product
from tilewright.graph.rewriting import rewrite
from tilewright.ir import primitives as p
from tilewright.ir.composites import positions_along, take_along
from tilewright.ir.tensor import Tensor, elementwise

PIECES = (1024, 512, 256)
"""The lengths that a workgroup may take. The first is the most that it sorts in shared memory."""
COLUMN_PIECE = 64
WIDE = 32
"""With so many columns side by side, neighbouring threads each scan one."""
THREADS = 256
WAYS = 8
"""The most runs that are merged at once. Each element searches all the others."""
DYNAMIC_PIECE = 512
DYNAMIC_WAYS = (16, 16)
"""The number of kernels cannot depend on the length, so a last merge takes all the runs that these leave."""


@dataclass(frozen=True)
class SpreadRows(ModulePass):
    name = "graph-spread-rows"

    multiprocessors: int = 128

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        done = set[Tensor]()

        def rule(result: Tensor) -> Tensor | None:
            how = result.primitive
            if result in done or 0 in result.shape or isinstance(how, p.Merge):
                return None
            if isinstance(how, p.Sort):
                return self._sorted(result, how.count, done)
            return self._scanned(result, how, done) if isinstance(how, p.Scan) else None

        rewrite(op, rule)

    def _piece(self, rows: Dim, length: Dim) -> int:
        if not isinstance(length, int):
            return DYNAMIC_PIECE
        filling = (n for n in PIECES if at_most(self.multiprocessors, rows * ceil_div(length, n)))
        return next(filling, PIECES[-1])

    def _scanned(self, result: Tensor, how: p.Scan, done: set[Tensor]) -> Tensor | None:
        """Each piece by itself, and then combined with the last elements of those before it."""
        (x,) = result.operands
        outer, inner = product(x.shape[: how.axis]), product(x.shape[how.axis + 1 :])
        length, is_wide = x.shape[how.axis], estimate(inner) >= WIDE
        busy = self.multiprocessors * (THREADS if is_wide else 1)
        uncut = 4 * COLUMN_PIECE if is_wide else PIECES[0]
        most = COLUMN_PIECE if is_wide else self._piece(outer * inner, length)
        if not how.may_regroup(x.dtype) or at_most(length, uncut) or at_most(busy, outer * inner):
            return None
        wide, count, piece = x.cast(x.dtype.computed_as), ceil_div(length, most), minimum(length, most)
        identity = p.Reduce(how.kind, ()).identity(wide.dtype)
        padded = wide.reshape((outer, length, inner)).pad((0, 0, 0), (0, count * piece - length, 0), identity)
        own = padded.apply(p.Reshape((outer, count, piece, inner))).apply(p.Scan(how.kind, 2))
        ends = own.slice(2, piece - 1, 1).apply(p.Scan(how.kind, 1))
        done.update([own] if isinstance(length, int) else [own, ends])
        whole = elementwise(how.kind, ends.pad((0, 1, 0, 0), (0, -1, 0, 0), identity), own)
        rows = whole.apply(p.Reshape((outer, count * piece, inner))).slice(1, 0, length)
        return rows.reshape(x.shape).cast(x.dtype)

    def _sorted(self, result: Tensor, wanted: Dim, done: set[Tensor]) -> Tensor | None:
        """Runs are `[rows, runs, kept]`. The highest key fills them out at the end, where it stays."""
        (x,) = result.operands
        rows, length, highest = product(x.shape[:-1]), x.shape[-1], x.dtype.highest
        if at_most(length, PIECES[0]):
            return None
        span = self._piece(rows, length)
        runs, piece = ceil_div(length, span), minimum(length, span)
        keys = x.reshape((rows, length)).pad((0, 0), (0, runs * piece - length), highest)
        keys = keys.apply(p.Reshape((rows, runs, piece)))
        done.add(order := keys.apply(p.Sort(minimum(wanted, span))))
        places = order + positions_along(order, 1) * span
        for most in _merges(length, span):
            _, runs, kept = order.shape
            ways = minimum(runs, most) if most else runs
            span *= most
            groups = ceil_div(length, span) if most else 1
            keys, places = (
                each.pad((0, 0, 0), (0, groups * ways - runs, 0), fill).apply(
                    p.Reshape((rows, groups, ways * kept))
                )
                for each, fill in ((take_along(keys, order, 2), highest), (places, 0))
            )
            order = keys.apply(p.Merge(minimum(wanted, span) if most else wanted, kept))
            places = take_along(places, order, 2)
        return places.reshape(result.shape)


def _merges(length: Dim, piece: int) -> Iterator[int]:
    """How many runs each merge takes at once. The last takes all, which is written as 0."""
    runs = bounds(ceil_div(length, piece))[1]
    if isinstance(length, int):
        while runs > WAYS:
            yield (ways := math.ceil(runs ** (1 / math.ceil(math.log(runs - 0.5, WAYS)))))
            runs = math.ceil(runs / ways)
    else:
        for ways in DYNAMIC_WAYS:
            if runs > ways:
                yield ways
                runs /= ways
    yield 0
