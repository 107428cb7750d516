"""Products of matrices."""

from tilewright.frontend.torch.ops.arithmetic import scaled
from tilewright.frontend.torch.registry import Node, aten_op
from tilewright.frontend.torch.tensors import Number
from tilewright.ir.composites import matmul, widened
from tilewright.ir.tensor import Tensor


@aten_op("mm", "bmm", "mv", "dot", "_int_mm")
def multiply(left: Tensor, right: Tensor, *, node: Node) -> Tensor:
    return matmul(left, right, node.dtype)


@aten_op("addmm", "baddbmm", "addmv")
def add_product(x: Tensor, left: Tensor, right: Tensor, *, beta: Number, alpha: Number, node: Node) -> Tensor:
    """With a `beta` of 0, `x` is not read, so its NaNs are not passed on."""
    result = scaled(matmul(left, right, node.dtype.computed_as), alpha, node)
    return result if beta == 0 else result + scaled(widened(x), beta, node)


@aten_op("addbmm")
def add_products(
    x: Tensor, left: Tensor, right: Tensor, *, beta: Number, alpha: Number, node: Node
) -> Tensor:
    (batches, rows, depth), columns = left.shape, right.shape[-1]
    left, right = (
        left.move_axis(0, 1).reshape((rows, batches * depth)),
        right.reshape((batches * depth, columns)),
    )
    return add_product(x, left, right, beta=beta, alpha=alpha, node=node)
