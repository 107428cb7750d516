"""Products and determinants of matrices."""

from tilewright.base.dtypes import DType
from tilewright.frontend.onnx.registry import onnx_op
from tilewright.ir.composites import matmul, widened
from tilewright.ir.composites.linear_algebra.elimination import lu, signed_pivots
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor

onnx_op("MatMul", since=1)(matmul)


@onnx_op("Gemm", since=7)
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    """From opset 29 on, A has any rank from 1."""
    check(a.rank and b.rank == 2, f"cannot multiply the shapes {a.shape} and {b.shape}")
    left, right = a.move_axis(-1, -2) if transA else a, b.move_axis(-1, -2) if transB else b
    result = matmul(left, right, a.dtype.computed_as)
    if a.dtype.is_integer and not (alpha.is_integer() and beta.is_integer()):
        result = result.cast(DType.f64)
    result = _scaled(result, alpha)
    if c is not None and beta != 0:
        result += _scaled(c.cast(result.dtype), beta).stretchable_to(result.shape)
    return result.cast(a.dtype)


def _scaled(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * factor


@onnx_op("Det", since=11)
def determinant(x: Tensor) -> Tensor:
    check(x.rank >= 2, f"expected matrices, not the shape {x.shape}")
    size = x.builder.unify(x.shape[-2], x.shape[-1], "the matrices must be square")
    square = widened(x).with_sizes((*x.shape[:-2], size, size))
    return signed_pivots(*lu(square)).reduce("mul", [-2]).reshape(x.shape[:-2]).cast(x.dtype)
