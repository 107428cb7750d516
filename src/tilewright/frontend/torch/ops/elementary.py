"""Rounding, roots, exponentials, logarithms, and the circular and hyperbolic functions."""

import math
from collections.abc import Callable
from functools import partial

from tilewright.frontend.torch.registry import pointwise
from tilewright.ir import mathematics as m
from tilewright.ir.tensor import Tensor, elementwise


def unary(functions: dict[str, Callable[[Tensor], Tensor]]) -> None:
    def declare(name: str, function: Callable[[Tensor], Tensor]) -> None:
        @pointwise(name)
        def apply(x: Tensor) -> Tensor:
            return function(x)

    for name, function in functions.items():
        declare(name, function)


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
        "expm1": m.exp_minus_one,
        "log1p": m.log_one_plus,
        "sigmoid": m.logistic,
        "deg2rad": lambda x: x * (math.pi / 180),
        "rad2deg": lambda x: x * (180 / math.pi),
    }
)


@pointwise("atan2")
def atan2(y: Tensor, x: Tensor) -> Tensor:
    return m.atan2(y, x)
