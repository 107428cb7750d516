"""Softmax and the normalisations. Their backward forms are PyTorch's decompositions."""

from collections.abc import Sequence
from typing import Any

from tilewright.base.symbolic import Dim, product
from tilewright.frontend.torch.axes import axes_of
from tilewright.frontend.torch.registry import Node, aten_op, decomposed
from tilewright.frontend.torch.tensors import Number
from tilewright.ir import composites
from tilewright.ir.composites import mathematics, widened
from tilewright.ir.composites.normalization import (
    Standardized,
    affine,
    reciprocal_root,
    standardized,
)
from tilewright.ir.tensor import Tensor


@aten_op("_softmax")
def softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return composites.softmax(widened(x), axes_of(dim, x))


@aten_op("_safe_softmax")
def safe_softmax(x: Tensor, dim: int, dtype: object, *, node: Node) -> Tensor:
    return composites.softmax(x.cast(node.dtype), axes_of(dim, x), hidden_to_zero=True)


@aten_op("_log_softmax")
def log_softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return mathematics.log_softmax(widened(x), axes_of(dim, x))


def _standardized(x: Tensor, axes: Sequence[int], epsilon: Number, node: Node) -> Standardized:
    return standardized(widened(x), axes, node.tensor(epsilon, x.dtype.computed_as))


def _per_channel(x: Tensor, *vectors: Tensor | None) -> list[Tensor | None]:
    return [
        each and each.reshape((1, x.shape[1], *[1] * (x.rank - 2))).cast(x.dtype.computed_as)
        for each in vectors
    ]


@aten_op("native_layer_norm")
def layer_norm(
    x: Tensor, shape: Sequence[Dim], scale: Tensor | None, bias: Tensor | None, epsilon: Number, *, node: Node
) -> list[Tensor]:
    normal, average, reciprocal, _ = _standardized(x, range(x.rank - len(shape), x.rank), epsilon, node)
    return [affine(normal, scale, bias), average, reciprocal]


@aten_op("native_group_norm")
def group_norm(
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    batch: Dim,
    channels: Dim,
    area: Dim,
    groups: int,
    epsilon: Number,
    *,
    node: Node,
) -> list[Tensor]:
    grouped = x.reshape((x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    normal, average, reciprocal, _ = _standardized(grouped, range(2, grouped.rank), epsilon, node)
    return [affine(normal.reshape(x.shape), *_per_channel(x, scale, bias)), average, reciprocal]


@aten_op("_native_batch_norm_legit_functional")
def batch_norm(
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    training: bool,
    momentum: Number,
    epsilon: Number,
    *,
    node: Node,
) -> list[Tensor | None]:
    """The result, what the backward form needs of the batch, and the new running statistics."""
    scale, bias, old_mean, old_variance = _per_channel(x, scale, bias, running_mean, running_variance)
    if not training:
        assert old_mean and old_variance
        factor = affine(reciprocal_root(old_variance, node.tensor(epsilon, old_variance.dtype)), scale, None)
        result = affine(widened(x), factor, affine(-old_mean * factor, None, bias))
        unused = [node.builder.scalar(0, x.dtype).broadcast_to(node.sizes.shape(node.fx.meta["val"][1]))] * 2
        return [result, *unused, running_mean, running_variance]
    axes = [0, *range(2, x.rank)]
    normal, average, reciprocal, variance = _standardized(x, axes, epsilon, node)
    results = [affine(normal, scale, bias), average, reciprocal]
    if not (old_mean and old_variance):
        return [*results, None, None]
    count, rate = product(x.shape[axis] for axis in axes), node.tensor(momentum, variance.dtype)
    unbiased = variance * count / (count - 1)
    return [
        *results,
        *(old * (1 - rate) + new * rate for old, new in ((old_mean, average), (old_variance, unbiased))),
    ]


@aten_op("_native_batch_norm_legit_no_training")
def batch_norm_for_inference(x: Tensor, *arguments: Tensor, node: Node) -> list[Tensor | None]:
    scale, bias, average, variance, momentum, epsilon = arguments
    return batch_norm(x, scale, bias, average, variance, False, momentum, epsilon, node=node)[:3]


@aten_op("_native_batch_norm_legit.no_stats")
def batch_norm_without_statistics(x: Tensor, *arguments: Any, node: Node) -> list[Tensor | None]:
    scale, bias, training, momentum, epsilon = arguments
    return batch_norm(x, scale, bias, None, None, training, momentum, epsilon, node=node)[:3]


@aten_op("_weight_norm_interface_backward")
def weight_norm_backward(gradient: Tensor, x: Tensor, gain: Tensor, norms: Tensor, dim: int) -> list[Tensor]:
    gradient, x, gain, norms = map(widened, (gradient, x, gain, norms))
    along = (gradient * x).reduce("add", [axis for axis in range(x.rank) if axis != dim]) / norms
    return [gain / norms * (gradient - x * (along / norms)), along]


decomposed("batch_norm_backward", "_batch_norm_no_update", "_batch_norm_with_update_functional")
