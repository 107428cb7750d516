"""Rotary embeddings and relative position biases."""

import math
from dataclasses import dataclass

import numpy as np

from tilewright.base.dtypes import DType
from tilewright.frontend.onnx.checks import one_size, shaped
from tilewright.frontend.onnx.ops.attention import by_head, joined_heads
from tilewright.frontend.onnx.ops.microsoft.activations import halves
from tilewright.frontend.onnx.ops.microsoft.domain import microsoft_op, plus_bias
from tilewright.frontend.onnx.registry import Attributes, Dims, Ints
from tilewright.ir.composites import concat, matmul, take, where, widened
from tilewright.ir.composites.mathematics import logistic
from tilewright.ir.composites.places import Places, checked_indices
from tilewright.ir.primitives import check, static
from tilewright.ir.tensor import Tensor, elementwise


def rotated(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    """Turns the first pairs of each head of `[batch, heads, sequence, head size]`, one for each angle."""
    size, turned = x.shape[3], 2 * cos.shape[-1]
    x.builder.require_at_most(turned, size, "the rotary part must fit in a head")
    real, imaginary = halves(widened(x.slice(3, 0, turned)), interleaved)
    cos, sin = (each.cast(real.dtype).stretchable_to(real.shape) for each in (cos, sin))
    parts = [(real * cos - imaginary * sin).cast(x.dtype), (real * sin + imaginary * cos).cast(x.dtype)]
    if interleaved:
        parts = [
            concat([part.reshape((*part.shape, 1)) for part in parts], 4).reshape((*x.shape[:3], turned))
        ]
    return concat([*parts, x.slice(3, turned, size - turned)], 3)


def cached_angles(cos: Tensor | None, sin: Tensor | None, positions: Tensor) -> tuple[Tensor, Tensor]:
    """The rows of both caches for positions of `[batch, sequence]`, the same for each head."""
    cos = shaped(cos, "cos_cache", (None, None))
    rows = checked_indices(positions, cos.shape[0], from_end=False)
    rows = rows.reshape((rows.shape[0], 1, rows.shape[1]))
    return take(cos, rows, 0), take(shaped(sin, "sin_cache", cos.shape), rows, 0)


@dataclass(frozen=True, kw_only=True)
class Rotation(Attributes):
    interleaved: int = 0
    is_packed_batching: int = 0
    """It only lifts a check of the sequence's length, and we check each position."""
    num_heads: int = 0
    rotary_embedding_dim: int = 0
    scale: float = 1.0

    def heads_of(self, x: Tensor, cache: Tensor) -> Tensor:
        check(self.rotary_embedding_dim >= 0, "rotary_embedding_dim cannot be negative")
        if x.rank == 4:
            return x
        check(self.num_heads or not self.rotary_embedding_dim, "rotary_embedding_dim needs num_heads")
        hidden, pairs = static((x.shape[-1], cache.shape[-1]))
        return by_head(x, self.num_heads or hidden // (2 * pairs))

    def cache(self, heads: Tensor, given: Tensor) -> Tensor:
        """With an angle for each pair that turns. A wider one is read as if its rows were that short."""
        rows, width = shaped(given, "cos_cache and sin_cache", (None, None)).shape
        pairs = (self.rotary_embedding_dim or heads.shape[3]) // 2
        if width == pairs:
            return given
        given.builder.unify(width, heads.shape[3] // 2, "the caches need an angle for each pair of a head")
        given.builder.require_at_most(pairs, width, "the rotary part must fit in a head")
        return given.reshape((rows * width,)).slice(0, 0, rows * pairs).reshape((rows, pairs))


@microsoft_op("RotaryEmbedding")
def rotary_embedding(x: Tensor, position_ids: Tensor, cos: Tensor, sin: Tensor, *, how: Rotation) -> Tensor:
    """A lone position is that of the first token. ONNX Runtime's kernels make no use of `scale`."""
    heads = how.heads_of(x, cos)
    batch, _, length, _ = heads.shape
    if position_ids.rank < 2:
        positions = position_ids.reshape(()).cast(DType.i64) + x.builder.iota(length).with_rank(2)
    else:
        positions = position_ids.stretchable_to((batch, length))
    cos, sin = cached_angles(how.cache(heads, cos), how.cache(heads, sin), positions)
    result = rotated(heads, cos, sin, bool(how.interleaved))
    return result if x.rank == 4 else joined_heads(result)


@microsoft_op("MRotaryEmbedding")
def multimodal_rotary_embedding(
    x: Tensor,
    position_ids: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    mrope_section: Ints,
    mrope_layout: int = 0,
    how: Rotation,
) -> Tensor:
    """A token has a time, a row and a column, and each pair turns by one of the three."""
    heads = how.heads_of(x, cos)
    cos, sin = how.cache(heads, cos), how.cache(heads, sin)
    (batch, _, length, _), (count,) = heads.shape, static(cos.shape[1:])
    suits = len(mrope_section) == 3 and min(mrope_section) >= 0 and sum(mrope_section) == count
    check(suits, f"mrope_section must be three sizes that add up to {count}")
    check(mrope_layout in (0, 1), f"unknown mrope_layout {mrope_layout}")
    if mrope_layout:
        streams = np.array([n % 3 if n // 3 < mrope_section[n % 3] else 0 for n in range(count)], np.int64)
    else:
        streams = np.repeat(np.arange(3, dtype=np.int64), mrope_section)
    positions = shaped(position_ids, "position_ids", (3, batch, length))
    rows = checked_indices(positions, cos.shape[0], from_end=False).move_axis(0, -1)
    shape = (batch, 1, length, count)
    places = Places((-1, 3), shape, [take(rows, x.builder.constant(streams), 2).reshape(shape)])
    cos, sin = (widened(places.read(each)) * how.scale for each in (cos, shaped(sin, "sin_cache", cos.shape)))
    result = rotated(heads, cos, sin, bool(how.interleaved))
    return result if x.rank == 4 else joined_heads(result)


@microsoft_op("RelativePositionBias")
def relative_position_bias(
    table: Tensor, query_length: Dims, key_length: Dims, *, max_distance: int, is_bidirectional: int = 0
) -> Tensor:
    """T5's. The table's shape says buckets by heads, but its elements lie head by head."""
    builder, (buckets, heads) = table.builder, static(shaped(table, "bias_table", (None, None)).shape)
    queries, keys = one_size(query_length, "query_length"), one_size(key_length, "key_length")
    builder.require_sizes([queries, keys])
    each_way = buckets // 2 if is_bidirectional else buckets
    exact = each_way // 2
    check(0 < exact < max_distance, f"{buckets} buckets do not suit a max_distance of {max_distance}")
    ahead = builder.iota(keys) - builder.iota(queries).reshape((queries, 1))
    distance = elementwise("abs", ahead) if is_bidirectional else elementwise("max", -ahead, 0)
    bucket = elementwise("min", distance, exact)
    for step in range(1, each_way - exact):
        # Counting the edges passed needs no logarithm, whose last digit would decide a bucket.
        edge = math.ceil(exact * (max_distance / exact) ** (step / (each_way - exact)) - 1e-9)
        bucket += (distance >= edge).cast(DType.i64)
    if is_bidirectional:
        bucket = where(ahead > 0, bucket + each_way, bucket)
    return take(table.reshape((heads, buckets)), bucket, 1).with_rank(4)


@microsoft_op("GatedRelativePositionBias")
def gated_relative_position_bias(
    query: Tensor,
    query_bias: Tensor,
    rel_pos: Tensor,
    weight: Tensor,
    bias: Tensor,
    eco_a: Tensor,
    *,
    num_heads: int,
) -> Tensor:
    heads = by_head(plus_bias(widened(shaped(query, "query_layer", [None] * 3)), query_bias), num_heads)
    logits = plus_bias(matmul(heads, widened(weight)), bias)
    update, reset = (logistic(half.reduce("add", [3])) for half in halves(logits))
    gate = update * (reset * widened(shaped(eco_a, "eco_a", (1, num_heads, 1, 1))) - 1) + 2
    return (gate * widened(rel_pos)).cast(query.dtype)
