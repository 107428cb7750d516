"""Ops that converters wrote before the standard had them, or in place of several of its own."""

from tilewright.frontend.onnx.checks import shaped
from tilewright.frontend.onnx.ops.constants import range_of
from tilewright.frontend.onnx.ops.gathering import gather_nd
from tilewright.frontend.onnx.ops.microsoft.domain import microsoft_op
from tilewright.frontend.onnx.ops.sampling import grid_sample
from tilewright.frontend.onnx.ops.shaping import unsqueeze
from tilewright.frontend.onnx.ops.slicing import triangle
from tilewright.frontend.onnx.registry import Ints, Node
from tilewright.ir.composites.linear_algebra.elimination import lu, lu_solve
from tilewright.ir.composites.linear_algebra.matrices import identity
from tilewright.ir.composites.mathematics import rounded_once
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor, elementwise

microsoft_op("GatherND")(gather_nd)
microsoft_op("GridSample")(grid_sample)
microsoft_op("Trilu")(triangle)


@microsoft_op("ExpandDims")
def expand_dims(x: Tensor, axis: Ints) -> Tensor:
    check([type(each) for each in axis] == [int], f"the axis must be one integer, not {list(axis)}")
    return unsqueeze(x, axis)


@microsoft_op("Range")
def range_by_one(start: Tensor, limit: Tensor, delta: Tensor | None = None, *, node: Node) -> Tensor:
    return range_of(start, limit, delta or node.builder.scalar(1, start.dtype), node=node)


@microsoft_op("Inverse")
@rounded_once
def inverse(x: Tensor) -> Tensor:
    check(x.rank >= 2, f"expected matrices, not the shape {x.shape}")
    size = x.shape[-1]
    square = x.fitted((*x.shape[:-2], size, size), "the matrices must be square")
    return lu_solve(*lu(square), identity(square, size, size).broadcast_to(square.shape))


@microsoft_op("CDist")
def distances(a: Tensor, b: Tensor, *, metric: str = "sqeuclidean") -> Tensor:
    check(metric in ("sqeuclidean", "euclidean"), f"metric must be euclidean or sqeuclidean, not '{metric}'")
    rows, depth = shaped(a, "A", (None, None)).shape
    differences = a.reshape((rows, 1, depth)) - shaped(b, "B", (None, depth))
    squares = (differences * differences).reduce("add", [2]).reshape(differences.shape[:2])
    return elementwise("sqrt", squares) if metric == "euclidean" else squares
