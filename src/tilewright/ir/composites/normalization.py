"""What the normalisations share. Statistics keep the reduced axes."""

from collections.abc import Sequence
from typing import NamedTuple

from tilewright.ir.composites import deviations, mean
from tilewright.ir.tensor import Operand, Tensor, elementwise


class Standardized(NamedTuple):
    normal: Tensor
    mean: Tensor
    reciprocal: Tensor
    """Of the deviation."""
    variance: Tensor


def standardized(x: Tensor, axes: Sequence[int], epsilon: Operand) -> Standardized:
    centred, average = deviations(x, axes)
    variance = mean(centred * centred, axes)
    reciprocal = reciprocal_root(variance, epsilon)
    return Standardized(centred * reciprocal, average, reciprocal, variance)


def reciprocal_rms(x: Tensor, axes: Sequence[int], epsilon: Operand) -> Tensor:
    return reciprocal_root(mean(x * x, axes), epsilon)


def reciprocal_root(variance: Tensor, epsilon: Operand) -> Tensor:
    return 1 / elementwise("sqrt", variance + epsilon)


def affine(x: Tensor, scale: Tensor | None, bias: Tensor | None) -> Tensor:
    """In the type and the shape of `x`."""
    x = x if scale is None else x * scale.cast(x.dtype).stretchable_to(x.shape)
    return x if bias is None else x + bias.cast(x.dtype).stretchable_to(x.shape)
