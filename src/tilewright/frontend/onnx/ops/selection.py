"""Ops that keep as many elements as the data decides."""

import math
from collections.abc import Sequence

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import minimum, product
from tilewright.frontend.onnx.checks import checked_axis
from tilewright.frontend.onnx.registry import onnx_op
from tilewright.ir import primitives as p
from tilewright.ir.composites import argsort, concat, positions_along, take, take_along, where
from tilewright.ir.composites.axes import picked
from tilewright.ir.composites.ordering import inverted, lexical_order, order_key, runs_of
from tilewright.ir.composites.places import flat, unravelled
from tilewright.ir.control import bind_size, nonzero, while_loop
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor, elementwise


@onnx_op("NonZero", since=9)
def non_zero(x: Tensor) -> Tensor:
    positions = nonzero(flat(x))
    if not x.rank:
        return positions.with_rank(2).slice(0, 0, 0)
    return concat([index.with_rank(2) for index in unravelled(positions, x.shape)], 0)


@onnx_op("Compress", since=9)
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    check(condition.rank == 1, f"the condition must be a vector, not of shape {condition.shape}")
    x, axis = (flat(x), 0) if axis is None else (x, checked_axis(axis, x.rank))
    return take(x, nonzero(condition.slice(0, 0, minimum(condition.shape[0], x.shape[axis]))), axis)


@onnx_op("Unique", since=11)
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> Sequence[Tensor]:
    """Zeros of either sign are one value, and so are all NaNs, which come last."""
    x, axis = (flat(x), 0) if axis is None else (x, checked_axis(axis, x.rank))
    length, rows = x.shape[axis], x.move_axis(axis, 0)
    keys = order_key(rows.reshape((length, product(rows.shape[1:]))))
    order = lexical_order(keys)
    starts, counts, numbers = runs_of(take(keys, order, 0))
    firsts, inverse = take(order, starts, 0), take(numbers, inverted(order), 0)
    if not sorted:
        by_first = argsort(firsts, 0)
        firsts, counts = take(firsts, by_first, 0), take(counts, by_first, 0)
        inverse = take(inverted(by_first), inverse, 0)
    return take(x, firsts, axis), firsts, inverse, counts


@onnx_op("NonMaxSuppression", since=10)
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_output_boxes_per_class: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    """Each iteration picks the best box that is left in every class of every image."""
    builder, reason = boxes.builder, "boxes must be [batch, count, 4] for scores [batch, classes, count]"
    check(boxes.rank == scores.rank == 3, reason)
    check(center_point_box in (0, 1), f"center_point_box cannot be {center_point_box}")
    boxes = boxes.fitted((scores.shape[0], scores.shape[2], 4), reason)
    if max_output_boxes_per_class is None:
        return builder.scalar(0, DType.i64).broadcast_to((0, 3))
    most = max_output_boxes_per_class.reshape(())
    most_overlap = 0 if iou_threshold is None else iou_threshold.reshape(())
    count = scores.shape[2]
    if score_threshold is not None:  # Few boxes pass it, so only so many are sorted and compared.
        scores = where(scores > score_threshold.reshape(()), scores, -math.inf)
        passing = (scores > -math.inf).cast(DType.i64).reduce("add", [2]).reduce("max", [0, 1])
        count = bind_size(elementwise("max", passing, 0), count)
    order = argsort(~order_key(scores), 2, count)
    places = positions_along(order, 2)
    edges = [edge.apply(p.Gather((0, -1), order.shape), order) for edge in _edges(boxes, center_point_box)]

    def step(number: Tensor, left: Tensor, chosen: Tensor) -> list[Tensor]:
        best = where(left, places, count).reduce("min", [2])
        is_best = elementwise("equal", places, best)
        overlap = _overlap(edges, [take_along(edge, best, 2) for edge in edges])
        return [number + 1, left & ~is_best & ~(overlap > most_overlap), chosen | is_best]

    def keep_going(number: Tensor, left: Tensor, _: Tensor) -> Tensor:
        return left.reduce("max", [0, 1, 2]) & (number < most)

    nothing = builder.scalar(0, DType.bool).broadcast_to(order.shape)
    left = ~nothing if score_threshold is None else take_along(scores, order, 2) > -math.inf
    positions = nonzero(flat(while_loop(keep_going, step, [builder.scalar(0, DType.i64), left, nothing])[2]))
    columns = [*unravelled(positions, order.shape)[:2], take(flat(order), positions, 0)]
    return concat([column.reshape((*column.shape, 1)) for column in columns], 1)


def _edges(boxes: Tensor, centered: int) -> list[Tensor]:
    """The lower edges on two axes, and then the upper ones."""
    a, b, c, d = (picked(boxes, 2, n) for n in range(4))
    if centered:
        return [a - c / 2, b - d / 2, a + c / 2, b + d / 2]
    return [elementwise(kind, *pair) for kind in ("min", "max") for pair in ((a, c), (b, d))]


def _overlap(first: Sequence[Tensor], second: Sequence[Tensor]) -> Tensor:
    """Intersection over union."""

    def area(edges: Sequence[Tensor]) -> Tensor:
        return elementwise("max", edges[2] - edges[0], 0) * elementwise("max", edges[3] - edges[1], 0)

    shared = area(list(map(elementwise, ("max", "max", "min", "min"), first, second)))
    return where(shared > 0, shared / (area(first) + area(second) - shared), 0)
