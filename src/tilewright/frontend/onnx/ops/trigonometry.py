"""The circular and hyperbolic functions, and their inverses."""

from tilewright.frontend.onnx.registry import onnx_op
from tilewright.ir import mathematics
from tilewright.ir.tensor import Tensor, elementwise


@onnx_op("Sin", since=7)
def sin(x: Tensor) -> Tensor:
    return elementwise("sin", x)


@onnx_op("Cos", since=7)
def cos(x: Tensor) -> Tensor:
    return elementwise("cos", x)


onnx_op("Tan", since=7)(mathematics.tan)
onnx_op("Asin", since=7)(mathematics.asin)
onnx_op("Acos", since=7)(mathematics.acos)
onnx_op("Atan", since=7)(mathematics.atan)
onnx_op("Sinh", since=9)(mathematics.sinh)
onnx_op("Cosh", since=9)(mathematics.cosh)
onnx_op("Asinh", since=9)(mathematics.asinh)
onnx_op("Acosh", since=9)(mathematics.acosh)
onnx_op("Atanh", since=9)(mathematics.atanh)
