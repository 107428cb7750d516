"""Attention whose masks are added to the scores: with its projections, and without."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilewright.base.dtypes import DType
from tilewright.base.errors import Error
from tilewright.base.symbolic import Dim
from tilewright.frontend.onnx.checks import one_size, shaped
from tilewright.frontend.onnx.ops.attention import by_head, joined_heads, score_factor
from tilewright.frontend.onnx.ops.microsoft.domain import microsoft_op, plus_bias
from tilewright.frontend.onnx.ops.microsoft.positions import rotated
from tilewright.frontend.onnx.registry import Attributes, Dims, Ints
from tilewright.ir import primitives as p
from tilewright.ir.composites import concat, matmul, positions_along, shared_heads, softmax, where
from tilewright.ir.composites.axes import unstacked
from tilewright.ir.composites.places import Places, checked_indices
from tilewright.ir.primitives import check, static
from tilewright.ir.tensor import Tensor, elementwise

ROTARY_BASE = 10000.0


def scaled_scores(q: Tensor, k: Tensor, scale: float) -> Tensor:
    """In f32 for narrow floats, which cannot hold every score or mask. A scale of 0 is the usual one."""
    return matmul(q, shared_heads(k, q).move_axis(2, 3), q.dtype.computed_as) * score_factor(q, scale or None)


def with_attention_bias(scores: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return scores
    return scores + shaped(bias, "attention_bias", [None] * 4).cast(scores.dtype).stretchable_to(scores.shape)


@dataclass(frozen=True, kw_only=True)
class Scoring(Attributes):
    num_heads: int
    mask_filter_value: float = -10000.0
    scale: float = 0.0
    unidirectional: int = 0

    def attend(
        self, q: Tensor, k: Tensor, v: Tensor, past: Dim, mask: Tensor | None, bias: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The result, and the scores before the softmax. `past` keys come before the first query's own."""
        scores = with_attention_bias(scaled_scores(q, k, self.scale), bias)
        if mask is not None:
            scores += where(_allowed(mask, scores), q.builder.scalar(0, scores.dtype), self.mask_filter_value)
        if self.unidirectional:
            query = positions_along(scores, 2)
            allowed = positions_along(scores, 3) <= query + past
            if k.shape[2] != past + q.shape[2]:  # The last query sees every key.
                allowed |= query >= q.shape[2] - 1
            scores = where(allowed, scores, -math.inf)
        return joined_heads(matmul(softmax(scores, [3]).cast(v.dtype), v)), scores.cast(q.dtype)


def _allowed(mask: Tensor, scores: Tensor) -> Tensor:
    batch, _, length, total = scores.shape
    match mask.rank:
        case 1:
            return _within_bounds(mask.cast(DType.i64), scores)
        case 2:
            keys = mask.stretchable_to((batch, total))
            return keys.reshape((keys.shape[0], 1, 1, keys.shape[1])) > 0
        case 3:
            return shaped(mask, "mask", (batch, length, total)).reshape((batch, 1, length, total)) > 0
        case 4:  # Megatron's, made for the longest sequence.
            for size in mask.shape[2:]:
                mask.builder.require_at_most(total, size, "the mask must cover the sequence")
            square = shaped(mask, "mask", (batch, 1, None, None))
            return square.slice(2, total - length, length).slice(3, 0, total) > 0
    raise Error(f"the mask cannot have the shape {mask.shape}")


def _within_bounds(bounds: Tensor, scores: Tensor) -> Tensor:
    """Each row's end comes first. Starts follow if there are twice as many values as rows.

    After the ends, `3 * batch + 2` values hold offsets into packed sequences, which these are not.
    """
    builder, batch, (count,) = bounds.builder, scores.shape[0], bounds.shape
    key = positions_along(scores, 3)
    misfit = (count - batch) * (count - 2 * batch) * (count - 3 * batch - 2)
    builder.unify(misfit, 0, "the length of the mask must be batch, 2 * batch or 3 * batch + 2")
    allowed = key < bounds.slice(0, 0, batch).reshape((batch, 1, 1, 1))
    if count == batch:
        return allowed
    starts = bounds.slice(0, count - batch, batch).reshape((batch, 1, 1, 1))
    has_starts = elementwise("equal", builder.scalar(count, DType.i64), 2 * batch)
    return allowed & (key >= where(has_starts, starts, 0))


def _after_past(past: Tensor | None, new: Tensor, filled: Dim | None) -> tuple[Tensor, Tensor]:
    """The rows to attend to, and the next past. With `filled`, the past is a buffer with so many in use."""
    if past is None:
        return new, new
    batch, heads, length, size = new.shape
    past = shaped(past, "past", (batch, heads, None, size))
    if filled is None:
        return (present := concat([past, new], 2)), present
    new.builder.require_sizes([filled])
    new.builder.require_at_most(filled + length, past.shape[2], "the sequence must fit in the buffer")
    present = past.apply(p.Insert((0, 0, filled, 0), (1,) * 4), new)
    return present.slice(2, 0, filled + length), present


def _parts(packed: Tensor, sizes: Sequence[Dim]) -> list[Tensor]:
    """Of the last axis."""
    packed.builder.unify(
        sum(sizes), packed.shape[-1], "Q, K and V together must fill the weights and the bias"
    )
    return [packed.slice(-1, sum(sizes[:index]), size) for index, size in enumerate(sizes)]


