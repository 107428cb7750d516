"""GroupQueryAttention: a decoder's attention, over a cache that each row of the batch has filled so far."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, maximum
from tilewright.frontend.onnx.checks import one_size, shaped
from tilewright.frontend.onnx.ops.attention import by_head, joined_heads
from tilewright.frontend.onnx.ops.microsoft.attention import scaled_scores, with_attention_bias
from tilewright.frontend.onnx.ops.microsoft.domain import microsoft_op
from tilewright.frontend.onnx.ops.microsoft.positions import cached_angles, rotated
from tilewright.frontend.onnx.ops.normalization import rms_normalization
from tilewright.frontend.onnx.registry import Attributes, Dims
from tilewright.ir import primitives as p
from tilewright.ir.composites import matmul, positions_along, shared_heads, softmax, where
from tilewright.ir.composites.places import Places, checked_indices
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor, elementwise


@dataclass(frozen=True, kw_only=True)
class Decoding(Attributes):
    num_heads: int
    kv_num_heads: int
    causal: int = 1
    do_rotary: int = 0
    k_norm_epsilon: float | None = None
    k_quant_type: str = "NONE"
    kv_cache_bit_width: int = 0
    local_window_size: int = -1
    """It counts the query's own position."""
    q_norm_epsilon: float | None = None
    qk_norm_epsilon: float = 1e-6
    qk_output: int = 0
    rotary_interleaved: int = 0
    scale: float = 0.0
    sliding_window_cache: int = 0
    smooth_softmax: int = -1
    softcap: float = 0.0
    v_quant_type: str = "NONE"


@microsoft_op("GroupQueryAttention")
def group_query_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    seqlens_k: Tensor | None = None,
    total_sequence_length: Dims = (),
    cos_cache: Tensor | None = None,
    sin_cache: Tensor | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    q_norm_weight: Tensor | None = None,
    k_norm_weight: Tensor | None = None,
    query_seqlens: Tensor | None = None,
    *,
    how: Decoding,
) -> Sequence[Tensor]:
    """What each row of the batch has its own of, such as `start` and `end`, is `[batch, 1, 1, 1]`."""
    is_quantised = (
        k_scale or v_scale or how.kv_cache_bit_width or {how.k_quant_type, how.v_quant_type} != {"NONE"}
    )
    check(not is_quantised, "a quantised cache is not supported: build the model with a cache of floats")
    check((past_key is None) == (past_value is None), "past_key and past_value must be given together")
    check(how.causal or how.local_window_size == -1, "local_window_size needs causal attention")
    check(how.qk_output in range(3), f"unknown qk_output {how.qk_output}")
    q, k, v = _heads(query, key, value, how)
    builder, (batch, _, length, _) = q.builder, q.shape
    total = one_size(total_sequence_length, "total_sequence_length")
    builder.require_sizes([total])
    check(seqlens_k, "the input 'seqlens_k' is missing")
    assert seqlens_k is not None
    end = checked_indices(seqlens_k.reshape((batch, 1, 1, 1)), total, from_end=False) + 1
    if query_seqlens is None:
        is_prompt = elementwise("equal", builder.scalar(total, DType.i64), length)
        start = where(is_prompt, 0, end - length)
    else:
        is_prompt = builder.scalar(False, DType.bool)
        start = end - checked_indices(query_seqlens.reshape(end.shape), length + 1, from_end=False)
    start = checked_indices(start, total + 1, from_end=False)
    own = start + positions_along(q, 2)

    if q_norm_weight or k_norm_weight:
        q = _normalised(q, q_norm_weight, "q_norm_weight", how.q_norm_epsilon or how.qk_norm_epsilon)
        k = _normalised(k, k_norm_weight, "k_norm_weight", how.k_norm_epsilon or how.qk_norm_epsilon)
    if how.do_rotary:
        positions = (elementwise("min", own, end - 1) if query_seqlens else own).reshape((batch, length))
        if position_ids is not None:
            given = shaped(position_ids, "position_ids", (batch, length)).cast(DType.i64)
            positions = where(is_prompt, given.slice(0, 0, 1).slice(1, 0, 1) + builder.iota(length), given)
        cos, sin = cached_angles(cos_cache, sin_cache, positions)
        q = rotated(q, cos, sin, bool(how.rotary_interleaved))
        cos, sin = (each.slice(2, 0, k.shape[2]) for each in (cos, sin))
        k = rotated(k, cos, sin, bool(how.rotary_interleaved))

    # A layer that shares another's cache brings no keys, and finds those of its own tokens in the past.
    kept = start + (length - k.shape[2])
    if how.sliding_window_cache:
        check(not how.qk_output, "qk_output cannot be used with sliding_window_cache")
        (k, keys, first), (v, values, _) = (
            _slid(past, new, kept, end, how.local_window_size)
            for past, new in ((past_key, k), (past_value, v))
        )
        columns = first + builder.iota(k.shape[2])
        if attention_bias is not None:
            shape = (batch, *attention_bias.shape[1:3], k.shape[2])
            attention_bias = attention_bias.broadcast_to((batch, *attention_bias.shape[1:]))
            attention_bias = Places((0, 1, 2, -1), shape, [columns]).read(attention_bias)
    else:
        keys, values = _appended(past_key, k, kept, total), _appended(past_value, v, kept, total)
        k, v, columns = keys.slice(2, 0, total), values.slice(2, 0, total), builder.iota(total)

    last = elementwise("min", own, end - 1) if how.causal else end - 1
    allowed = columns <= last
    if how.local_window_size >= 0:
        allowed &= columns > last - how.local_window_size
    sink: Tensor | float | None = 0 if how.smooth_softmax == 1 else None
    if head_sink is not None:
        sink = shaped(head_sink, "head_sink", [how.num_heads]).reshape((how.num_heads, 1, 1))
        sink = sink.cast(q.dtype.computed_as)
    result, shown = _attended(q, k, v, allowed, attention_bias, sink, how)
    return [joined_heads(result), keys, values, *[shown.cast(q.dtype)] * bool(how.qk_output)]


