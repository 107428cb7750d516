"""Reductions."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from tilewright.base.dtypes import DType
from tilewright.frontend.onnx.checks import checked_axis
from tilewright.frontend.onnx.registry import Ints, onnx_op
from tilewright.ir.composites import mean, widened
from tilewright.ir.composites.axes import squeezed
from tilewright.ir.composites.mathematics import log_sum_of_exp
from tilewright.ir.composites.ordering import extreme_position
from tilewright.ir.tensor import Tensor, elementwise

Formula: TypeAlias = Callable[[Tensor, Sequence[int]], Tensor]


def reduction(name: str) -> Callable[[Formula], Formula]:
    """Declares an op from a formula that keeps the reduced axes."""

    def declare(formula: Formula) -> Formula:
        @onnx_op(name, since=1)
        def reduce(x: Tensor, axes: Ints = (), *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
            named = sorted({checked_axis(axis, x.rank) for axis in axes})
            chosen = named if named or noop_with_empty_axes else range(x.rank)
            result = formula(x, chosen).cast(x.dtype)
            return result if keepdims else squeezed(result, chosen)

        return formula

    return declare


reduction("ReduceSum")(lambda x, axes: x.reduce("add", axes))
reduction("ReduceProd")(lambda x, axes: x.reduce("mul", axes))
reduction("ReduceMax")(lambda x, axes: x.reduce("max", axes))
reduction("ReduceMin")(lambda x, axes: x.reduce("min", axes))
reduction("ReduceLogSum")(lambda x, axes: elementwise("log", _as_float(x).reduce("add", axes)))
reduction("ReduceLogSumExp")(lambda x, axes: log_sum_of_exp(_as_float(x), axes))
reduction("ReduceMean")(mean)


@reduction("ReduceL1")
def l1_norm(x: Tensor, axes: Sequence[int]) -> Tensor:
    return elementwise("abs", x).reduce("add", axes)


@reduction("ReduceSumSquare")
def sum_of_squares(x: Tensor, axes: Sequence[int]) -> Tensor:
    wide = widened(x)
    return (wide * wide).reduce("add", axes)


@reduction("ReduceL2")
def l2_norm(x: Tensor, axes: Sequence[int]) -> Tensor:
    return elementwise("sqrt", sum_of_squares(_as_float(x), axes))


def position_of_extreme(
    kind: str, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Tensor:
    axis = checked_axis(axis, x.rank)
    result = extreme_position(kind, x, axis, bool(select_last_index))
    return result if keepdims else squeezed(result, [axis])


onnx_op("ArgMax", since=1)(partial(position_of_extreme, "max"))
onnx_op("ArgMin", since=1)(partial(position_of_extreme, "min"))


def _as_float(x: Tensor) -> Tensor:
    return widened(x) if x.dtype.is_float else x.cast(DType.f64)
