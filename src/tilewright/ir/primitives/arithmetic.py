"""Arithmetic, logic and comparisons, element by element."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tilewright.base.dtypes import Array, DType
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import Dim
from tilewright.ir.primitives.base import Bound, Pointwise, check, common_shape, widened

FLOAT_FUNCTIONS = {"sqrt", "exp", "log", "tanh", "erf", "sin", "cos", "floor", "ceil", "round"}
BITWISE = {"not", "and", "or", "xor"}
SHIFTS = {"shift_left", "shift_right"}
BIT_COUNTS = {"popcount", "leading_zeros"}
COMPARISONS = {"equal", "not_equal", "less", "less_equal"}
ARITY = {
    **dict.fromkeys([*FLOAT_FUNCTIONS, *BITWISE, *BIT_COUNTS, "neg", "abs"], 1),
    **dict.fromkeys([*COMPARISONS, *SHIFTS, "and", "or", "xor"], 2),
    **dict.fromkeys(["add", "sub", "mul", "div", "rem", "pow", "atan2", "max", "min"], 2),
    "select": 3,
}


class Elementwise(Pointwise):
    """`div` and `rem` on integers round toward zero, and give -1 and the dividend for a divisor of 0."""

    kind: str

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        kind = self.kind
        check(ARITY.get(kind) == len(operands), f"there is no '{kind}' of {len(operands)} operands")
        dtype = operands[-1].dtype
        expected = [DType.bool, dtype, dtype] if kind == "select" else [dtype] * len(operands)
        found = [operand.dtype for operand in operands]
        if kind in FLOAT_FUNCTIONS or kind == "atan2":
            suits = dtype.is_float
        elif kind in BITWISE:
            suits = not dtype.is_float
        elif kind in SHIFTS | BIT_COUNTS:
            suits = dtype.is_integer
        else:
            suits = dtype is not DType.bool or kind in {*COMPARISONS, "select", "max", "min"}
        check(suits and found == expected, f"'{kind}' does not take {found}")
        shape = common_shape([operand.shape for operand in operands])
        return TensorType(DType.bool if kind in COMPARISONS else dtype, shape)

    def reference(self, operands: Sequence[Array], bound: Bound) -> Array:
        result = np.asarray(_FUNCTIONS[self.kind](*map(widened, operands)))
        return result if self.kind in COMPARISONS else result.astype(operands[-1].dtype, copy=False)

    def flops(self, operands: Sequence[TensorType], result: TensorType) -> Dim:
        return result.count


def _divide(a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return np.asarray(a / b)
    return np.where(b == 0, ~np.zeros_like(a), (a - np.fmod(a, b)) // b)


def _remainder(a: Array, b: Array) -> Array:
    return np.asarray(np.fmod(a, b)) if a.dtype.kind == "f" else np.where(b == 0, a, np.fmod(a, b))


def _power(a: Array, b: Array) -> Array:
    """A negative integer power is 0, unless the base is 1 or -1."""
    if a.dtype.kind == "f":
        return np.asarray(np.power(a, b))
    return np.where((b < 0) & (a != 1) & (a != -1), 0, np.power(a, np.where(b < 0, b & 1, b)))


def _bits(a: Array) -> Array:
    """Along a new last axis, the highest first."""
    return np.unpackbits(a[..., None].astype(a.dtype.newbyteorder(">"), order="C").view(np.uint8), axis=-1)


_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "neg": np.negative,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "tanh": np.tanh,
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "sin": np.sin,
    "cos": np.cos,
    "atan2": np.arctan2,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "not": np.invert,
    "popcount": lambda a: _bits(a).sum(-1),
    "leading_zeros": lambda a: (_bits(a).cumsum(-1) == 0).sum(-1),
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "rem": _remainder,
    "pow": _power,
    "max": np.maximum,
    "min": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    "equal": np.equal,
    "not_equal": np.not_equal,
    "less": np.less,
    "less_equal": np.less_equal,
    "select": np.where,
}
