"""An attention group, and the steps of online softmax, for the generators of every target.

A row keeps its largest score so far and the sum of `exp(score - shift)`. A NaN score need not become the
largest: it reaches the result through that sum.
"""

import math

from tilewright.base.symbolic import Dim
from tilewright.ir import primitives as p
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.group import Group
from tilewright.kernels.indexing import Guard, below
from tilewright.kernels.values import Value


class Attention:
    def __init__(self, group: Group) -> None:
        self.group = group
        self.scores, self.mix = map(Contraction, group.anchors)
        how = self.mix.result.primitive
        assert isinstance(how, p.Attend)
        self.how = how

    def score(self, batch: Dim, query: Dim, key: Dim, product: Value, guard: Guard) -> Value:
        """The softmax's argument, from the product of a query and a key."""
        index = self.scores.result_index(batch, query, key)
        self.group.provide(self.scores.result, index, product)
        places = self.group.follow({self.scores.result: index}, guard)
        return self.group.read(self.mix.left, places[self.mix.left], guard).spread(product.lanes)

    def initial_sum(self) -> Value:
        """With no keys at all, the result is 0 rather than 0 / 0."""
        kernel, dtype = self.group.kernel, self.mix.dtype
        has_keys, zero = kernel.mask(below(0, self.mix.depth)), kernel.constant(0, dtype)
        return has_keys.select(zero, 1) if has_keys else zero

    def normalised(self, mixed: Value, total: Value) -> Value:
        result = mixed * (1 / total)
        if self.how.hidden_to_zero:
            result = total.equals(0).select(0, result)
        return (total > 0).select(result, 0) if self.how.nan_to_zero else result


def larger(a: Value, b: Value) -> Value:
    return (a < b).select(b, a)


def shift_for(peak: Value) -> Value:
    """While every score has been -inf, subtracting the largest would give NaN."""
    return peak.equals(-math.inf).select(0, peak)
