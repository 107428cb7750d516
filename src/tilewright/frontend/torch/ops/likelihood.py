"""The negative log-likelihood of labels, and its gradient."""

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim
from tilewright.frontend.torch.registry import Node, aten_op
from tilewright.ir.composites import positions_along, take, where, widened
from tilewright.ir.composites.losses import label_losses
from tilewright.ir.composites.places import flat
from tilewright.ir.tensor import Tensor, elementwise

NONE, MEAN = 0, 1


@aten_op("nll_loss_forward", "nll_loss2d_forward")
def loss(
    x: Tensor, labels: Tensor, weights: Tensor | None, reduction: int, ignored: Dim, *, node: Node
) -> list[Tensor]:
    """With the total weight, which is 0 for a batch that is not reduced."""
    losses, shares = label_losses(x.with_rank(max(x.rank, 2)), labels, weights, ignored, from_end=False)
    if reduction == NONE and x.rank > 1:
        return [losses, node.tensor(0)]
    total, weight = (flat(each).reduce("add", [0]) for each in (losses, shares))
    return [total / weight if reduction == MEAN else total, weight]


@aten_op("nll_loss_backward", "nll_loss2d_backward")
def loss_backward(
    gradient: Tensor,
    x: Tensor,
    labels: Tensor,
    weights: Tensor | None,
    reduction: int,
    ignored: Dim,
    total_weight: Tensor,
) -> Tensor:
    """Elementwise, so that the softmax's gradient takes it in and it is never stored."""
    x = x.with_rank(max(x.rank, 2))
    shape = (x.shape[0], 1, *x.shape[2:])
    labels, slope = labels.cast(DType.i64).reshape(shape), -widened(gradient)
    slope = slope.reshape(shape if reduction == NONE else ())
    if reduction == MEAN:
        slope /= widened(total_weight)
    if weights is not None:
        slope *= widened(take(weights, labels, 0))
    slope = where(elementwise("equal", labels, ignored), 0, slope)
    return where(elementwise("equal", positions_along(x, 1), labels), slope, 0)
