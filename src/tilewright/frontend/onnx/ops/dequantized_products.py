"""The QDQ form: a product of two DequantizeLinear results is taken on their integers, then scaled."""

from typing import Any

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, at_most, product
from tilewright.frontend.onnx.ops import matrix, windows
from tilewright.frontend.onnx.ops.quantization import Quantized, conv_integer, matmul_integer
from tilewright.frontend.onnx.registry import Ints, onnx_op
from tilewright.ir.composites import matmul
from tilewright.ir.tensor import Tensor

MAX_DEPTH = 2**31 // 255**2
"""A deeper sum might not fit an i32."""


def _integers(x: Tensor, weights: Tensor, depth: Dim, column_axis: int) -> tuple[Quantized, Quantized] | None:
    """The scales must not vary along the depth."""
    left, right = (x.builder.origins.get(each.value) for each in (x, weights))
    if not isinstance(left, Quantized) or not isinstance(right, Quantized) or not at_most(depth, MAX_DEPTH):
        return None
    return (left, right) if left.axis is None and right.axis in (None, column_axis) else None


@onnx_op("MatMul", since=10)
def dequantized_matmul(a: Tensor, b: Tensor) -> Tensor:
    if b.rank != 2 or not (found := _integers(a, b, b.shape[0], 1)):
        return matmul(a, b)
    left, right = found
    sums = matmul_integer(left.steps, right.steps, left.zero_point, right.zero_point)
    return sums.cast(DType.f32) * (left.scale * right.scale)


@onnx_op("Gemm", since=10)
def dequantized_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    if transA or b.rank != 2 or not (found := _integers(a, b, b.shape[bool(transB)], 0 if transB else 1)):
        return matrix.gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    left, right = found
    steps = right.steps.move_axis(0, 1) if transB else right.steps
    sums = matmul_integer(left.steps, steps, left.zero_point, right.zero_point)
    result = sums.cast(DType.f32) * (left.scale * right.scale * alpha)
    return result if c is None or beta == 0 else result + (c * beta).stretchable_to(result.shape)


@onnx_op("Conv", since=10)
def dequantized_conv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    options: dict[str, Any] = {"auto_pad": auto_pad, "group": group, "kernel_shape": kernel_shape}
    options |= {"dilations": dilations, "pads": pads, "strides": strides}
    if not (found := _integers(x, weights, product(weights.shape[1:]), 0)):
        return windows.conv(x, weights, bias, **options)
    left, right = found
    sums = conv_integer(left.steps, right.steps, left.zero_point, right.zero_point, **options).move_axis(
        1, -1
    )
    return windows.biased(sums.cast(DType.f32) * (left.scale * right.scale), bias).move_axis(-1, 1)
