"""Classification losses."""

from collections.abc import Sequence

from tilewright.frontend.onnx.ops.normalization import log_softmax
from tilewright.frontend.onnx.registry import onnx_op
from tilewright.ir.composites import widened
from tilewright.ir.composites.losses import label_losses
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor


@onnx_op("NegativeLogLikelihoodLoss", since=12)
def negative_log_likelihood(
    x: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Tensor:
    check(reduction in ("none", "sum", "mean"), f"unknown reduction '{reduction}'")
    check(x.rank >= 2, f"the shape {x.shape} has no axis of classes")
    losses, shares = label_losses(x, labels, weights, ignore_index)
    if reduction == "none":
        return losses.cast(x.dtype)
    total, weight = (each.reduce("add", range(each.rank)).reshape(()) for each in (losses, shares))
    return (total / weight if reduction == "mean" else total).cast(x.dtype)


@onnx_op("SoftmaxCrossEntropyLoss", since=12)
def softmax_cross_entropy(
    scores: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Sequence[Tensor]:
    logs = log_softmax(widened(scores), axis=1)
    loss = negative_log_likelihood(logs, labels, weights, ignore_index=ignore_index, reduction=reduction)
    return loss.cast(scores.dtype), logs.cast(scores.dtype)
