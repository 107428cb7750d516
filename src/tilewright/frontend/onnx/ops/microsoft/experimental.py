"""Ops of the default domain that the standard dropped, or never had, and ONNX Runtime still runs."""

import numpy as np

from tilewright.frontend.onnx.checks import shaped
from tilewright.frontend.onnx.ops.slicing import slice_axes
from tilewright.frontend.onnx.registry import Dims, Ints, onnx_op
from tilewright.ir.composites.activations import softplus
from tilewright.ir.composites.mathematics import rounded_once
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor, elementwise


@onnx_op("Affine", since=1)
@rounded_once
def affine(x: Tensor, *, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    return alpha * x + beta


@onnx_op("Scale", since=1)
def scaled(x: Tensor, *, scale: float = 1.0) -> Tensor:
    return scale * x


@onnx_op("ScaledTanh", since=1)
@rounded_once
def scaled_tanh(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return alpha * elementwise("tanh", beta * x)


@onnx_op("ParametricSoftplus", since=1)
@rounded_once
def parametric_softplus(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return alpha * softplus(beta * x)


@onnx_op("ImageScaler", since=1)
@rounded_once
def image_scaler(x: Tensor, *, bias: tuple[float, ...], scale: float = 1.0) -> Tensor:
    x = shaped(x, "input", (None, len(bias), None, None))
    return scale * x + x.builder.constant(np.array(bias, x.dtype.numpy).reshape(-1, 1, 1))


@onnx_op("Crop", since=1)
def crop(x: Tensor, *, border: Ints, scale: Ints = ()) -> Tensor:
    """`border` is left, top, right and bottom. `scale` is the height and width to keep."""
    check(len(border) == 4 and len(scale) in (0, 2), "border needs four values, and scale two")
    check(min(border + scale) >= 0, "border and scale cannot be negative")
    x, (left, top, right, bottom) = shaped(x, "input", [None] * 4), border
    for axis, before, after in ((2, top, bottom), (3, left, right)):
        size = scale[axis - 2] if scale else x.shape[axis] - before - after
        x.builder.require_at_most(before + (size if scale else after), x.shape[axis], "the crop must fit")
        x = x.slice(axis, before, size)
    return x


@onnx_op("DynamicSlice", since=1)
def dynamic_slice(x: Tensor, starts: Dims, ends: Dims, axes: Ints | None = None) -> Tensor:
    return slice_axes(x, starts, ends, axes)


@onnx_op("MemcpyFromHost", since=1)
@onnx_op("MemcpyToHost", since=1)
def copy_between_devices(x: Tensor) -> Tensor:
    """A session on a GPU saves these around the nodes that it left to the CPU."""
    return x
