"""PyTorch's symbolic numbers, which are SymPy expressions, as our sizes and scalars."""

import operator
from collections.abc import Callable
from fractions import Fraction
from functools import partial, reduce
from typing import Any

import sympy
import torch

from tilewright.base.dtypes import DType
from tilewright.base.errors import Error
from tilewright.base.symbolic import TYPICAL_SIZE, Dim, at_most, ceil_div, maximum, minimum, product
from tilewright.frontend.torch.tensors import Number
from tilewright.ir.composites import where
from tilewright.ir.composites.mathematics import floor_divide, floor_remainder, truncate
from tilewright.ir.control import bind_size, require
from tilewright.ir.tensor import GraphBuilder, Tensor, elementwise

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
LARGEST = 2**62
EXACT_DENOMINATOR = 1024
"""A size times a float with no larger a denominator is exact, so it may be worked out in integers."""


def expression(value: Any) -> Any:
    return value.node.expr if isinstance(value, SYMBOLIC) else sympy.sympify(value)


class Sizes:
    inputs_lie_as_traced = True
    """Whether an input starts where its example did in its storage."""

    def __init__(self, builder: GraphBuilder) -> None:
        self.builder = builder
        self.known: dict[Any, Dim | Tensor] = {}
        self._ranges: Any = None

    def number(self, value: Any) -> Number:
        if isinstance(value, torch.SymInt):
            return self.size(value)
        if not isinstance(value, SYMBOLIC):
            return value  # type: ignore[no-any-return]
        expr = self._opened(value)
        if expr.free_symbols:
            return self.scalar(expr)
        return bool(expr) if isinstance(value, torch.SymBool) else float(expr)

    def size(self, value: Any) -> Dim:
        return int(value) if isinstance(value, int) else self._size(self._opened(value))

    def shape(self, tensor: Any) -> tuple[Dim, ...]:
        return tuple(map(self.size, tensor.shape))

    def is_new(self, value: Any) -> bool:
        """Whether it has a symbol that nothing has bound yet."""
        return isinstance(value, SYMBOLIC) and not expression(value).free_symbols <= self.known.keys()

    def bind(self, value: Any, ours: Dim | Tensor) -> None:
        """Learn a new symbol from a number that is linear in it, or else require the two to be equal."""
        expr, reason = self._opened(value), "a size must be what PyTorch traced"
        symbol, *others = expr.free_symbols - self.known.keys() or [None]
        if isinstance(ours, Tensor):
            if not isinstance(value, torch.SymInt):
                if symbol is not None:
                    self.known[symbol] = ours.cast(DType.f64 if ours.dtype.is_float else DType.i64)
                return
            low, high = self.bounds(expr)
            ours = bind_size(ours.cast(DType.i64), high, low)
        if symbol is not None:
            factor, rest = expr.coeff(symbol), expr.subs(symbol, 0)
            if others or not factor.is_Integer or factor < 1 or expr != factor * symbol + rest:
                raise Error(f"cannot work out {symbol} from the size {expr}")
            self.known[symbol] = (ours - self._size(rest)) // int(factor)
        self.builder.unify(ours, self._size(expr), reason)

    def require(self, condition: Any, reason: str) -> None:
        expr = self._opened(condition)
        if (slack := self._slack(expr)) is None:
            require(self.scalar(expr), reason)
        else:
            self.builder.require_at_most(0, slack, reason)

    def bounds(self, expr: Any) -> tuple[int, int | None]:
        limits = self._ranges.bound_sympy(expr)
        return int(max(limits.lower, -LARGEST)), None if limits.upper >= LARGEST else int(limits.upper)

    def typical(self, expr: Any) -> int:
        """The size that was traced, if it is large. Schedules for a small one would be slow on others."""
        traced = expr.xreplace(self._ranges.backed_var_to_val)
        return int(traced) if traced.is_Integer and traced > TYPICAL_SIZE else 0

    def computed_size(self, expr: Any) -> Dim:
        """For an integer that is no polynomial in the known ones."""
        low, high = self.bounds(expr)
        return bind_size(self._computed(expr).cast(DType.i64), high, low)

    def scalar(self, expr: Any) -> Tensor:
        """An i64, an f64 or a bool."""
        if isinstance(known := self.known.get(expr), Tensor):
            return known
        if expr.is_integer and not expr.is_Float:
            return self.builder.scalar(self._size(expr), DType.i64)
        if not expr.free_symbols:
            is_truth = isinstance(expr, sympy.logic.boolalg.BooleanAtom)
            return self.builder.scalar(*((bool(expr), DType.bool) if is_truth else (float(expr), DType.f64)))
        return self._computed(expr)

    def _opened(self, value: Any) -> Any:
        if isinstance(value, SYMBOLIC):
            self._ranges = value.node.shape_env
        return expression(value)

    def _size(self, expr: Any) -> Dim:
        if expr.is_Integer:
            return int(expr)
        if (size := self.known.get(expr)) is None or isinstance(size, Tensor):
            size = self._polynomial(expr)
            size = self.computed_size(expr) if size is None else size
            if self.builder.block is self.builder.entry:  # What a region binds stays inside it.
                self.known.setdefault(expr, size)
        return size

    def _polynomial(self, expr: Any) -> Dim | None:
        kind = type(expr).__name__
        if kind in ("TruncToInt", "FloorToInt", "CeilToInt") and (ratio := self._ratio(expr.args[0])):
            if kind == "CeilToInt":
                return ceil_div(*ratio)
            return ratio[0] // ratio[1] if kind == "FloorToInt" or at_most(0, ratio[0]) else None
        if not expr.args or not all(each.is_integer for each in expr.args):
            return None
        match kind, [self._size(each) for each in expr.args]:
            case "Add" | "Identity", terms:
                return sum(terms)
            case "Mul", factors:
                return product(factors)
            case "Min" | "Max", choices:
                return reduce(minimum if kind == "Min" else maximum, choices)
            case "Pow" | "PowByNatural", [base, int(exponent)] if 0 <= exponent <= 8:
                return product([base] * exponent)
            case "FloorDiv" | "CleanDiv", [dividend, divisor] if at_most(0, divisor):
                return dividend // divisor
            case "Mod" | "PythonMod", [dividend, divisor] if at_most(0, divisor):
                return dividend % divisor
        return None

    def _ratio(self, expr: Any) -> tuple[Dim, int] | None:
        match type(expr).__name__, expr.args:
            case "ToFloat", [size]:
                return self._size(size), 1
            case "IntTrueDiv", [size, divisor] if divisor.is_Integer and divisor > 0:
                return self._size(size), int(divisor)
            case "Mul", [factor, other] if factor.is_Float and type(other).__name__ == "ToFloat":
                exact = Fraction(float(factor))
                if exact.denominator <= EXACT_DENOMINATOR:
                    return self._size(other.args[0]) * exact.numerator, exact.denominator
        return None

    def _slack(self, expr: Any) -> Dim | None:
        """A number that is not negative exactly where the condition holds."""
        if expr in (sympy.true, sympy.false):
            return 0 if expr else -1
        if expr.is_Relational and expr.lhs.is_integer and expr.rhs.is_integer:
            gap = self._size(expr.rhs) - self._size(expr.lhs)
            apart = maximum(gap, -gap)
            slacks = {"<=": gap, "<": gap - 1, ">=": -gap, ">": -gap - 1, "==": -apart, "!=": apart - 1}
            return slacks[expr.rel_op]
        if not isinstance(expr, sympy.And | sympy.Or | sympy.Not):
            return None
        parts = [part for each in expr.args if (part := self._slack(each)) is not None]
        if len(parts) < len(expr.args):
            return None
        if isinstance(expr, sympy.Not):
            return -1 - parts[0]
        return reduce(minimum if isinstance(expr, sympy.And) else maximum, parts)

    def _computed(self, expr: Any) -> Tensor:
        if isinstance(known := self.known.get(expr), Tensor):
            return known
        if isinstance(expr, sympy.Piecewise):
            *cases, result = ([self.scalar(part) for part in pair.args] for pair in expr.args)
            return reduce(lambda rest, case: where(case[1], case[0], rest), reversed(cases), result[0])
        kind = type(expr).__name__.removeprefix("OpaqueUnaryFn_").removeprefix("BitwiseFn_")
        if kind not in _FUNCTIONS:
            raise Error(f"cannot work out the number {expr}")
        operands = [self.scalar(each) for each in expr.args]
        if kind in _ON_FLOATS or any(operand.dtype.is_float for operand in operands):
            operands = [operand.cast(DType.f64) for operand in operands]
        return reduce(_FUNCTIONS[kind], operands) if len(operands) > 1 else _FUNCTIONS[kind](*operands)


