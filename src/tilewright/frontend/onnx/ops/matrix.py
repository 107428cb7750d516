"""Products and determinants of matrices."""

from collections.abc import Sequence

from tilewright.base.dtypes import DType
from tilewright.frontend.onnx.registry import onnx_op
from tilewright.ir.composites import matmul, positions_along, take, take_along, where, widened
from tilewright.ir.control import while_loop
from tilewright.ir.ordering import extreme_position
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor, elementwise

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
    """Gaussian elimination, with the largest element of each column as its pivot."""
    check(x.rank >= 2, f"expected matrices, not the shape {x.shape}")
    size = x.builder.unify(x.shape[-2], x.shape[-1], "the matrices must be square")
    batch, down, across = x.shape[:-2], x.rank - 2, x.rank - 1
    ones = x.builder.scalar(1, x.dtype.computed_as).broadcast_to((*batch, 1, 1))
    if size == 0:
        return ones.reshape(batch).cast(x.dtype)

    def eliminate(step: Tensor, matrix: Tensor, product: Tensor) -> Sequence[Tensor]:
        here, rows = step.reshape((1,)), positions_along(matrix, down)
        candidates = where(rows < step, -1, elementwise("abs", take(matrix, here, across)))
        best = extreme_position("max", candidates, down)
        pivot_row = take_along(matrix, best.broadcast_to((*batch, 1, size)), down)
        pivot = take(pivot_row, here, across)
        swapped = where(elementwise("equal", rows, best), take(matrix, here, down), matrix)
        factors = where(elementwise("equal", pivot, 0), 0, take(swapped, here, across) / pivot)
        signed = where(elementwise("equal", best, step), pivot, -pivot)
        return step + 1, swapped - factors * pivot_row, product * signed

    initial = [x.builder.scalar(0, DType.i64), widened(x).with_sizes((*batch, size, size)), ones]
    return while_loop(lambda step, *_: step < size, eliminate, initial)[2].reshape(batch).cast(x.dtype)
