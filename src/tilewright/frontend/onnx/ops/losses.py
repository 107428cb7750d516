"""Classification losses."""

from collections.abc import Sequence

from tilewright.base.dtypes import DType
from tilewright.frontend.onnx.ops.gathering import gather, gather_elements
from tilewright.frontend.onnx.ops.normalization import log_softmax
from tilewright.frontend.onnx.registry import onnx_op
from tilewright.ir.composites import where, widened
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor, elementwise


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
    shape = (x.shape[0], *x.shape[2:])
    labels = labels.cast(DType.i64).broadcast_to(shape)
    counted = x.builder.scalar(True, DType.bool)
    if ignore_index is not None:
        counted = elementwise("not_equal", labels, ignore_index)
        labels = where(counted, labels, 0)
    picked = widened(gather_elements(x, labels.reshape((shape[0], 1, *shape[1:])), axis=1)).reshape(shape)
    shares = x.builder.scalar(1, picked.dtype) if weights is None else widened(gather(weights, labels))
    losses = where(counted, -picked * shares, 0)
    if reduction == "none":
        return losses.cast(x.dtype)
    total = _total(losses)
    if reduction == "mean":
        total /= _total(where(counted, shares, 0).broadcast_to(shape))
    return total.cast(x.dtype)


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


def _total(x: Tensor) -> Tensor:
    return x.reduce("add", range(x.rank)).reshape(())
