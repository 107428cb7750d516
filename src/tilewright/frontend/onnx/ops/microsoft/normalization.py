"""Normalisations with the sums, look-ups and gates around them."""

from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.base.dtypes import DType
from tilewright.frontend.onnx.checks import shaped
from tilewright.frontend.onnx.ops.activations import swish
from tilewright.frontend.onnx.ops.microsoft.domain import microsoft_op, plus_bias
from tilewright.frontend.onnx.ops.normalization import (
    axes_from,
    group_normalization,
    layer_normalization,
    rms_normalization,
    stashed,
)
from tilewright.frontend.onnx.registry import Attributes, onnx_op
from tilewright.frontend.onnx.standard import TensorProto
from tilewright.frontend.onnx.tensors import dtype_of
from tilewright.ir.composites import take, widened
from tilewright.ir.composites.mathematics import logistic
from tilewright.ir.composites.normalization import affine, reciprocal_rms
from tilewright.ir.composites.places import checked_indices
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor, elementwise


@onnx_op("SimplifiedLayerNormalization", since=1)
def simplified_layer_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = TensorProto.FLOAT
) -> Sequence[Tensor]:
    wide = stashed(x, stash_type)
    reciprocal = reciprocal_rms(wide, axes_from(axis, x), epsilon)
    return affine(wide * reciprocal, scale, None).cast(scale.dtype), reciprocal.cast(dtype_of(stash_type))


@microsoft_op("SkipLayerNormalization")
def skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> Sequence[Tensor]:
    total = _with_skip(x, skip, bias)
    result, *statistics = layer_normalization(total, gamma, beta, epsilon=epsilon)
    return result.cast(x.dtype), *statistics, total.cast(x.dtype)


@microsoft_op("SkipSimplifiedLayerNormalization")
def skip_simplified_layer_normalization(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> Sequence[Tensor]:
    total = _with_skip(x, skip, bias)
    result, reciprocal = simplified_layer_normalization(total, gamma, epsilon=epsilon)
    no_mean = x.builder.scalar(0, DType.f32).broadcast_to(reciprocal.shape)
    return result.cast(x.dtype), no_mean, reciprocal, total.cast(x.dtype)


def _with_skip(x: Tensor, skip: Tensor, bias: Tensor | None) -> Tensor:
    return plus_bias(widened(x), bias) + widened(skip).stretchable_to(x.shape)


@microsoft_op("EmbedLayerNormalization")
def embed_layer_normalization(
    input_ids: Tensor,
    segment_ids: Tensor | None = None,
    word_embedding: Tensor | None = None,
    position_embedding: Tensor | None = None,
    segment_embedding: Tensor | None = None,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> Sequence[Tensor]:
    """The second result counts the ones in each row of the mask. `mask_index_type` declares its shape."""
    builder, (batch, length) = input_ids.builder, shaped(input_ids, "input_ids", (None, None)).shape
    words = shaped(word_embedding, "word_embedding", (None, None))
    hidden = words.shape[1]
    total = _rows(words, input_ids)
    if segment_ids or segment_embedding:
        segments = shaped(segment_embedding, "segment_embedding", (None, hidden))
        total += _rows(segments, shaped(segment_ids, "segment_ids", (batch, length)))
    places = shaped(position_embedding, "position_embedding", (None, hidden))
    if position_ids is None:
        builder.require_at_most(length, places.shape[0], "each position needs an embedding")
        total += widened(places.slice(0, 0, length))
    else:
        total += _rows(places, shaped(position_ids, "position_ids", (None, length))).stretchable_to(
            total.shape
        )
    gamma, beta = shaped(gamma, "gamma", (hidden,)), shaped(beta, "beta", (hidden,))
    result, _, _ = layer_normalization(total, gamma, beta, epsilon=epsilon)
    if mask is None:
        counts = builder.scalar(0, DType.i32).broadcast_to((batch,))
    else:
        ones = elementwise("equal", shaped(mask, "mask", (batch, length)), 1)
        counts = ones.cast(DType.i32).reduce("add", [1]).reshape((batch,))
    return result.cast(words.dtype), counts, total.cast(words.dtype)


def _rows(table: Tensor, indices: Tensor) -> Tensor:
    return widened(take(table, checked_indices(indices, table.shape[0], from_end=False), 0))


@microsoft_op("GatedRMSNorm")
def gated_rms_norm(
    x: Tensor, scale: Tensor, gate: Tensor, *, activation: str = "silu", epsilon: float = 1e-5
) -> Tensor:
    """Each run of as many elements as `scale` has is normalised apart."""
    check(activation in ("silu", "swish", "sigmoid"), f"unknown activation '{activation}'")
    (size,), gate = shaped(scale, "scale", [None]).shape, widened(shaped(gate, "gate", x.shape))
    runs = x.reshape((*x.shape[:-1], x.shape[-1] // size, size))
    normal = rms_normalization(runs, widened(scale), epsilon=epsilon).reshape(x.shape)
    return (normal * (logistic(gate) if activation == "sigmoid" else swish(gate))).cast(x.dtype)


@dataclass(frozen=True, kw_only=True)
class Grouping(Attributes):
    activation: int
    groups: int
    channels_last: int = 1
    epsilon: float = 1e-5


@microsoft_op("GroupNorm")
def group_norm(x: Tensor, gamma: Tensor, beta: Tensor, *, how: Grouping) -> Tensor:
    check(how.activation in (0, 1), f"activation must be 0, or 1 for SiLU, not {how.activation}")
    channels = -1 if how.channels_last else 1
    image = widened(shaped(x, "X", [None] * 4)).move_axis(channels, 1)
    normal = group_normalization(image, gamma, beta, num_groups=how.groups, epsilon=how.epsilon)
    return (swish(normal) if how.activation else normal).cast(x.dtype).move_axis(1, channels)


@microsoft_op("SkipGroupNorm")
def skip_group_norm(
    x: Tensor, gamma: Tensor, beta: Tensor, skip: Tensor, bias: Tensor | None = None, *, how: Grouping
) -> Sequence[Tensor]:
    channels = -1 if how.channels_last else 1
    pixels = (
        skip.reshape((skip.shape[0], 1, 1, skip.shape[1])) if skip.rank == 2 else skip.move_axis(channels, -1)
    )
    total = _with_skip(x.move_axis(channels, -1), pixels, bias).move_axis(-1, channels)
    return group_norm(total, gamma, beta, how=how).cast(x.dtype), total.cast(x.dtype)
