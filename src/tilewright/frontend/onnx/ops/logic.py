"""Comparisons, logic and operations on bits."""

import math
from functools import partial

from tilewright.base.dtypes import DType
from tilewright.frontend.onnx.registry import onnx_op
from tilewright.ir.composites import where
from tilewright.ir.composites.mathematics import is_infinite, is_nan
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor, elementwise

onnx_op("Equal", since=7)(partial(elementwise, "equal"))
onnx_op("Less", since=7)(Tensor.__lt__)
onnx_op("Greater", since=7)(Tensor.__gt__)
onnx_op("LessOrEqual", since=12)(Tensor.__le__)
onnx_op("GreaterOrEqual", since=12)(Tensor.__ge__)
onnx_op("IsNaN", since=9)(is_nan)
onnx_op("Where", since=9)(where)

for _name, _since in {"Not": 1, "And": 7, "Or": 7, "Xor": 7}.items():
    onnx_op(_name, since=_since)(partial(elementwise, _name.lower()))
    onnx_op(f"Bitwise{_name}", since=18)(partial(elementwise, _name.lower()))


@onnx_op("IsInf", since=10)
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    if detect_negative and detect_positive:
        return is_infinite(x)
    if detect_negative or detect_positive:
        return elementwise("equal", x, math.inf if detect_positive else -math.inf)
    return x.builder.scalar(False, DType.bool).broadcast_to(x.shape)


@onnx_op("BitShift", since=11)
def bit_shift(x: Tensor, amount: Tensor, *, direction: str) -> Tensor:
    check(direction in ("LEFT", "RIGHT"), f"the direction must be LEFT or RIGHT, not '{direction}'")
    return elementwise(f"shift_{direction.lower()}", x, amount)
