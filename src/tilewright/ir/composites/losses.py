"""The loss of a classifier, from the log-likelihoods that it gives."""

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim
from tilewright.ir.composites import take, where, widened
from tilewright.ir.composites.places import checked_indices, elements_at
from tilewright.ir.tensor import Tensor, elementwise


def label_losses(
    x: Tensor, labels: Tensor, weights: Tensor | None, ignored: Dim | None, from_end: bool = True
) -> tuple[Tensor, Tensor]:
    """Each label's weighted negative log-likelihood, and its weight. The classes are axis 1."""
    shape = (x.shape[0], *x.shape[2:])
    labels = labels.cast(DType.i64).broadcast_to(shape)
    counted = x.builder.scalar(True, DType.bool)
    if ignored is not None:
        counted = elementwise("not_equal", labels, ignored)
        labels = where(counted, labels, 0)
    places = elements_at(x, labels.reshape((shape[0], 1, *shape[1:])), 1, from_end)
    picked = widened(places.read(x)).reshape(shape)
    shares = x.builder.scalar(1, picked.dtype)
    if weights is not None:
        shares = take(weights, checked_indices(labels, weights.shape[0], from_end), 0).cast(picked.dtype)
    return where(counted, -picked * shares, 0), where(counted, shares, 0).broadcast_to(shape)
