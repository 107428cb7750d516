"""A decoder's attention: as ordinary ops where no kernel takes it, and else with its keys cut into pieces."""

import math
from dataclasses import dataclass, replace

from tilewright.base.symbolic import maximum, minimum
from tilewright.graph.rewriting import RulePass
from tilewright.ir import primitives as p
from tilewright.ir.composites import matmul, positions_along, shared_heads, softmax, where
from tilewright.ir.tensor import Tensor, elementwise

WHOLE_VECTORS = 16
PIECE_KEYS = 128
"""Fewer would not repay a workgroup."""
MOST_PIECES = 8


@dataclass(frozen=True)
class ExpandCachedAttention(RulePass):
    name = "graph-expand-cached-attention"

    has_kernel: bool = False

    def rule(self, result: Tensor) -> Tensor | None:
        if not isinstance(how := result.primitive, p.AttendToCache):
            return None
        queries, keys, values, firsts = result.operands
        (batch, count, _, size), total = queries.shape, keys.shape[2]
        if self.has_kernel and size % WHOLE_VECTORS == 0 and _lies_in_rows(keys) and _lies_in_rows(values):
            return None
        q, firsts = queries.move_axis(1, 2), firsts.reshape((batch, 1, 1, 1))
        scores = matmul(q, shared_heads(keys, q).move_axis(2, 3))
        key, last = positions_along(scores, 3), positions_along(scores, 2) + (total - count)
        is_seen = (key >= firsts) & (key <= last)
        is_seen = is_seen & (key > last - how.window) if how.window else is_seen
        used = where(positions_along(values, 2) >= firsts, values, 0)
        return matmul(softmax(where(is_seen, scores, -math.inf), [3]), shared_heads(used, q)).move_axis(1, 2)


def _lies_in_rows(cache: Tensor) -> bool:
    if isinstance(cut := cache.primitive, p.Slice) and set(cut.steps) == {1}:
        cache = cache.operands[0]
    return isinstance(cache.primitive, p.Update | None)


class SplitKeys(RulePass):
    """One new token has few heads for the threads to share, so they share its keys too."""

    name = "graph-split-keys"

    def rule(self, result: Tensor) -> Tensor | None:
        if not isinstance(how := result.primitive, p.AttendToCache) or how.pieces != 0:
            return None
        (_, count, _, size), total = result.shape, result.operands[1].shape[2]
        most = maximum(
            minimum((minimum(total, how.window) if how.window else total) // PIECE_KEYS, MOST_PIECES), 1
        )
        pieces = maximum(most * maximum(2 - count, 0), 1)
        parts = result.builder.apply(replace(how, pieces=pieces), *result.operands)
        mixed = parts.slice(4, 0, size)
        peaks, sums = (parts.slice(4, size + n, 1).broadcast_to(mixed.shape) for n in (0, 1))
        weights = elementwise("exp", peaks - peaks.reduce("max", [3]))
        total_weight = (weights * sums).reduce("add", [3])
        return (weights * mixed * (1 / total_weight)).reduce("add", [3]).reshape(result.shape)
