"""Sorting by a comparator, and the largest elements."""

from collections.abc import Sequence

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim
from tilewright.frontend.stablehlo.bodies import lexicographic_keys
from tilewright.frontend.stablehlo.ops.shaping import result_shape
from tilewright.frontend.stablehlo.registry import Body, Node, fitted, hlo_op
from tilewright.ir.composites import argsort, sort_key, take_along, where
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor, elementwise


def _integer_keys(comparator: Body, inputs: Sequence[Tensor], axis: int) -> list[Tensor]:
    """Integers whose lexicographic order is that of the comparator."""
    if (keys := lexicographic_keys(comparator.block)) is None:
        return [_ranks(comparator, inputs, axis)]
    values = comparator.each(*(x for x in inputs for _ in "ab"), wanted=[key.value for key in keys])
    integers = []
    for key, x in zip(keys, values, strict=True):
        zeros_tie = x.dtype.is_float and not key.total_order
        ordered = sort_key(where(elementwise("equal", x, 0), 0, x) if zeros_tie else x)
        integers.append(~ordered if key.descending else ordered)
    return integers


def _ranks(comparator: Body, inputs: Sequence[Tensor], axis: int) -> Tensor:
    """How many elements come strictly before each one, found by comparing all pairs."""
    rows = [x.move_axis(axis, -1) for x in inputs]
    *batch, count = rows[0].shape
    own = [x.reshape((*batch, count, 1)).broadcast_to((*batch, count, count)) for x in rows]
    other = [x.reshape((*batch, 1, count)).broadcast_to((*batch, count, count)) for x in rows]

    def before(left: Sequence[Tensor], right: Sequence[Tensor]) -> Tensor:
        return comparator.each(*(x for pair in zip(left, right, strict=True) for x in pair))[0]

    earlier = (before(other, own) & ~before(own, other)).cast(DType.i32)
    return earlier.reduce("add", [-1]).reshape((*batch, count)).move_axis(-1, axis)


@hlo_op("sort")
def sort(*operands: Tensor, node: Node, dimension: int = -1, is_stable: bool = False) -> list[Tensor]:
    """Always stable."""
    inputs, axis = [fitted(x, operands[0].shape) for x in operands], dimension % operands[0].rank
    return _first(node.bodies[0], inputs, axis, inputs[0].shape[axis])


def _first(comparator: Body, inputs: Sequence[Tensor], axis: int, count: Dim) -> list[Tensor]:
    keys, order = _integer_keys(comparator, inputs, axis), None
    while keys:
        key = keys.pop()
        step = argsort(take_along(key, order, axis) if order else key, axis, None if keys else count)
        order = take_along(order, step, axis) if order else step
    assert order is not None
    return [take_along(x, order, axis) for x in inputs]


@hlo_op("@ApproxTopK", "@stablehlo.dynamic_approx_top_k")
def approx_top_k(
    *operands: Tensor,
    node: Node,
    reduction_dim: int,
    top_k: int = 0,
    recall_target: float = 1,
    aggregate_to_topk: bool = True,
    reduction_input_size_override: int = -1,
    is_fallback: bool = False,
) -> list[Tensor]:
    """Exact, as XLA's is off a TPU. The options decide only how many elements the results have."""
    inputs = [fitted(x, operands[0].shape) for x in operands[: len(node.op.results)]]
    count = node.sizes_of(0)[reduction_dim]
    node.builder.require_at_most(
        count, inputs[0].shape[reduction_dim], "k cannot be more than the number of elements"
    )
    return _first(node.bodies[0], inputs, reduction_dim, count)


@hlo_op("chlo.top_k")
def top_k(x: Tensor, *, k: Dim, largest: bool = True, is_stable: bool = True) -> list[Tensor]:
    check(x.rank, "a scalar has no largest elements")
    x.builder.require_at_most(k, x.shape[-1], "k cannot be more than the number of elements")
    order = argsort(~sort_key(x) if largest else sort_key(x), x.rank - 1, k)
    return [take_along(x, order, x.rank - 1), order.cast(DType.i32)]


@hlo_op("@stablehlo.dynamic_top_k")
def dynamic_top_k(x: Tensor, k: Tensor) -> list[Tensor]:
    return top_k(x, k=result_shape(k)[0])
