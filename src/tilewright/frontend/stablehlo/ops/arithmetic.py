"""Elementwise arithmetic, logic and comparison."""

from collections.abc import Callable
from functools import partial

from tilewright.base.dtypes import DType
from tilewright.frontend.stablehlo.registry import hlo_op, number
from tilewright.ir import composites
from tilewright.ir.composites import mathematics, sort_key, where, widened
from tilewright.ir.tensor import Tensor, elementwise

UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    "abs": partial(elementwise, "abs"),
    "cbrt": mathematics.cbrt,
    "ceil": partial(elementwise, "ceil"),
    "cosine": partial(elementwise, "cos"),
    "count_leading_zeros": partial(elementwise, "leading_zeros"),
    "exponential": partial(elementwise, "exp"),
    "exponential_minus_one": mathematics.exp_minus_one,
    "floor": partial(elementwise, "floor"),
    "imag": lambda x: x.builder.scalar(0, x.dtype).broadcast_to(x.shape),
    "is_finite": mathematics.is_finite,
    "log": partial(elementwise, "log"),
    "log_plus_one": mathematics.log_one_plus,
    "logistic": mathematics.logistic,
    "negate": lambda x: -x,
    "not": lambda x: ~x,
    "popcnt": partial(elementwise, "popcount"),
    "real": lambda x: x,
    "round_nearest_afz": mathematics.round_away,
    "round_nearest_even": partial(elementwise, "round"),
    "rsqrt": lambda x: (1 / elementwise("sqrt", widened(x))).cast(x.dtype),
    "sign": lambda x: mathematics.sign(x) if x.dtype.is_float else composites.clamp(x, -x.dtype.is_signed, 1),
    "sine": partial(elementwise, "sin"),
    "sqrt": partial(elementwise, "sqrt"),
    "tan": mathematics.tan,
    "tanh": partial(elementwise, "tanh"),
}


def _conjunction(x: Tensor, y: Tensor) -> Tensor:
    """A known false decides, which lets the floor divisions in JAX's shape arithmetic fold."""
    return next((each for each in (x, y) if x.shape == y.shape and number(each) is False), None) or x & y


def _shift_right_arithmetic(x: Tensor, count: Tensor) -> Tensor:
    signed = DType[f"i{x.dtype.bits}"]
    return elementwise("shift_right", x.cast(signed), count.cast(signed)).cast(x.dtype)


BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "add": lambda x, y: x | y if x.dtype is DType.bool else x + y,
    "and": _conjunction,
    "atan2": partial(elementwise, "atan2"),
    "divide": partial(elementwise, "div"),
    "maximum": partial(elementwise, "max"),
    "minimum": partial(elementwise, "min"),
    "multiply": lambda x, y: x & y if x.dtype is DType.bool else x * y,
    "or": partial(elementwise, "or"),
    "power": partial(elementwise, "pow"),
    "remainder": partial(elementwise, "rem"),
    "shift_left": partial(elementwise, "shift_left"),
    "shift_right_arithmetic": _shift_right_arithmetic,
    "shift_right_logical": mathematics.shift_right_logical,
    "subtract": partial(elementwise, "sub"),
    "xor": partial(elementwise, "xor"),
}


for _name in (*UNARY, *BINARY):
    hlo_op(_name, elementwise=True)(UNARY.get(_name) or BINARY[_name])


@hlo_op("compare", elementwise=True)
def compare(x: Tensor, y: Tensor, *, comparison_direction: str, compare_type: str = "NOTYPE") -> Tensor:
    if compare_type == "TOTALORDER":
        x, y = sort_key(x), sort_key(y)
    if comparison_direction in ("GT", "GE"):
        x, y = y, x
    kinds = {"EQ": "equal", "NE": "not_equal", "LT": "less", "GT": "less"}
    return elementwise(kinds.get(comparison_direction, "less_equal"), x, y)


@hlo_op("select", "chlo.broadcast_select", elementwise=True)
def select(condition: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    if chosen.shape == otherwise.shape and (known := number(condition)) is not None:
        return chosen if known else otherwise
    return where(condition, chosen, otherwise)


@hlo_op("clamp", elementwise=True)
def clamp(low: Tensor, x: Tensor, high: Tensor) -> Tensor:
    return composites.clamp(x, low, high)
