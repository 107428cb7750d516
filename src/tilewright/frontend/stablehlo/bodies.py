"""Recognise the regions that a primitive can stand for, and apply the others along an axis."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

from tilewright.base.dtypes import DType
from tilewright.frontend.stablehlo.program import Block, Value
from tilewright.frontend.stablehlo.registry import declared
from tilewright.ir.composites import take
from tilewright.ir.composites.axes import picked, without
from tilewright.ir.control import repeat
from tilewright.ir.tensor import Tensor

Combine: TypeAlias = Callable[..., Sequence[Tensor]]
"""Takes the left operands and then the right ones."""

KINDS = {"add": "add", "multiply": "mul", "maximum": "max", "minimum": "min"}
BOOLEAN_KINDS = dict.fromkeys(["add", "maximum", "or"], "max") | dict.fromkeys(
    ["multiply", "minimum", "and"], "min"
)
MAX_COMPARATOR_OPS = 256


def plain_kinds(block: Block) -> list[str] | None:
    """For each result, the reduction that gives it from its own two arguments."""
    kinds, count = [], len(block.results)
    for index, result in enumerate(block.results):
        table = BOOLEAN_KINDS if declared(result).dtype is DType.bool else KINDS
        op = result.op
        if op is None or op.name not in table or set(op.operands) != set(block.arguments[index::count]):
            return None
        kinds.append(table[op.name])
    return kinds


def _parts(value: Value) -> tuple[Any, ...]:
    """The op's name, or a comparison's direction, and then its operands."""
    op = value.op
    return (op.attributes.get("comparison_direction", op.name), *op.operands) if op else ()


def _matches(value: Value, pattern: Any) -> bool:
    if isinstance(pattern, Value):
        return value is pattern
    parts = _parts(value)
    if len(parts) != len(pattern) or parts[0] != pattern[0] or _is_total(value):
        return False
    return all(map(_matches, parts[1:], pattern[1:]))


def _is_total(comparison: Value) -> bool:
    return comparison.op is not None and comparison.op.attributes.get("compare_type") == "TOTALORDER"


def extreme_kind(block: Block) -> str | None:
    """`max` for the body of JAX's argmax and `min` for that of argmin: a NaN wins, then the lower index."""
    if len(block.arguments) != 4:
        return None
    x, i, y, j = block.arguments
    for kind, direction in (("max", "GT"), ("min", "LT")):
        wins = ("or", (direction, x, y), ("NE", x, x))
        wins_or_ties = ("or", wins, ("and", ("EQ", x, y), ("LT", i, j)))
        if all(map(_matches, block.results, [("select", wins, x, y), ("select", wins_or_ties, i, j)])):
            return kind
    return None


@dataclass(frozen=True)
class Key:
    value: Value
    """What the comparator computes from its left arguments."""
    descending: bool
    total_order: bool


def lexicographic_keys(block: Block) -> list[Key] | None:
    """Matches `key(a) < key(b) or (key(a) == key(b) and ..)`, most significant key first."""
    partners = dict(zip(block.arguments[::2], block.arguments[1::2], strict=True))
    inside = set(block.ops)

    @cache
    def mirrors(left: Value, right: Value) -> bool:
        a, b = left.op, right.op
        if left in block.arguments or right in block.arguments:
            return partners.get(left) is right
        if a is None or b is None or a not in inside or b not in inside:
            return left is right
        same = (a.name, a.attributes, a.callees, left.type) == (b.name, b.attributes, b.callees, right.type)
        same = same and len(a.results) == 1 and not a.regions and len(a.operands) == len(b.operands)
        return same and all(map(mirrors, a.operands, b.operands))

    def keys(value: Value) -> list[Key] | None:
        match _parts(value):
            case ("LT" | "GT") as direction, left, right if mirrors(left, right):
                return [Key(left, direction == "GT", _is_total(value))]
            case ("LT" | "GT") as direction, right, left if mirrors(left, right):
                return [Key(left, direction == "LT", _is_total(value))]
            case "or", first, otherwise if len(leading := keys(first) or []) == 1:
                match _parts(otherwise):
                    case "and", tie, rest if _parts(tie) == ("EQ", *_parts(first)[1:]):
                        later = keys(rest) if _is_total(tie) == _is_total(first) else None
                        return later and leading + later
        return None

    return keys(block.results[0]) if len(block.ops) <= MAX_COMPARATOR_OPS else None


def fold_axis(
    combine: Combine, initial: Sequence[Tensor], tensors: Sequence[Tensor], axis: int
) -> list[Tensor]:
    """Reduces an axis away with an associative function, which need not commute."""
    shape = tensors[0].shape
    count, result = shape[axis], [each.broadcast_to(without(shape, [axis])) for each in initial]
    if not isinstance(count, int):
        return repeat(
            count, lambda i, *so_far: combine(*so_far, *(take(x, i, axis) for x in tensors)), result
        )
    leftovers = []
    while count:
        if count % 2:
            leftovers.append([picked(x, axis, count - 1) for x in tensors])
        if count := count // 2:
            tensors = combine(*(x.slice(axis, first, count, 2) for first in (0, 1) for x in tensors))
    for part in reversed(leftovers):
        result = list(combine(*result, *part))
    return result
