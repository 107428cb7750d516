"""What an exported program assumes of its inputs' sizes. It is Python text, which is read and never run."""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import torch

from tilewright.base.errors import Error
from tilewright.frontend.torch.sizes import Sizes

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.Not: torch.sym_not,
    ast.And: operator.and_,
    ast.Or: operator.or_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["min", "sym_min"], lambda *values: reduce(torch.sym_min, values)),
    **dict.fromkeys(["max", "sym_max"], lambda *values: reduce(torch.sym_max, values)),
    **dict.fromkeys(["float", "sym_float"], torch.sym_float),
    **dict.fromkeys(["sqrt", "_sym_sqrt"], torch.sym_sqrt),
    **dict.fromkeys(["trunc", "int"], math.trunc),
    "floor": math.floor,
    "ceil": math.ceil,
    "round": round,
    "abs": abs,
}


def require_guards(sizes: Sizes, guards: list[str], inputs: Mapping[str, Any]) -> None:
    """`inputs` has PyTorch's examples, by their paths joined with underscores."""
    for guard in guards:
        if ".stride()" not in guard and ".storage_offset()" not in guard:  # Our inputs have no strides.
            try:
                condition = _value(ast.parse(guard, mode="eval").body, inputs)
            except (SyntaxError, LookupError, TypeError, AttributeError):
                raise Error(
                    f"the program assumes {guard}, which cannot be checked: fix those sizes"
                ) from None
            sizes.require(condition, f"it was exported assuming {guard}")


def _value(node: ast.expr, inputs: Mapping[str, Any]) -> Any:
    match node:
        case ast.Constant(int() | float() as number):
            return number
        case ast.Subscript(ast.Call(ast.Attribute(tensor, "size")), ast.Constant(int(axis))):
            return _value(tensor, inputs).shape[axis]
        case ast.Subscript() | ast.Attribute():
            path = _path(node)
            return inputs.get("_".join(path), inputs.get("_".join(path[1:])))  # The second is in `**kwargs`.
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return _OPERATORS[type(op)](_value(left, inputs), _value(right, inputs))
        case ast.UnaryOp(op, operand):
            return _OPERATORS[type(op)](_value(operand, inputs))
        case ast.BoolOp(op, operands):
            return reduce(_OPERATORS[type(op)], (_value(each, inputs) for each in operands))
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), arguments):
            return _FUNCTIONS[name](*(_value(each, inputs) for each in arguments))
    raise LookupError


def _path(node: ast.expr) -> list[str]:
    match node:
        case ast.Name("L"):
            return []
        case ast.Subscript(inner, ast.Constant(key)) | ast.Attribute(inner, key):
            return [*_path(inner), str(key)]
    raise LookupError
