"""Activation functions and their gradients."""

from tilewright.frontend.torch.registry import pointwise
from tilewright.ir import activations
from tilewright.ir.composites import clamp, where
from tilewright.ir.mathematics import exp_minus_one, larger, logistic
from tilewright.ir.tensor import Tensor

pointwise("gelu")(activations.gelu)
pointwise("mish")(activations.mish)


@pointwise("relu")
def relu(x: Tensor) -> Tensor:
    return larger(x, 0)


@pointwise("silu")
def silu(x: Tensor) -> Tensor:
    return x * logistic(x)


@pointwise("hardtanh")
def hard_tanh(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return clamp(x, low, high)


@pointwise("leaky_relu", "_prelu_kernel")
def leaky_relu(x: Tensor, slope: Tensor) -> Tensor:
    return where(x > 0, x, x * slope)


@pointwise("elu")
def elu(x: Tensor, alpha: Tensor, scale: Tensor, input_scale: Tensor) -> Tensor:
    return where(x < 0, exp_minus_one(x * input_scale) * (alpha * scale), x * scale)
