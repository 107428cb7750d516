"""Activation functions. Narrow floats are computed in f32 and rounded once."""

from tilewright.base.dtypes import DType
from tilewright.frontend.onnx.registry import onnx_op
from tilewright.ir.composites import clamp, where, widened
from tilewright.ir.composites.activations import gelu, mish, softplus
from tilewright.ir.composites.mathematics import exp_minus_one, logistic, rounded_once
from tilewright.ir.tensor import Tensor, elementwise


@onnx_op("Relu", since=6)
def relu(x: Tensor) -> Tensor:
    return elementwise("max", x, 0)


@onnx_op("LeakyRelu", since=6)
@rounded_once
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return where(x < 0, alpha * x, x)


@onnx_op("PRelu", since=7)
def parametric_relu(x: Tensor, slope: Tensor) -> Tensor:
    return where(x < 0, slope.broadcast_to(x.shape) * x, x)


@onnx_op("ThresholdedRelu", since=10)
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return where(x > alpha, x, 0)


@onnx_op("Shrink", since=9)
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    wide = widened(x) if x.dtype.is_float else x.cast(DType.f64)
    return where(wide < -lambd, wide + bias, where(wide > lambd, wide - bias, 0)).cast(x.dtype)


@onnx_op("Swish", since=24)
@rounded_once
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x * logistic(alpha * x)


@onnx_op("HardSigmoid", since=6)
@rounded_once
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return clamp(alpha * x + beta, 0, 1)


@onnx_op("HardSwish", since=14)
@rounded_once
def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x, alpha=1 / 6, beta=0.5)


@onnx_op("Elu", since=6)
@rounded_once
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return where(x < 0, alpha * exp_minus_one(x), x)


@onnx_op("Selu", since=6)
@rounded_once
def selu(x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Tensor:
    return gamma * elu(x, alpha=alpha)


@onnx_op("Celu", since=12)
@rounded_once
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return where(x < 0, alpha * exp_minus_one(x / alpha), x)


@onnx_op("Softsign", since=1)
@rounded_once
def softsign(x: Tensor) -> Tensor:
    return x / (1 + elementwise("abs", x))


onnx_op("Sigmoid", since=6)(logistic)
onnx_op("Gelu", since=20)(gelu)
onnx_op("Softplus", since=1)(softplus)
onnx_op("Mish", since=18)(mish)
