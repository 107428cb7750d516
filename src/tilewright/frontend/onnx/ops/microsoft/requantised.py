"""The operator form of a quantised network: each op takes 8-bit codes, and gives them."""

import math
from collections.abc import Callable

from tilewright.base.dtypes import DType
from tilewright.base.errors import Error
from tilewright.frontend.onnx.checks import checked_axis
from tilewright.frontend.onnx.ops import windows
from tilewright.frontend.onnx.ops.activations import leaky_relu
from tilewright.frontend.onnx.ops.linear_quantization import dequantize_linear, quantize_linear
from tilewright.frontend.onnx.ops.microsoft.domain import eight_bits, microsoft_op, single
from tilewright.frontend.onnx.ops.quantization import qlinear_conv
from tilewright.frontend.onnx.ops.windows import Sliding
from tilewright.frontend.onnx.registry import Ints, Node
from tilewright.ir.composites import concat, mean, softmax, where
from tilewright.ir.composites.axes import squeezed
from tilewright.ir.composites.mathematics import logistic
from tilewright.ir.composites.quantised import dequantize, quantize
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor, elementwise

# The quantiser writes these for 16-bit and 4-bit codes where the model's opset lacks them.
microsoft_op("QuantizeLinear")(quantize_linear)
microsoft_op("DequantizeLinear")(dequantize_linear)


def _zero(zero: Tensor | None, codes: Tensor) -> Tensor:
    if zero is None:
        return codes.builder.scalar(0, codes.dtype)
    check(zero.dtype is codes.dtype, f"a zero point is {zero.dtype}, but the codes are {codes.dtype}")
    return single(zero, "a zero point")


def _scale(scale: Tensor | None) -> Tensor:
    return single(scale, "a scale").cast(DType.f32)


def _numbers(codes: Tensor | None, scale: Tensor | None, zero: Tensor | None) -> Tensor:
    codes = eight_bits(codes, "an operand")
    return dequantize(codes, _scale(scale), _zero(zero, codes))


def _codes(x: Tensor, scale: Tensor | None, zero: Tensor | None, like: Tensor) -> Tensor:
    return quantize(x / _scale(scale), _zero(zero, like))


def _with_channels_first(formula: Callable[[Tensor], Tensor], x: Tensor, channels_last: int) -> Tensor:
    check(x.rank > 2, f"expected a batch of images, not the shape {x.shape}")
    return formula(x.move_axis(-1, 1)).move_axis(1, -1) if channels_last else formula(x)


def _binary(kind: str) -> Callable[..., Tensor]:
    def formula(
        a: Tensor,
        a_scale: Tensor,
        a_zero: Tensor | None = None,
        b: Tensor | None = None,
        b_scale: Tensor | None = None,
        b_zero: Tensor | None = None,
        y_scale: Tensor | None = None,
        y_zero: Tensor | None = None,
    ) -> Tensor:
        result = elementwise(kind, _numbers(a, a_scale, a_zero), _numbers(b, b_scale, b_zero))
        return _codes(result, y_scale, y_zero, a)

    return formula


microsoft_op("QLinearAdd")(_binary("add"))
microsoft_op("QLinearMul")(_binary("mul"))


@microsoft_op("QLinearSigmoid")
def qlinear_sigmoid(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
) -> Tensor:
    return _codes(logistic(_numbers(x, x_scale, x_zero)), y_scale, y_zero, x)


@microsoft_op("QLinearLeakyRelu")
def qlinear_leaky_relu(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 0.01,
) -> Tensor:
    return _codes(leaky_relu(_numbers(x, x_scale, x_zero), alpha=alpha), y_scale, y_zero, x)


@microsoft_op("QLinearSoftmax")
def qlinear_softmax(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    axis: int = -1,
    opset: int,
) -> Tensor:
    """`opset` is that of the Softmax that it stands for. A sum of 1 is a whole number of steps."""
    axis = checked_axis(axis, x.rank)
    shares = softmax(_numbers(x, x_scale, x_zero), range(axis, x.rank) if opset < 13 else [axis])
    return quantize(shares * elementwise("floor", 1 / _scale(y_scale)), _zero(y_zero, x))


@microsoft_op("QLinearWhere")
def qlinear_where(
    condition: Tensor,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    y: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    z_scale: Tensor,
    z_zero: Tensor,
) -> Tensor:
    chosen = where(condition, _numbers(x, x_scale, x_zero), _numbers(y, y_scale, y_zero))
    return _codes(chosen, z_scale, z_zero, x)


@microsoft_op("QLinearConcat")
def qlinear_concat(y_scale: Tensor, y_zero: Tensor, *inputs: Tensor | None, axis: int) -> Tensor:
    """Each part gets its codes before it is joined, so that only bytes move."""
    if not inputs or len(inputs) % 3:
        raise Error("each tensor to join must be followed by its scale and its zero point")
    parts = [_numbers(*inputs[first : first + 3]) for first in range(0, len(inputs), 3)]
    codes = [_codes(part, y_scale, y_zero, eight_bits(inputs[0], "an operand")) for part in parts]
    return concat(codes, checked_axis(axis, parts[0].rank))


@microsoft_op("QLinearReduceMean")
def qlinear_reduce_mean(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    axes: Ints = (),
    keepdims: int = 1,
) -> Tensor:
    chosen = sorted({checked_axis(axis, x.rank) for axis in axes or range(x.rank)})
    codes = _codes(mean(_numbers(x, x_scale, x_zero), chosen), y_scale, y_zero, x)
    return codes if keepdims else squeezed(codes, chosen)


@microsoft_op("QLinearGlobalAveragePool")
def qlinear_global_average_pool(
    x: Tensor, x_scale: Tensor, x_zero: Tensor, y_scale: Tensor, y_zero: Tensor, *, channels_last: int = 0
) -> Tensor:
    pooled = _with_channels_first(windows.global_average_pool, _numbers(x, x_scale, x_zero), channels_last)
    return _codes(pooled, y_scale, y_zero, x)


@microsoft_op("QLinearAveragePool")
def qlinear_average_pool(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    channels_last: int = 0,
    count_include_pad: int = 0,
    window: Sliding,
) -> Tensor:
    """Unlike AveragePool's, its `count_include_pad` counts what `ceil_mode` adds too."""

    def pooled(images: Tensor) -> Tensor:
        if count_include_pad:
            return windows.window_sums(images, window) / math.prod(window.kernel_shape)
        return windows.average_pool(images, window=window)

    return _codes(
        _with_channels_first(pooled, _numbers(x, x_scale, x_zero), channels_last), y_scale, y_zero, x
    )


@microsoft_op("NhwcMaxPool")
def max_pool_of_last_channels(x: Tensor, *, node: Node, window: Sliding) -> Tensor:
    return _with_channels_first(lambda images: windows.max_pool(images, node=node, window=window)[0], x, 1)


@microsoft_op("QLinearConv")
def qlinear_conv_of_any_layout(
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
    channels_last: int = 0,
    group: int = 1,
    window: Sliding,
) -> Tensor:
    operands = x_scale, x_zero, eight_bits(weights, "w"), w_scale, w_zero, y_scale, y_zero, bias
    return _with_channels_first(
        lambda images: qlinear_conv(images, *operands, group=group, window=window),
        eight_bits(x, "x"),
        channels_last,
    )
