"""Ops that combine each element with those before it."""

import math
from functools import partial
from typing import Any

from tilewright.base.dtypes import DType
from tilewright.frontend.torch.axes import axis_of, with_axis
from tilewright.frontend.torch.registry import Node, aten_op
from tilewright.ir.composites import positions_along, take, where, widened
from tilewright.ir.composites.mathematics import is_finite, log_one_plus
from tilewright.ir.composites.places import flat, on_type
from tilewright.ir.control import while_loop
from tilewright.ir.primitives import Scan
from tilewright.ir.tensor import Tensor, elementwise


def running(kind: str, x: Tensor, dim: int, *, dtype: Any, node: Node) -> Tensor:
    return with_axis(x).cast(node.dtype).apply(Scan(on_type(kind, node.dtype), axis_of(dim, x)))


aten_op("cumsum", linear=[0])(partial(running, "add"))
aten_op("cumprod")(partial(running, "mul"))


def running_extreme(kind: str, x: Tensor, dim: int) -> list[Tensor]:
    """With the position of the last among equals."""
    x, axis = with_axis(x), axis_of(dim, x)
    extremes = x.apply(Scan(kind, axis))
    is_new = elementwise("equal", x, extremes) | elementwise("not_equal", x, x)
    return [extremes, where(is_new, positions_along(x, axis), 0).apply(Scan("max", axis))]


aten_op("cummax")(partial(running_extreme, "max"))
aten_op("cummin")(partial(running_extreme, "min"))


@aten_op("logcumsumexp", "_logcumsumexp")
def log_cumulative_sum_exp(x: Tensor, dim: int) -> Tensor:
    """No one shift suits a whole row. So each step doubles the reach of sums that stay logarithms."""
    x, axis = widened(with_axis(x)), axis_of(dim, x)
    places = positions_along(x, axis)

    def step(reach: Tensor, sums: Tensor) -> list[Tensor]:
        earlier = where(places < reach, -math.inf, take(sums, flat(places) - reach, axis))
        low, high = (elementwise(kind, sums, earlier) for kind in ("min", "max"))
        return [reach * 2, where(is_finite(high), high + log_one_plus(elementwise("exp", low - high)), high)]

    return while_loop(lambda reach, _: reach < x.shape[axis], step, [x.builder.scalar(1, DType.i64), x])[1]
