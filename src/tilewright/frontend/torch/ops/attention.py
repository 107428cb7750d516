"""Scaled dot-product attention, in the forms that PyTorch picks for a CPU and for CUDA."""

import math

from tilewright.frontend.torch.registry import Node, aten_op
from tilewright.frontend.torch.tensors import Number
from tilewright.ir.composites import matmul, positions_along, shared_heads, softmax, where, widened
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor, elementwise


def _factor(queries: Tensor, scale: Number | None, node: Node) -> Tensor:
    wide = queries.dtype.computed_as
    if scale is None:
        return 1 / elementwise("sqrt", node.tensor(queries.shape[-1], wide))
    return node.tensor(scale, wide)


def _scores(queries: Tensor, keys: Tensor, mask: Tensor | None, is_causal: bool, factor: Tensor) -> Tensor:
    scores = matmul(queries, shared_heads(keys, queries).move_axis(-1, -2), factor.dtype) * factor
    scores = scores if mask is None else scores + mask.cast(scores.dtype)
    if is_causal:
        scores = where(positions_along(scores, 3) <= positions_along(scores, 2), scores, -math.inf)
    return scores


@aten_op("_scaled_dot_product_flash_attention_for_cpu")
def attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    dropout: Number,
    is_causal: bool,
    *,
    attn_mask: Tensor | None,
    scale: Number | None,
    node: Node,
) -> list[Tensor]:
    """The second result is the logarithm of each softmax's sum, or 0 for a query that sees no key."""
    check(dropout == 0, "it does not take dropout")
    scores = _scores(queries, keys, attn_mask, is_causal, _factor(queries, scale, node))
    weights = softmax(scores, [3], hidden_to_zero=True).cast(values.dtype)
    peak = scores.reduce("max", [3])
    total = elementwise("log", elementwise("exp", scores - peak).reduce("add", [3])) + peak
    return [
        matmul(weights, shared_heads(values, queries)),
        where(elementwise("equal", peak, -math.inf), 0, total),
    ]


@aten_op("_scaled_dot_product_flash_attention_for_cpu_backward")
def attention_backward(
    gradient: Tensor,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    result: Tensor,
    log_totals: Tensor,
    dropout: Number,
    is_causal: bool,
    *,
    attn_mask: Tensor | None,
    scale: Number | None,
    node: Node,
) -> list[Tensor]:
    check(dropout == 0, "it does not take dropout")
    gradient, queries, keys, values, result = map(widened, (gradient, queries, keys, values, result))
    factor = _factor(queries, scale, node)
    scores = _scores(queries, keys, attn_mask, is_causal, factor)
    weights = elementwise("exp", scores - log_totals.reshape((*log_totals.shape, 1)))
    of_weights = matmul(gradient, shared_heads(values, queries).move_axis(-1, -2))
    of_scores = weights * (of_weights - (gradient * result).reduce("add", [3])) * factor

    def for_each_shared_head(left: Tensor, right: Tensor) -> Tensor:
        """The queries of a group's heads count as further queries of one."""
        batch, heads, count, _ = left.shape
        shape = (batch, keys.shape[1], heads // keys.shape[1] * count)
        left, right = (x.reshape((*shape, x.shape[3])) for x in (left, right))
        return matmul(left.move_axis(-1, -2), right)

    return [
        matmul(of_scores, shared_heads(keys, queries)),
        for_each_shared_head(of_scores, queries),
        for_each_shared_head(weights, gradient),
    ]
