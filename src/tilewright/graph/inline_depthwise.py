"""Write a small depthwise convolution out tap by tap, where only a product reads it.

It is then pointwise, so the product computes it while it stages its rows, and it is never stored.
"""

from functools import reduce
from itertools import product as combinations

from tilewright.base.symbolic import at_most, estimate, product
from tilewright.graph.matching import users_of
from tilewright.graph.rewriting import RulePass
from tilewright.ir import primitives as p
from tilewright.ir.tensor import Tensor

MOST_TAPS = 9
LEAST_ROWS = 512
"""A smaller result stays in the cache anyway, and its rows would be staged by every thread."""


class InlineDepthwise(RulePass):
    name = "graph-inline-depthwise"

    def rule(self, sums: Tensor) -> Tensor | None:
        if not isinstance(reduction := sums.primitive, p.Reduce) or reduction.kind != "add":
            return None
        (terms,), axes = sums.operands, reduction.axes
        if terms.primitive != p.Elementwise("mul") or not isinstance(terms.operands[0].primitive, p.Window):
            return None
        taps = [terms.shape[axis] for axis in axes]
        is_large = estimate(product(sums.shape[:-1])) >= LEAST_ROWS and terms.rank - 1 not in axes
        if not (
            is_large
            and at_most(product(taps), MOST_TAPS)
            and terms.operands[1].rank
            and _only_multiplied(sums)
        ):
            return None

        def at(x: Tensor, tap: tuple[int, ...]) -> Tensor:
            starts = dict(zip(axes, tap, strict=True))
            shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
            return x.apply(
                p.Slice(
                    tuple(starts.get(a, 0) * (x.shape[a] != 1) for a in range(x.rank)), (1,) * x.rank, shape
                )
            )

        windows, weights = terms.operands
        return reduce(
            Tensor.__add__,
            (at(windows, tap) * at(weights, tap) for tap in combinations(*map(range, p.static(taps)))),
        )


def _only_multiplied(sums: Tensor) -> bool:
    """Whether nothing but an activation lies between it and one product, which reads each element once."""
    reached, products = [sums], 0
    for tensor in reached:
        for user in users_of(tensor):
            if isinstance(user.primitive, p.Contract) and user.operands[1] != tensor:
                products += 1
            elif (
                isinstance(user.primitive, p.Pointwise | p.Reshape | p.Window)
                and user.type.count == sums.type.count
            ):
                reached += [user] * (user not in reached)
            else:
                return False
    return products == 1
