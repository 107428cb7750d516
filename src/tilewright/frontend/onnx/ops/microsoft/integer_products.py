"""Products of 8-bit codes: exact sums, and then one multiplication."""

from tilewright.base.dtypes import DType
from tilewright.frontend.onnx.checks import shaped
from tilewright.frontend.onnx.ops.microsoft.domain import eight_bits, microsoft_op, plus_bias, single
from tilewright.frontend.onnx.ops.quantization import (
    dynamic_quantize_linear,
    product_of_codes,
    without_vector_axes,
)
from tilewright.ir.composites import matmul, widened
from tilewright.ir.composites.quantised import quantize
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor


@microsoft_op("QGemm")
def quantised_gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    """`c` is in the steps of the sums. Without a scale of its own, the result is f32."""
    a, b = (shaped(eight_bits(x, name), name, (None, None)) for x, name in ((a, "A"), (b, "B")))
    left, right = a.move_axis(0, transA and 1), b.move_axis(0, transB and 1)
    sums = product_of_codes(left, right, single(a_zero, "a_zero_point"), b_zero)
    if c is not None:
        check(c.dtype is DType.i32, f"C must be of type i32, not {c.dtype}")
        sums += c.stretchable_to(sums.shape)
    scale = (alpha * single(a_scale, "a_scale") * b_scale).stretchable_to(sums.shape)
    if y_scale is None and y_zero is None:
        return sums.cast(DType.f32) * scale
    steps = sums.cast(DType.f32) * (scale / single(y_scale, "y_scale"))
    return quantize(steps, eight_bits(single(y_zero, "y_zero_point"), "y_zero_point"))


@microsoft_op("MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """The graph optimiser may give either scale in the place of the other."""
    check(a_scale.dtype.is_float and b_scale.dtype.is_float, "the scales must be floats")
    sums = product_of_codes(eight_bits(a, "A"), eight_bits(b, "B"), a_zero, b_zero)
    scale = widened(a_scale) * widened(b_scale)
    result = without_vector_axes(sums.cast(scale.dtype) * scale.stretchable_to(sums.shape), a, b)
    return plus_bias(result, bias).cast(a_scale.dtype)


@microsoft_op("DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    check(a.dtype is DType.f32, f"A must be of type f32, not {a.dtype}")
    codes, scale, zero = dynamic_quantize_linear(a)
    return matmul_integer_to_float(codes, b, scale, b_scale, zero, b_zero, bias)


@microsoft_op("MatMulInteger16")
def matmul_integer16(a: Tensor, b: Tensor) -> Tensor:
    check({a.dtype, b.dtype} <= {DType.i16, DType.u16}, "A and B must be of type i16 or u16")
    dtype = DType.u32 if a.dtype is b.dtype is DType.u16 else DType.i32
    return matmul(a.cast(dtype), b.cast(dtype))
