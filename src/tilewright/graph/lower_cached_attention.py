"""A decoder's attention: as ordinary ops where no kernel takes it, and else with its keys cut into pieces."""

import math
from dataclasses import dataclass, replace

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, at_most, ceil_div, maximum, minimum
from tilewright.graph.rewriting import RulePass
from tilewright.ir import primitives as p
from tilewright.ir.composites import matmul, positions_along, shared_heads, softmax, where
from tilewright.ir.tensor import Tensor, elementwise

WHOLE_VECTORS = 16
PIECE_KEYS = 128
"""Fewer would not repay a workgroup."""
MOST_PIECES = 8
GPU_PIECE_KEYS, GPU_LONGEST_PIECE, GPU_MOST_PIECES = 32, 4096, 128
GPU_LARGEST_HEAD = 256


@dataclass(frozen=True)
class ExpandCachedAttention(RulePass):
    name = "graph-expand-cached-attention"

    has_kernel: bool = False
    multiprocessors: int = 0
    """Of a GPU, whose kernel takes only a single token. Prompts are left to the kernels of all attention."""

    def rule(self, result: Tensor) -> Tensor | None:
        if not isinstance(how := result.primitive, p.AttendToCache) or how.pieces != 0:
            return None
        size, caches = result.shape[3], result.operands[1:3]
        past = caches[0].shape[2] - result.shape[1]
        if not self.has_kernel or size % WHOLE_VECTORS != 0 or not all(map(_lies_in_rows, caches)):
            return _expanded(how, past, *result.operands)
        if self.multiprocessors and not at_most(size, GPU_LARGEST_HEAD):
            return _expanded(how, past, *result.operands)
        return self._by_count(result, how, past) if self.multiprocessors else None

    def _by_count(self, result: Tensor, how: p.AttendToCache, past: Dim) -> Tensor:
        """Both ways, of which the one that does not apply has no elements."""
        (queries, *others), (batch, count, _, _) = result.operands, result.shape
        is_prompt = minimum(maximum(count - 1, 0), 1)
        tokens = minimum(count, 1) - is_prompt
        if tokens == 0:
            return _expanded(how, past, queries, *others)
        (keys, values, firsts), prompts = others, None
        _, heads, total, _ = keys.shape
        if is_prompt != 0:
            k, v = (each.slice(2, 0, total * is_prompt) for each in (keys, values))
            rows = queries.slice(1, 0, count - tokens)
            prompts = _expanded(how, past, rows, k, v, firsts)
        seen = minimum(total, how.window) if how.window else total
        filling = ceil_div(2 * self.multiprocessors, maximum(batch * heads, 1))
        wanted = minimum(seen // GPU_PIECE_KEYS, filling)
        most = minimum(maximum(wanted, seen // GPU_LONGEST_PIECE), GPU_MOST_PIECES)
        pieces = maximum(most * (1 - is_prompt), 1)
        parts = _first_rows(queries, tokens).apply(replace(how, pieces=pieces), *others)
        combined = _combined(parts.pad((0,) * 5, (0, count - tokens, 0, 0, 0)))
        if prompts:
            whole = prompts.pad((0,) * 4, (0, tokens, 0, 0)).reshape(combined.shape)
            combined = where(result.builder.scalar(is_prompt, DType.i64) > 0, whole, combined)
        return combined.reshape(result.shape)


def _expanded(
    how: p.AttendToCache, past: Dim, queries: Tensor, keys: Tensor, values: Tensor, firsts: Tensor
) -> Tensor:
    q, firsts = queries.move_axis(1, 2), firsts.reshape((*firsts.shape, 1, 1, 1))
    k, v = (shared_heads(where(positions_along(x, 2) >= firsts, x, 0), q) for x in (keys, values))
    scores = matmul(q, k.move_axis(2, 3))
    key, last = positions_along(scores, 3), positions_along(scores, 2) + past
    is_seen = (key >= firsts) & (key <= last)
    is_seen = is_seen & (key > last - how.window) if how.window else is_seen
    return matmul(softmax(where(is_seen, scores, -math.inf), [3]), v).move_axis(1, 2)


def _first_rows(queries: Tensor, count: Dim) -> Tensor:
    """Computed anew, since what two kernels read would take a third to store it."""
    if queries.rank < 2 or queries.shape[1] in (1, count):
        return queries
    step, (batch, rows, *rest) = queries.primitive, queries.shape
    if isinstance(step, p.Pointwise):
        return queries.builder.apply(step, *(_first_rows(each, count) for each in queries.operands))
    if queries.operands and all(x.rank > 3 and x.shape[:2] == (batch, rows) for x in queries.operands):
        if isinstance(step, p.Reshape | p.Broadcast) or (isinstance(step, p.Slice) and step.steps[1] == 1):
            return _first_rows(queries.operands[0], count).apply(replace(step, shape=(batch, count, *rest)))
        if isinstance(step, p.Concat) and step.axis > 1:
            return queries.builder.apply(step, *(_first_rows(each, count) for each in queries.operands))
    return queries.slice(1, 0, count)


def _combined(parts: Tensor) -> Tensor:
    """Of the pieces of each query's keys. Their axis keeps a size of 1."""
    size = parts.shape[4] - 2
    mixed = parts.slice(4, 0, size)
    peaks, sums = (parts.slice(4, size + n, 1).broadcast_to(mixed.shape) for n in (0, 1))
    weights = elementwise("exp", peaks - peaks.reduce("max", [3]))
    total_weight = (weights * sums).reduce("add", [3])
    return (weights * mixed * (1 / total_weight)).reduce("add", [3])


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
        count, total = result.shape[1], result.operands[1].shape[2]
        most = maximum(
            minimum((minimum(total, how.window) if how.window else total) // PIECE_KEYS, MOST_PIECES), 1
        )
        pieces = maximum(most * maximum(2 - count, 0), 1)
        parts = result.builder.apply(replace(how, pieces=pieces), *result.operands)
        return _combined(parts).reshape(result.shape)
