"""Attention. Its function body guards masked rows between the softmax and the last product, which keeps
the two from being fused. Here the guard follows the product.
"""

import math
from collections.abc import Sequence

from tilewright.base.dtypes import DType
from tilewright.frontend.onnx.registry import Node, onnx_op
from tilewright.frontend.onnx.tensors import dtype_of
from tilewright.ir.composites import concat, matmul, positions_along, shared_heads, softmax, where
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Operand, Tensor, elementwise


@onnx_op("Attention", since=23)
def attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Tensor | None = None,
    past_keys: Tensor | None = None,
    past_values: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    node: Node,
    is_causal: int = 0,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
) -> Sequence[Tensor]:
    check(qk_matmul_output_mode in range(4), f"unknown qk_matmul_output_mode {qk_matmul_output_mode}")
    check(min(left_window_size, right_window_size) >= -1, "a window size cannot be below -1")
    check((past_keys is None) == (past_values is None), "past_key and past_value must be given together")
    check(past_keys is None or lengths is None, "nonpad_kv_seqlen cannot be given with past_key")
    q, k, v = by_head(queries, q_num_heads), by_head(keys, kv_num_heads), by_head(values, kv_num_heads)
    offset: Operand = 0
    if past_keys is not None and past_values is not None:
        k, v, offset = concat([past_keys, k], 2), concat([past_values, v], 2), past_keys.shape[2]
    raw = _scaled_product(q, shared_heads(k, q), scale)
    capped = softcap * elementwise("tanh", raw / softcap) if softcap else raw

    bias, key = _bias(mask, raw), positions_along(raw, 3)
    limits = []
    if lengths is not None:
        lengths = lengths.reshape((raw.shape[0], 1, 1, 1))
        limits, offset = [key < lengths], lengths - q.shape[2]
    query = positions_along(raw, 2) + offset
    if is_causal or right_window_size >= 0:
        limits.append(key <= query + (0 if is_causal else right_window_size))
    if left_window_size >= 0:
        limits.append(key >= query - left_window_size)
    for allowed in limits:
        bias = where(allowed, bias or node.builder.scalar(0, raw.dtype), -math.inf)

    scores = capped if bias is None else capped + bias
    weights = softmax(scores.cast(dtype_of(softmax_precision)) if softmax_precision else scores, [3])
    result = matmul(weights.cast(v.dtype), shared_heads(v, q), q.dtype)
    if bias is not None and (mask or lengths or left_window_size >= 0):
        hidden = elementwise("equal", bias.reduce("max", [3]), -math.inf)
        result, weights = where(hidden, 0, result), where(hidden, 0, weights)
    if queries.rank == 3:
        result = joined_heads(result)
    return result, k, v, [raw, capped, scores, weights][qk_matmul_output_mode].cast(q.dtype)


def _scaled_product(q: Tensor, k: Tensor, scale: float | None) -> Tensor:
    """Narrow floats take half of the scale each, as the standard has it, so that no score overflows."""
    factor = score_factor(q, scale)
    if q.dtype is factor.dtype:
        return matmul(q, k.move_axis(2, 3)) * factor
    root = elementwise("sqrt", factor).cast(q.dtype)
    return matmul(q * root, (k * root).move_axis(2, 3))


def score_factor(q: Tensor, scale: float | None) -> Tensor:
    scalar, wide = q.builder.scalar, q.dtype.computed_as
    return 1 / elementwise("sqrt", scalar(q.shape[3], wide)) if scale is None else scalar(scale, wide)


def by_head(x: Tensor, heads: int | None) -> Tensor:
    """To `[batch, heads, sequence, head size]`."""
    if x.rank == 4:
        x.builder.unify(x.shape[1], heads or x.shape[1], "an input must have the stated number of heads")
        return x
    check(x.rank == 3, f"an input must have three or four axes, not the shape {x.shape}")
    count = heads or 0
    check(count > 0, "inputs with three axes need their numbers of heads, such as q_num_heads")
    return x.reshape((*x.shape[:2], count, x.shape[2] // count)).move_axis(2, 1)


def joined_heads(x: Tensor) -> Tensor:
    """To `[batch, sequence, hidden size]`."""
    batch, heads, length, size = x.shape
    return x.move_axis(1, 2).reshape((batch, length, heads * size))


def _bias(mask: Tensor | None, scores: Tensor) -> Tensor | None:
    """What the mask adds to the scores. It hides the keys that it is too short for."""
    if mask is None:
        return None
    check(mask.rank <= 4, f"the mask cannot have the shape {mask.shape}")
    if mask.dtype is DType.bool:
        mask = where(mask, mask.builder.scalar(0, scores.dtype), -math.inf)
    bias = mask.cast(scores.dtype).with_rank(4)
    mask.builder.require_at_most(bias.shape[3], scores.shape[3], "the mask cannot be longer than the keys")
    bias = bias.pad((0,) * 4, (0, 0, 0, scores.shape[3] - bias.shape[3]), -math.inf)
    return bias.stretchable_to(scores.shape)
