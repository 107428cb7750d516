"""Arithmetic and comparisons."""

import operator
from collections.abc import Callable
from functools import partial

from tilewright.base.dtypes import DType
from tilewright.frontend.torch.registry import Node, aten_op, pointwise
from tilewright.frontend.torch.tensors import Number
from tilewright.ir.composites import where
from tilewright.ir.mathematics import floor_divide, truncate
from tilewright.ir.tensor import Tensor, elementwise


def scaled(x: Tensor, factor: Number, node: Node) -> Tensor:
    return x if factor == 1 else multiply(x, node.tensor(factor, x.dtype))


@pointwise("add.Tensor", "add.Scalar")
def add(x: Tensor, y: Tensor, alpha: Number = 1, *, node: Node) -> Tensor:
    return elementwise("or" if x.dtype is DType.bool else "add", x, scaled(y, alpha, node))


@pointwise("sub.Tensor", "sub.Scalar")
def subtract(x: Tensor, y: Tensor, alpha: Number = 1, *, node: Node) -> Tensor:
    return x - scaled(y, alpha, node)


@pointwise("mul.Tensor", "mul.Scalar")
def multiply(x: Tensor, y: Tensor) -> Tensor:
    return x & y if x.dtype is DType.bool else x * y


@pointwise("div.Tensor", "div.Scalar", "div.Tensor_mode", "div.Scalar_mode")
def divide(x: Tensor, y: Tensor, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode == "floor":
        return floor_divide(x, y)
    return truncate(x / y) if rounding_mode else x / y


@aten_op("where.self", linear=[1, 2])
def select(condition: Tensor, chosen: Tensor, otherwise: Tensor, *, node: Node) -> Tensor:
    return where(condition.cast(DType.bool), node.tensor(chosen), node.tensor(otherwise))


def _comparison(name: str, compare: Callable[[Tensor, Tensor], Tensor]) -> None:
    @pointwise(f"{name}.Tensor", f"{name}.Scalar", compares=True)
    def apply(x: Tensor, y: Tensor) -> Tensor:
        return compare(x, y)


_comparison("eq", partial(elementwise, "equal"))
_comparison("ne", partial(elementwise, "not_equal"))
for _name in ("lt", "le", "gt", "ge"):
    _comparison(_name, getattr(operator, _name))
