"""Products and sums of tensors whose axes have labels, as in Einstein's notation."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tilewright.base.symbolic import product
from tilewright.ir.primitives import Contract
from tilewright.ir.tensor import Tensor


@dataclass(frozen=True)
class Term:
    """A tensor with a label for each axis."""

    tensor: Tensor
    labels: Sequence[str]

    def ordered(self, labels: Sequence[str]) -> Tensor:
        return self.tensor.transpose([self.labels.index(label) for label in labels])

    def summed_to(self, needed: Collection[str]) -> "Term":
        kept = [label for label in self.labels if label in needed]
        total = self.tensor.reduce("add", [a for a, label in enumerate(self.labels) if label not in needed])
        return Term(total.reshape([total.shape[self.labels.index(label)] for label in kept]), kept)


def multiplied(left: Term, right: Term, needed: set[str]) -> Term:
    left, right = left.summed_to({*needed, *right.labels}), right.summed_to({*needed, *left.labels})
    batch = [label for label in left.labels if label in right.labels and label in needed]
    depth = [label for label in left.labels if label not in needed]
    rows = [label for label in left.labels if label not in right.labels]
    columns = [label for label in right.labels if label not in left.labels]
    a, b = left.ordered(batch + rows + depth), right.ordered(batch + depth + columns)
    outer, wide = a.shape[: len(batch + rows)], b.shape[len(batch + depth) :]
    if depth:
        matrix = b.reshape((*b.shape[: len(batch)], product(a.shape[len(outer) :]), product(wide)))
        a = a if rows else a.reshape((*outer, 1, *a.shape[len(outer) :]))
        result = a.apply(Contract(len(depth), a.dtype), matrix).reshape(outer + wide)
    else:
        result = a.reshape(outer + (1,) * len(wide)) * b.reshape(
            b.shape[: len(batch)] + (1,) * len(rows) + wide
        )
    return Term(result, batch + rows + columns)
