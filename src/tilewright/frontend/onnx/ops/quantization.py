"""Linear quantisation, and products of 8-bit integers.

A product multiplies the raw 8-bit operands. The zero points are taken off afterwards, by way of the sums of
rows and columns.
"""

from collections.abc import Sequence

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import ceil_div, product
from tilewright.frontend.onnx.axes import checked_axis
from tilewright.frontend.onnx.ops.windows import Sliding, biased, geometry, with_positions
from tilewright.frontend.onnx.registry import onnx_op
from tilewright.frontend.onnx.tensors import dtype_of
from tilewright.ir.composites import (
    convolve,
    is_zero,
    matmul,
    reduce_taps,
    where,
    widened,
    windows,
    without_zero_points,
)
from tilewright.ir.formats import Format
from tilewright.ir.primitives import Dequantize, check
from tilewright.ir.tensor import Tensor, elementwise


@onnx_op("QuantizeLinear", since=10)
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    """`saturate` concerns only 8-bit floats."""
    if zero_point is None:
        zero_point = x.builder.scalar(0, dtype_of(output_dtype) if output_dtype else DType.u8)
    check(
        not output_dtype or dtype_of(output_dtype) is zero_point.dtype, "output_dtype and zero point differ"
    )
    check(zero_point.dtype.is_integer, f"cannot quantise to {zero_point.dtype}")
    divided_as = dtype_of(precision) if precision else scale.dtype
    divided_as = divided_as if divided_as.is_float else DType.f64
    scale, zero_point = (_spread(each, x, axis, block_size) for each in (scale, zero_point))
    steps = widened(x.cast(divided_as)) / widened(scale.cast(divided_as))
    return _quantized(widened(steps.cast(divided_as)), zero_point)


@onnx_op("DequantizeLinear", since=10)
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    zeros = [] if zero_point is None or is_zero(zero_point) else [zero_point]
    form = Format(x.dtype, scale=(scale.dtype,), zero=tuple(each.dtype for each in zeros))
    result = x.apply(Dequantize(form), *(_spread(each, x, axis, block_size) for each in (*zeros, scale)))
    return result.cast(dtype_of(output_dtype) if output_dtype else scale.dtype)


@onnx_op("DynamicQuantizeLinear", since=11)
def dynamic_quantize_linear(x: Tensor) -> Sequence[Tensor]:
    low, high = (elementwise(kind, x.reduce(kind, range(x.rank)).reshape(()), 0) for kind in ("min", "max"))
    scale = where(elementwise("equal", low, high), 1, (high - low) / 255)
    zero_point = elementwise("round", -low / scale).cast(DType.u8)
    return _quantized(x / scale, zero_point), scale, zero_point


def _quantized(steps: Tensor, zero_point: Tensor) -> Tensor:
    return (elementwise("round", steps) + zero_point.cast(steps.dtype)).cast(zero_point.dtype)


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """A scale or zero point for the tensor, each index of an axis or each block, lined up with `x`."""
    check(block_size >= 0, f"block_size cannot be {block_size}")
    if parameter.type.count == 1:
        return parameter.reshape(())
    axis = checked_axis(axis, x.rank)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if not block_size:
        check(parameter.rank == 1, f"a scale or zero point of shape {parameter.shape} needs a block_size")
        return parameter.reshape(parameter.shape + (1,) * len(after)).stretchable_to(x.shape)
    blocks = ceil_div(size, block_size)
    check(parameter.rank == x.rank, f"blocks of shape {parameter.shape} do not suit {x.shape}")
    parameter = parameter.broadcast_to((*before, blocks, *after)).reshape((*before, blocks, 1, *after))
    repeated = parameter.broadcast_to((*before, blocks, block_size, *after))
    return repeated.reshape((*before, blocks * block_size, *after)).slice(axis, 0, size)


def _or_zero(zero_point: Tensor | None, x: Tensor) -> Tensor:
    if zero_point is None:
        return x.builder.scalar(0, x.dtype)
    return zero_point.reshape(()) if zero_point.type.count == 1 else zero_point


def _by_row(parameter: Tensor) -> Tensor:
    return parameter.reshape((*parameter.shape, 1)) if parameter.rank == 1 else parameter


def _matrix_product(a: Tensor, b: Tensor, a_zero: Tensor | None, b_zero: Tensor | None) -> Tensor:
    """A vector counts as a matrix of one row or column, and the result keeps that axis."""
    check(a.rank and b.rank, "cannot multiply a scalar as a matrix")
    zeros = _by_row(_or_zero(a_zero, a)), _or_zero(b_zero, b)
    a, b = a.with_rank(2), _by_row(b)
    rows, columns = a.cast(DType.i32).reduce("add", [-1]), b.cast(DType.i32).reduce("add", [-2])
    return without_zero_points(matmul(a, b, DType.i32), b.shape[-2], zeros, rows, columns)


def _without_vector_axes(x: Tensor, a: Tensor, b: Tensor) -> Tensor:
    *batch, rows, columns = x.shape
    return x.reshape(batch + [rows] * (a.rank > 1) + [columns] * (b.rank > 1))


@onnx_op("MatMulInteger", since=10)
def matmul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    return _without_vector_axes(_matrix_product(a, b, a_zero, b_zero), a, b)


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
    sums = _matrix_product(a, b, a_zero, b_zero)
    scale = widened(_by_row(a_scale)) * widened(b_scale) / widened(_by_row(y_scale))
    return _without_vector_axes(_quantized(sums.cast(DType.f32) * scale, _by_row(y_zero)), a, b)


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
    zeros = _or_zero(x_zero, x), _or_zero(w_zero, weights)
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
    return _quantized(steps, y_zero).move_axis(-1, 1)
