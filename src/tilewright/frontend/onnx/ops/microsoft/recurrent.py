"""The layers of hybrid language models whose state has a fixed size."""

from collections.abc import Sequence

from tilewright.base.symbolic import Dim
from tilewright.frontend.onnx.checks import shaped
from tilewright.frontend.onnx.ops.activations import swish
from tilewright.frontend.onnx.ops.attention import by_head, joined_heads, score_factor
from tilewright.frontend.onnx.ops.microsoft.domain import microsoft_op
from tilewright.frontend.onnx.ops.windows import Sliding, conv
from tilewright.ir import primitives as p
from tilewright.ir.composites import concat, shared_heads, take, widened
from tilewright.ir.composites.activations import softplus
from tilewright.ir.composites.mathematics import logistic
from tilewright.ir.control import repeat
from tilewright.ir.primitives import check, static
from tilewright.ir.tensor import Tensor, elementwise

UPDATE_RULES = ("linear", "gated", "delta", "gated_delta")
NO_WINDOW = "a state_window is not supported: build the model without it"


def _state(past: Tensor | None, shape: Sequence[Dim], like: Tensor) -> Tensor:
    if past is None:
        return like.builder.scalar(0, like.dtype).broadcast_to(shape)
    return shaped(past, "past_state", shape).cast(like.dtype)


@microsoft_op("CausalConvWithState")
def causal_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    past: Tensor | None = None,
    *,
    activation: str = "none",
    channels_last: int = 0,
    dilation: int = 1,
    ndim: int = 1,
    state_window: int = 0,
) -> Sequence[Tensor]:
    check(activation in ("none", "silu", "swish"), f"unknown activation '{activation}'")
    check(ndim == 1, f"ndim must be 1, as in ONNX Runtime, not {ndim}")
    check(dilation > 0, f"dilation must be positive, not {dilation}")
    check(not state_window, NO_WINDOW)
    channels, _, taps = static(shaped(weight, "weight", (None, 1, None)).shape)
    time, kept = 1 if channels_last else 2, (taps - 1) * dilation
    x = shaped(x, "input", [None] * (max(x.rank, 3) if channels_last else 3))
    whole = concat([_state(past, (*x.shape[:time], kept, *x.shape[time + 1 :]), x), x], time)
    signal = whole.reshape((*whole.shape[:2], channels)).move_axis(2, 1) if channels_last else whole
    window = Sliding(dilations=(dilation,))
    result = conv(widened(signal), widened(weight), bias and widened(bias), group=channels, window=window)
    result = (result if activation == "none" else swish(result)).cast(x.dtype).move_axis(2, time)
    return result.reshape(x.shape), whole.slice(time, x.shape[time], kept)


@microsoft_op("LinearAttentionGate")
def linear_attention_gate(
    a: Tensor, dt_bias: Tensor, decay_scale: Tensor, b: Tensor | None = None
) -> Sequence[Tensor]:
    offset, scale = shaped(dt_bias, "dt_bias", a.shape[-1:]), shaped(decay_scale, "decay_scale", a.shape[-1:])
    decay = (scale * softplus(widened(a) + offset)).cast(a.dtype)
    return [decay] if b is None else [decay, logistic(widened(b)).cast(b.dtype)]


@microsoft_op("LinearAttention")
def linear_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    past: Tensor | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    chunk_size: int = 64,
    scale: float = 0.0,
    state_window: int = 0,
    update_rule: str = "gated_delta",
) -> Sequence[Tensor]:
    """Token by token, so `chunk_size`, a hint for speed, has no use. The keys may have fewer heads."""
    check(update_rule in UPDATE_RULES, f"unknown update_rule '{update_rule}'")
    check(not state_window, NO_WINDOW)
    batch, length, _ = shaped(query, "query", [None] * 3).shape

    def per_token(x: Tensor | None, name: str) -> Tensor:
        return widened(shaped(x, name, (batch, length, None)))

    q, v = by_head(widened(query), q_num_heads), by_head(per_token(value, "value"), kv_num_heads)
    key_size, depth = static((key.shape[-1], q.shape[3]))
    k = shared_heads(by_head(per_token(key, "key"), key_size // depth), v)
    q = (q if q_num_heads > kv_num_heads else shared_heads(q, v)) * score_factor(q, scale or None)
    fading = by_head(per_token(decay, "decay"), kv_num_heads) if "gated" in update_rule else None
    rates = per_token(beta, "beta").move_axis(2, 1) if "delta" in update_rule else None

    def step(index: Tensor, state: Tensor, results: Tensor) -> Sequence[Tensor]:
        def column(x: Tensor) -> Tensor:
            now = take(x, index, 2)
            return now.reshape((*now.shape, *[1] * (4 - now.rank)))

        if fading is not None:
            state *= elementwise("exp", column(fading)).stretchable_to(state.shape)
        written = column(v).move_axis(2, 3)
        if rates is not None:
            written = column(rates) * (written - (state * column(k)).reduce("add", [2]))
        state += column(k) * written
        read = (shared_heads(state, q) * column(q)).reduce("add", [2])
        return state, results.apply(p.Scatter("replace", (0, 1, -1, 3), unique=True), read, index)

    initial = (
        _state(past, (batch, kv_num_heads, depth, v.shape[3]), v),
        _state(None, (*q.shape[:3], v.shape[3]), v),
    )
    state, results = repeat(length, step, initial)
    return joined_heads(results.cast(query.dtype)), state.cast((past or query).dtype)
