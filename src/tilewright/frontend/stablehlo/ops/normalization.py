"""Batch normalisation."""

from tilewright.frontend.stablehlo.ops.shaping import spread
from tilewright.frontend.stablehlo.registry import hlo_op
from tilewright.ir.composites import deviations, mean, widened
from tilewright.ir.composites.axes import without
from tilewright.ir.tensor import Tensor, elementwise


def _per_feature(x: Tensor, axis: int, *vectors: Tensor) -> list[Tensor]:
    return [spread(widened(vector), [axis], x.rank) for vector in vectors]


def _vectors(x: Tensor, axis: int, *statistics: Tensor) -> list[Tensor]:
    return [each.reshape((x.shape[axis],)).cast(x.dtype) for each in statistics]


@hlo_op("batch_norm_inference")
def batch_norm_inference(
    x: Tensor,
    scale: Tensor,
    offset: Tensor,
    average: Tensor,
    variance: Tensor,
    *,
    epsilon: float,
    feature_index: int,
) -> Tensor:
    scale, offset, average, variance = _per_feature(x, feature_index, scale, offset, average, variance)
    gain = scale / elementwise("sqrt", variance + epsilon)
    return ((widened(x) - average) * gain + offset).cast(x.dtype)


@hlo_op("batch_norm_training")
def batch_norm_training(
    x: Tensor, scale: Tensor, offset: Tensor, *, epsilon: float, feature_index: int
) -> list[Tensor]:
    scale, offset = _per_feature(x, feature_index, scale, offset)
    axes = without(range(x.rank), [feature_index])
    centred, average = deviations(widened(x), axes)
    variance = mean(centred * centred, axes)
    result = centred * (scale / elementwise("sqrt", variance + epsilon)) + offset
    return [result.cast(x.dtype), *_vectors(x, feature_index, average, variance)]


@hlo_op("batch_norm_grad")
def batch_norm_grad(
    x: Tensor,
    scale: Tensor,
    average: Tensor,
    variance: Tensor,
    gradient: Tensor,
    *,
    epsilon: float,
    feature_index: int,
) -> list[Tensor]:
    scale, average, variance = _per_feature(x, feature_index, scale, average, variance)
    axes, gradient = without(range(x.rank), [feature_index]), widened(gradient)
    deviation = elementwise("sqrt", variance + epsilon)
    normalised = (widened(x) - average) / deviation
    weighted = gradient * normalised
    of_x = scale / deviation * (gradient - mean(gradient, axes) - normalised * mean(weighted, axes))
    sums = weighted.reduce("add", axes), gradient.reduce("add", axes)
    return [of_x.cast(x.dtype), *_vectors(x, feature_index, *sums)]
