"""The fused ops that `nn.MultiheadAttention` and `nn.TransformerEncoderLayer` reach in inference."""

import math

from tilewright.base.dtypes import DType
from tilewright.frontend.torch.ops.normalization import layer_norm
from tilewright.frontend.torch.registry import Node, aten_op
from tilewright.frontend.torch.tensors import Number
from tilewright.ir.composites import matmul, mean, softmax, where, widened
from tilewright.ir.composites.activations import gelu
from tilewright.ir.tensor import Tensor, elementwise

KEY_PADDING = 1
"""The type of a mask that is `[batch, keys]`."""


def _linear(x: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    return matmul(x.cast(weights.dtype), weights.transpose((1, 0)), x.dtype.computed_as) + widened(bias)


@aten_op("_native_multi_head_attention")
def multi_head_attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    width: int,
    heads: int,
    in_weights: Tensor,
    in_bias: Tensor,
    out_weights: Tensor,
    out_bias: Tensor,
    mask: Tensor | None,
    need_weights: bool,
    average_weights: bool,
    mask_type: int | None,
) -> list[Tensor]:
    """Even a mask of floats only hides, wherever it is not zero."""

    def projected(number: int, x: Tensor) -> Tensor:
        x = _linear(x, *(each.slice(0, number * width, width) for each in (in_weights, in_bias)))
        return x.reshape((*x.shape[:2], heads, width // heads)).move_axis(2, 1)

    q, k, v = map(projected, range(3), (queries, keys, values))
    scores = matmul(q, k.move_axis(-1, -2)) * (1 / math.sqrt(width // heads))
    if mask is not None:
        if mask.rank == 2 and mask_type == KEY_PADDING:
            mask = mask.reshape((mask.shape[0], 1, 1, mask.shape[1]))
        scores = where(mask.cast(DType.bool), -math.inf, scores)
    weights = softmax(scores, [3])
    result = _linear(matmul(weights, v).move_axis(1, 2).reshape(queries.shape), out_weights, out_bias)
    if not need_weights:
        return [result, queries.builder.iota(0)]
    return [result, mean(weights, [1]) if average_weights else weights]


@aten_op("_transformer_encoder_layer_fwd")
def encoder_layer(
    x: Tensor,
    width: int,
    heads: int,
    in_weights: Tensor,
    in_bias: Tensor,
    out_weights: Tensor,
    out_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    epsilon: Number,
    first_scale: Tensor,
    first_shift: Tensor,
    second_scale: Tensor,
    second_shift: Tensor,
    up_weights: Tensor,
    up_bias: Tensor,
    down_weights: Tensor,
    down_bias: Tensor,
    mask: Tensor | None,
    mask_type: int | None,
    *,
    node: Node,
) -> Tensor:
    def attend(x: Tensor) -> Tensor:
        parameters = in_weights, in_bias, out_weights, out_bias
        return multi_head_attention(x, x, x, width, heads, *parameters, mask, False, False, mask_type)[0]

    def feed_forward(x: Tensor) -> Tensor:
        x = _linear(x, up_weights, up_bias)
        x = gelu(x) if use_gelu else elementwise("max", x, 0)
        return _linear(x, down_weights, down_bias)

    x = widened(x)
    for block, scale, shift in (attend, first_scale, first_shift), (feed_forward, second_scale, second_shift):
        if norm_first:
            x += block(layer_norm(x, [width], scale, shift, epsilon, node=node)[0])
        else:
            x = layer_norm(x + block(x), [width], scale, shift, epsilon, node=node)[0]
    return x
