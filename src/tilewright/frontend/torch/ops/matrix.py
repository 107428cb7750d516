"""Products of matrices."""

from collections.abc import Sequence

from tilewright.frontend.torch.ops.arithmetic import scaled
from tilewright.frontend.torch.registry import Node, aten_op
from tilewright.frontend.torch.tensors import Number
from tilewright.ir.composites import matmul, widened
from tilewright.ir.composites.labelled import Term, multiplied
from tilewright.ir.tensor import Tensor, broadcast_shapes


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


@aten_op("_trilinear")
def trilinear(first: Tensor, second: Tensor, third: Tensor, *axes: Sequence[int], node: Node) -> Tensor:
    """`nn.Bilinear` and its gradients. The lists are the axes that each operand lacks, and those to sum."""
    rank, operands = first.rank + len(axes[0]), []
    for x, lacking in zip((first, second, third), axes, strict=False):
        sizes, absent = iter(x.shape), {axis % rank for axis in lacking}
        operands.append(widened(x).reshape([1 if axis in absent else next(sizes) for axis in range(rank)]))
    shape, terms = broadcast_shapes(node.builder, [x.shape for x in operands]), []
    for x in operands:
        own = [axis for axis in range(rank) if x.shape[axis] != 1]
        terms.append(Term(x.stretchable_to(shape).reshape([shape[a] for a in own]), list(map(str, own))))
    summed = {axis % rank for axis in axes[3]}
    kept = [str(axis) for axis in range(rank) if axis not in summed and shape[axis] != 1]
    pair = multiplied(terms[0], terms[1], {*kept, *terms[2].labels})
    return multiplied(pair, terms[2], {*kept}).ordered(kept).reshape(node.shape)
