"""Dynamic quantisation, and products of 8-bit codes.

A product multiplies the raw 8-bit operands. The zero points are taken off afterwards, by way of the sums of
rows and columns.
"""

from collections.abc import Sequence

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import product
from tilewright.frontend.onnx.ops.linear_quantization import codes_of
from tilewright.frontend.onnx.ops.windows import Sliding, biased, geometry, with_positions
from tilewright.frontend.onnx.registry import onnx_op
from tilewright.ir.composites import matmul, where, widened
from tilewright.ir.composites.convolution import convolve, reduce_taps, windows
from tilewright.ir.composites.quantised import as_signed, dequantize, quantize, without_zero_points
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor, elementwise


@onnx_op("DynamicQuantizeLinear", since=11)
def dynamic_quantize_linear(x: Tensor) -> Sequence[Tensor]:
    low, high = (elementwise(kind, x.reduce(kind, range(x.rank)).reshape(()), 0) for kind in ("min", "max"))
    scale = where(elementwise("equal", low, high), 1, (high - low) / 255)
    zero_point = elementwise("round", -low / scale).cast(DType.u8)
    return quantize(x / scale, zero_point), scale, zero_point


def or_zero(zero_point: Tensor | None, x: Tensor) -> Tensor:
    if zero_point is None:
        return x.builder.scalar(0, x.dtype)
    return zero_point.reshape(()) if zero_point.type.count == 1 else zero_point


def _by_row(parameter: Tensor) -> Tensor:
    return parameter.reshape((*parameter.shape, 1)) if parameter.rank == 1 else parameter


def product_of_codes(a: Tensor, b: Tensor, a_zero: Tensor | None, b_zero: Tensor | None) -> Tensor:
    """A vector counts as a matrix of one row or column, and the result keeps that axis."""
    check(a.rank and b.rank, "cannot multiply a scalar as a matrix")
    b, b_zero = as_signed(b, or_zero(b_zero, b))
    zeros = _by_row(or_zero(a_zero, a)), b_zero
    a, b = a.with_rank(2), _by_row(b)
    rows, columns = a.cast(DType.i32).reduce("add", [-1]), b.cast(DType.i32).reduce("add", [-2])
    return without_zero_points(matmul(a, b, DType.i32), b.shape[-2], zeros, rows, columns)


def without_vector_axes(x: Tensor, a: Tensor, b: Tensor) -> Tensor:
    *batch, rows, columns = x.shape
    return x.reshape(batch + [rows] * (a.rank > 1) + [columns] * (b.rank > 1))


@onnx_op("MatMulInteger", since=10)
def matmul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    return without_vector_axes(product_of_codes(a, b, a_zero, b_zero), a, b)


@onnx_op("QLinearMatMul", since=10)
def qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    if any(each.dtype.is_float for each in (a, b, y_zero)):
        left, right = dequantize(a, _by_row(a_scale), _by_row(a_zero)), dequantize(b, b_scale, b_zero)
        steps = matmul(left.with_rank(2), _by_row(right)) / widened(_by_row(y_scale))
        return without_vector_axes(codes_of(steps, _by_row(y_zero)), a, b)
    sums = product_of_codes(a, b, a_zero, b_zero)
    scale = widened(_by_row(a_scale)) * widened(b_scale) / widened(_by_row(y_scale))
    return without_vector_axes(quantize(sums.cast(DType.f32) * scale, _by_row(y_zero)), a, b)


@onnx_op("ConvInteger", since=10)
def conv_integer(
    x: Tensor,
    weights: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    *,
    group: int = 1,
    window: Sliding,
) -> Tensor:
    kernel = window.kernel(weights)
    sweeps = window.sweeps(x, kernel)
    steps, gaps, padding = geometry(sweeps)
    weights, w_zero = as_signed(weights, or_zero(w_zero, weights))
    zeros = or_zero(x_zero, x), w_zero
    check(zeros[0].rank == 0, "the input must have a single zero point")
    before, after = zip((0, 0), *padding, (0, 0), strict=True)
    padded = x.move_axis(1, -1).pad(before, after, zeros[0])
    filters = weights.transpose((*range(2, x.rank), 1, 0))
    unpadded = [(0, 0)] * len(kernel)
    raw = convolve(padded, filters, steps, gaps, unpadded, group, DType.i32)
    by_group = (
        padded.cast(DType.i32).reshape((*padded.shape[:-1], group, weights.shape[1])).reduce("add", [-1])
    )
    rows = reduce_taps(windows(by_group.reshape(by_group.shape[:-1]), kernel, steps, gaps, unpadded), "add")
    rows = (
        rows.reshape((*rows.shape, 1)).broadcast_to((*rows.shape, raw.shape[-1] // group)).reshape(raw.shape)
    )
    columns = filters.cast(DType.i32).reduce("add", range(x.rank - 1))
    result = without_zero_points(raw, product(weights.shape[1:]), zeros, rows, columns)
    return result.with_sizes(with_positions(result, sweeps)).move_axis(-1, 1)


@onnx_op("QLinearConv", since=10)
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    weights: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    window: Sliding,
) -> Tensor:
    sums = conv_integer(x, weights, x_zero, w_zero, group=group, window=window)
    steps = biased(sums.move_axis(1, -1), bias).cast(DType.f32) * (x_scale * w_scale / y_scale)
    return quantize(steps, y_zero).move_axis(-1, 1)