_KINDS = {
    **{kind: kind for kind in ("sqrt", "exp", "log", "sin", "cos", "tanh")},
    **dict.fromkeys(["IntTrueDiv", "FloatTrueDiv"], "div"),
    **dict.fromkeys(["Pow", "FloatPow", "PowByNatural"], "pow"),
    **dict.fromkeys(["And", "bitwise_and"], "and"),
    **dict.fromkeys(["Or", "bitwise_or"], "or"),
    **{kind.capitalize(): kind for kind in ("add", "mul", "min", "max", "abs", "not")},
    "FloorToInt": "floor",
    "CeilToInt": "ceil",
    "RoundToInt": "round",
    "Equality": "equal",
    "Unequality": "not_equal",
}
_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **{name: partial(elementwise, kind) for name, kind in _KINDS.items()},
    **dict.fromkeys(["FloorDiv", "CleanDiv"], floor_divide),
    **dict.fromkeys(["Mod", "PythonMod"], floor_remainder),
    **dict.fromkeys(["TruncToInt", "TruncToFloat"], truncate),
    "ToFloat": lambda x: x,
    "LessThan": operator.le,
    "StrictLessThan": operator.lt,
    "GreaterThan": operator.ge,
    "StrictGreaterThan": operator.gt,
}
_ON_FLOATS = {"ToFloat", "IntTrueDiv", "Pow", "sqrt", "exp", "log", "sin", "cos", "tanh"}
