"""Activation functions and their gradients."""

import math

from tilewright.frontend.torch.registry import decomposed, pointwise
from tilewright.ir.composites import activations, clamp, where
from tilewright.ir.composites.mathematics import absolute, exp, exp_minus_one, larger, logistic
from tilewright.ir.tensor import Tensor

decomposed("rrelu_with_noise_backward", "silu_backward", "mish_backward")
pointwise("gelu")(activations.gelu)
pointwise("hardtanh", operands=3)(clamp)
pointwise("mish")(activations.mish)


@pointwise("relu")
def relu(x: Tensor) -> Tensor:
    return larger(x, 0)


@pointwise("silu")
def silu(x: Tensor) -> Tensor:
    return x * logistic(x)


@pointwise("leaky_relu", "_prelu_kernel")
def leaky_relu(x: Tensor, slope: Tensor) -> Tensor:
    return where(x > 0, x, x * slope)


@pointwise("elu")
def elu(x: Tensor, alpha: Tensor, scale: Tensor, input_scale: Tensor) -> Tensor:
    return where(x < 0, exp_minus_one(x * input_scale) * (alpha * scale), x * scale)


@pointwise("hardsigmoid")
def hard_sigmoid(x: Tensor) -> Tensor:
    return clamp(x + 3, 0, 6) / 6


@pointwise("hardswish")
def hard_swish(x: Tensor) -> Tensor:
    return x * clamp(x + 3, 0, 6) / 6


@pointwise("threshold_backward")
def threshold_gradient(gradient: Tensor, x: Tensor, threshold: Tensor) -> Tensor:
    return where(x <= threshold, 0, gradient)


@pointwise("hardtanh_backward")
def hard_tanh_gradient(gradient: Tensor, x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return where((x <= low) | (x >= high), 0, gradient)


@pointwise("hardshrink_backward", "softshrink_backward")
def shrink_gradient(gradient: Tensor, x: Tensor, limit: Tensor) -> Tensor:
    return where(absolute(x) <= limit, 0, gradient)


@pointwise("sigmoid_backward")
def sigmoid_gradient(gradient: Tensor, y: Tensor) -> Tensor:
    return gradient * (1 - y) * y


@pointwise("tanh_backward")
def tanh_gradient(gradient: Tensor, y: Tensor) -> Tensor:
    return gradient * (1 - y * y)


@pointwise("gelu_backward")
def gelu_gradient(gradient: Tensor, x: Tensor, *, approximate: str) -> Tensor:
    gate, square = activations.gelu_gate(x, approximate), x * x
    if approximate == "tanh":
        density = (
            (1 - gate * gate) * (0.5 * activations.GELU_SLOPE) * (1 + 3 * activations.GELU_CUBIC * square)
        )
    else:
        density = exp(-0.5 * square) * (1 / math.sqrt(math.tau))
    return gradient * (0.5 * (1 + gate) + x * density)