def _heads(query: Tensor, key: Tensor | None, value: Tensor | None, how: Decoding) -> list[Tensor]:
    """Without a key and a value, the query holds the heads of all three."""
    counts = how.num_heads, how.kv_num_heads, how.kv_num_heads
    check(min(counts) > 0, "the numbers of heads must be positive")
    batch, length, _ = shaped(query, "query", [None] * 3).shape
    if key is None and value is None:
        packed = by_head(query, sum(counts))
        return [packed.slice(1, sum(counts[:index]), count) for index, count in enumerate(counts)]
    key = shaped(key, "key", (batch, None, None))
    query.builder.unify(key.shape[1] * (key.shape[1] - length), 0, "each query needs a new key, or none does")
    return list(map(by_head, (query, key, shaped(value, "value", key.shape)), counts))


def _normalised(x: Tensor, weight: Tensor | None, name: str, epsilon: float) -> Tensor:
    return rms_normalization(x, shaped(weight, name, x.shape[3:]), epsilon=epsilon).cast(x.dtype)


def _appended(past: Tensor | None, new: Tensor, kept: Tensor, total: Dim) -> Tensor:
    """`kept` rows of the past, the new ones, and zeros. It has `total` rows, or as many as a longer past."""
    batch, heads, _, size = new.shape
    past = new.slice(2, 0, 0) if past is None else shaped(past, "past", (batch, heads, None, size))
    room, kept = past.shape[2], checked_indices(kept, past.shape[2] + 1, from_end=False)
    roomy = past.pad((0,) * 4, (0, 0, maximum(total, room) - room, 0))
    cleared = where(positions_along(roomy, 2) < kept, roomy, 0)
    return cleared.apply(
        p.Scatter("replace", (0, 1, -1, 3), unique=True), new, kept + positions_along(new, 2)
    )


def _slid(past: Tensor | None, new: Tensor, kept: Tensor, end: Tensor, window: int) -> tuple[Tensor, ...]:
    """For a cache of only the latest rows: those to attend to, the next cache, and where the former start.

    A full cache drops as many rows at once as leave the rest of a window.
    """
    past = shaped(past, "past", [None] * 4)
    room = past.shape[2]
    check(window > 0, "sliding_window_cache needs a local_window_size")
    new.builder.require_at_most(window, room, "the cache must hold a window")

    def dropped(count: Tensor) -> Tensor:
        return elementwise("max", count - window, 0) / (room - window + 1) * (room - window + 1)

    first = dropped(kept)
    rows = _appended(past, new, kept - first, room + new.shape[2])
    present = Places(
        (0, 1, -1, 3),
        (*rows.shape[:2], room, rows.shape[3]),
        [dropped(end) - first + positions_along(past, 2)],
    )
    return rows, present.read(rows), first


def _attended(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    allowed: Tensor,
    bias: Tensor | None,
    sink: Tensor | float | None,
    how: Decoding,
) -> tuple[Tensor, Tensor]:
    """With what `qk_output` asks for. A sink is the score of one more key, whose value is zero."""
    total, extra = k.shape[2], int(sink is not None)
    k, v = (each.pad((0,) * 4, (0, 0, extra, 0)) for each in (k, v))
    scores = scaled_scores(q, k, how.scale)
    if how.softcap > 0:
        scores = how.softcap * elementwise("tanh", scores / how.softcap)
    if bias is not None:
        q.builder.require_at_most(total, bias.shape[-1], "attention_bias must cover the sequence")
        scores = with_attention_bias(scores, bias.slice(-1, 0, total).pad((0,) * 4, (0, 0, 0, extra)))
    allowed = allowed.pad((0,) * 4, (0, 0, 0, extra))
    masked = where(allowed, scores, -math.inf)
    if sink is not None:
        masked = where(positions_along(scores, 3) < total, masked, sink)
    weights = softmax(masked, [3])
    shown = weights if how.qk_output == 2 else where(allowed, scores, 0)
    return matmul(weights.cast(v.dtype), shared_heads(v, q)), shown.slice(3, 0, total)