@microsoft_op("Attention")
def projected_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_sequence_length: Dims = (),
    *,
    how: Scoring,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Ints = (),
    rotary_embedding_dim: int = 0,
) -> Sequence[Tensor]:
    x, weights = shaped(x, "input", [None] * 3), shaped(weights, "weights", (x.shape[-1], None))
    sizes = qkv_hidden_sizes or (weights.shape[1] // 3,) * 3
    check(len(sizes) == 3 and min(qkv_hidden_sizes, default=1) > 0, "qkv_hidden_sizes needs three sizes")
    biases = _parts(bias, sizes) if bias else [None] * 3
    projections = [
        plus_bias(matmul(x, matrix), offset)
        for matrix, offset in zip(_parts(weights, sizes), biases, strict=True)
    ]
    filled = one_size(past_sequence_length, "past_sequence_length") if past_present_share_buffer else None
    rotary = rotary_embedding_dim if do_rotary else None
    return self_attention(projections, how, mask, past, rotary, attention_bias, filled)


def self_attention(
    projections: Sequence[Tensor],
    how: Scoring,
    mask: Tensor | None,
    past: Tensor | None,
    rotary: int | None,
    attention_bias: Tensor | None = None,
    filled: Dim | None = None,
) -> Sequence[Tensor]:
    """From Q, K and V. `rotary` is how much of each head turns, or 0 for all of it."""
    q, k, v = (by_head(each, how.num_heads) for each in projections)
    pasts = unstacked(shaped(past, "past", (2, None, None, None, None)), 0) if past else [None] * 2
    start = 0 if past is None else past.shape[3] if filled is None else filled
    if rotary is not None:
        q, k = (_turned(each, start, rotary) for each in (q, k))
    (k, keys), (v, values) = _after_past(pasts[0], k, filled), _after_past(pasts[1], v, filled)
    result, _ = how.attend(q, k, v, start, mask, attention_bias)
    if keys.shape != values.shape:
        return [result]
    return result, concat([keys.with_rank(5), values.with_rank(5)], 0)


def _turned(x: Tensor, start: Dim, size: int) -> Tensor:
    """The rotary embedding of GPT-NeoX."""
    (size,) = static([size or x.shape[3]])
    x.builder.require_at_most(size, x.shape[3], "the rotary part must fit in a head")
    speeds = x.builder.constant((ROTARY_BASE ** -(np.arange(0, size, 2) / size)).astype(np.float32))
    angles = (positions_along(x, 2) + start).cast(DType.f32) * speeds
    return rotated(x, elementwise("cos", angles), elementwise("sin", angles), interleaved=False)


@microsoft_op("MultiHeadAttention")
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_sequence_length: Dims = (),
    cache_indirection: Tensor | None = None,
    *,
    how: Scoring,
) -> Sequence[Tensor]:
    """Keys and values that come by head are a cache, which has its bias already."""
    check((past_key is None) == (past_value is None), "past_key and past_value must be given together")
    given = _unpacked(query, key, value)
    sizes = [each.shape[1] * each.shape[3] if each.rank == 4 else each.shape[-1] for each in given]
    q, k, v = (
        by_head(each if each.rank == 4 else plus_bias(each, offset), how.num_heads)
        for each, offset in zip(given, _parts(bias, sizes) if bias else [None] * 3, strict=True)
    )
    filled = one_size(past_sequence_length, "past_sequence_length") if past_sequence_length else None
    start = 0 if past_key is None else past_key.shape[2] if filled is None else filled
    (k, keys), (v, values) = _after_past(past_key, k, filled), _after_past(past_value, v, filled)
    if cache_indirection is not None and past_key is not None:
        k, v = (_from_beams(each, cache_indirection, start) for each in (k, v))
    result, scores = how.attend(q, k, v, start, mask, attention_bias)
    return result, keys, values, scores


def _unpacked(query: Tensor, key: Tensor | None, value: Tensor | None) -> list[Tensor]:
    """What is packed has the shape `[batch, sequence, heads, 2 or 3, head size]`."""
    if key is not None and value is not None:
        return [shaped(query, "query", [None] * 3), key, value]
    name, packed, count = ("query", query, 3) if key is None else ("key", key, 2)
    check(value is None, "the input 'key' is missing")
    batch, length, heads, _, size = shaped(packed, name, (None, None, None, count, None)).shape
    parts = unstacked(packed.with_sizes((batch, length, heads, count, size)), 3)
    return [query, *(part.reshape((batch, length, heads * size)) for part in parts)][-3:]


def _from_beams(x: Tensor, indirection: Tensor, past: Dim) -> Tensor:
    """In a beam search, each past position is read from the beam that the table names."""
    (rows, _, total, _), (_, beams, room) = (
        x.shape,
        shaped(indirection, "cache_indirection", [None] * 3).shape,
    )
    x.builder.require_at_most(past, room, "cache_indirection must cover the past")
    own, table = positions_along(x, 0), indirection.reshape((rows, 1, room, 1)).slice(2, 0, past)
    beam = checked_indices(table, beams, from_end=False).pad((0,) * 4, (0, 0, total - past, 0))
    sources = where(positions_along(x, 2) < past, own - elementwise("rem", own, beams) + beam, own)
    return Places((-1, 1, 2, 3), x.shape, [sources]).read(x)
