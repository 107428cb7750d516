"""Rounding, roots, exponentials, logarithms, and the circular and hyperbolic functions."""

import math
from collections.abc import Callable
from functools import partial

from tilewright.base.dtypes import DType
from tilewright.frontend.torch.registry import Node, aten_op, pointwise
from tilewright.frontend.torch.tensors import Number
from tilewright.ir.composites import bits, where
from tilewright.ir.composites import mathematics as m
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor, elementwise


def unary(functions: dict[str, Callable[[Tensor], Tensor]]) -> None:
    for name, function in functions.items():
        pointwise(name, operands=1)(function)


def _whole(kind: str, x: Tensor) -> Tensor:
    return elementwise(kind, x) if x.dtype.is_float else x


unary(
    {
        **{kind: partial(_whole, kind) for kind in ("floor", "ceil", "round")},
        **{name: getattr(m, name) for name in ("sqrt", "exp", "log", "erf", "sin", "cos", "tan")},
        **{name: getattr(m, name) for name in ("asin", "acos", "atan", "sinh", "cosh", "tanh")},
        **{name: getattr(m, name) for name in ("asinh", "acosh", "atanh")},
        "trunc": m.truncate,
        "reciprocal": lambda x: 1 / x,
        "rsqrt": lambda x: 1 / m.sqrt(x),
        "exp2": lambda x: m.power(2, x),
        "log2": lambda x: m.logarithm(x, 2),
        "log10": lambda x: m.logarithm(x, 10),
        "angle": lambda x: where(m.is_nan(x), x, (x < 0).cast(x.dtype) * math.pi),
        "frac": lambda x: x - m.truncate(x),
        "expm1": m.exp_minus_one,
        "log1p": m.log_one_plus,
        "sigmoid": m.logistic,
        "deg2rad": lambda x: x * (math.pi / 180),
        "rad2deg": lambda x: x * (180 / math.pi),
    }
)


pointwise("atan2", operands=2)(m.atan2)
pointwise("hypot")(m.hypot)
pointwise("copysign.Tensor", "copysign.Scalar")(m.copy_sign)
aten_op("frexp.Tensor")(bits.split_exponent)


@pointwise("round.decimals")
def round_to_decimals(x: Tensor, *, decimals: Number, node: Node) -> Tensor:
    check(x.dtype.is_float, "only floats can be rounded to decimals")
    places = node.tensor(decimals, DType.f64)
    unit = m.power(10, m.absolute(places)).cast(x.dtype)
    return where(places < 0, m.nearest(x / unit) * unit, m.nearest(x * unit) / unit)


@aten_op("nextafter")
def next_after(x: Tensor, target: Tensor, *, node: Node) -> Tensor:
    return bits.next_after(node.tensor(x), node.tensor(target))


@aten_op("ldexp.Tensor")
def times_power_of_two(x: Tensor, exponent: Tensor, *, node: Node) -> Tensor:
    if x.dtype.is_float and not exponent.dtype.is_float:
        return bits.add_to_exponent(x, exponent)
    wide = node.dtype.computed_as
    return x.cast(wide) * m.power(2, exponent.cast(wide))
