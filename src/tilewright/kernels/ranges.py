"""What is certain about one element of a tensor, from the views and pointwise ops that make it."""

import math
from collections.abc import Mapping, Sequence
from itertools import product as pairs
from typing import NamedTuple

import numpy as np

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, Shape, maximum
from tilewright.graph.matching import long_axes, scalar_value
from tilewright.ir import primitives as p
from tilewright.ir.tensor import Tensor
from tilewright.kernels.views import sources

MAX_DEPTH = 48
MAX_INTEGER_DEPTH = 20
MAX_LIMITS = 4
EXACT = 256
"""Every type of float holds the whole numbers up to this."""


class Element(NamedTuple):
    tensor: Tensor
    index: Shape  # type: ignore[assignment]


def operands_of(element: Element) -> list[Element]:
    """Of a view, each element that it may be."""
    if not isinstance(element.tensor.primitive, p.View | p.Pointwise):
        return []
    return [Element(tensor, index) for tensor, index, _ in sources(*element)]


def elements_under(element: Element) -> list[Element]:
    found, level = dict[Element, None](), [element]
    for _ in range(MAX_DEPTH):
        found |= dict.fromkeys(level)
        level = list(dict.fromkeys(o for each in level for o in operands_of(each) if o not in found))
    return list(found)


def integer_limits(element: Element, sign: int, depth: int = MAX_INTEGER_DEPTH) -> list[Dim]:
    """Expressions that `sign` times the element never exceeds. Positions are taken not to overflow."""
    (tensor, index), operands = element, operands_of(element)
    if not depth or not tensor.dtype.is_signed or tensor.dtype.size < 4:
        return []

    def of(number: int, sign: int = sign) -> list[Dim]:
        return integer_limits(operands[number], sign, depth - 1)[:MAX_LIMITS]

    match tensor.primitive:
        case p.Iota():
            return [sign * index[0]]
        case p.Sizes(_, values) if len(values) == 1:
            return [sign * values[0]]
        case p.Literal() | p.Constant() if len(long_axes(tensor)) <= 1:
            numbers = np.asarray(tensor.known).ravel()
            step = int(numbers[-1] > numbers[0])
            return [sign * (int(numbers[0]) + step * sum(index))] if (np.diff(numbers) == step).all() else []
        case p.View() | p.Cast() if len(operands) == 1:
            return of(0)
        case p.Elementwise(("add" | "sub") as kind):
            return [a + b for a, b in pairs(of(0), of(1, sign if kind == "add" else -sign))]
        case p.Elementwise("mul") if 1 in (factors := list(map(scalar_value, tensor.operands))):
            return of(1 - factors.index(1))
        case p.Elementwise("neg"):
            return of(0, -sign)
        case p.Elementwise(("min" | "max") as kind) if (kind == "min") == (sign > 0):
            return of(0) + of(1)
        case p.Elementwise("min" | "max" | "select"):
            return [maximum(a, b) for a, b in pairs(of(-2), of(-1))]
        case p.CheckIndex(size):
            given = operands_of(operands[0])
            is_kept = _refuses_negatives(tensor.operands[0]) and sign > 0
            return [*(integer_limits(given[2], 1, depth - 1) if is_kept else ()), size - 1 if sign > 0 else 0]
    return []


def _refuses_negatives(indices: Tensor) -> bool:
    """As `checked_indices` writes it, so that no index counts from the end."""
    if indices.primitive != p.Elementwise("select"):
        return False
    test, fill, kept = indices.operands
    is_test = test.primitive == p.Elementwise("less") and scalar_value(test.operands[1]) == 0
    return is_test and test.operands[0] == kept and scalar_value(fill) == DType.i64.lowest


class Range(NamedTuple):
    """Each end reaches further by `slope` times the size of one unknown. It says nothing of a NaN."""

    low: float
    high: float
    slope: float = 0

    @property
    def size(self) -> float:
        return max(-self.low, self.high)

    @property
    def is_exact(self) -> bool:
        return not self.slope and self.size <= EXACT and self.low % 1 == self.high % 1 == 0

    def negated(self) -> "Range":
        return Range(-self.high, -self.low, self.slope)


class Ranges:
    """Of elements, given those of some."""

    def __init__(self, unknown: Tensor, known: Mapping[Element, Range]) -> None:
        self.unknown, self.known = unknown, dict(known)

    def of(self, element: Element, depth: int = MAX_DEPTH) -> Range:
        tensor = element.tensor
        if tensor == self.unknown:
            return Range(0, 0, 1)
        if (number := scalar_value(tensor)) is not None and not math.isnan(number):
            return Range(float(number), float(number))
        if element not in self.known:
            operands = [self.of(each, depth - 1) for each in operands_of(element)] if depth else []
            whole, found = _whole(tensor.dtype), _computed(tensor, operands) if operands else None
            fits = found and whole.low <= found.low <= found.high <= whole.high and found.slope < math.inf
            self.known[element] = found if found and fits else whole
        return self.known[element]


def _whole(dtype: DType) -> Range:
    return Range(-math.inf, math.inf) if dtype.is_float else Range(dtype.lowest, dtype.highest)


def _union(ranges: Sequence[Range]) -> Range:
    lows, highs, slopes = zip(*ranges, strict=True)
    return Range(min(lows), max(highs), max(slopes))


def _sum(a: Range, b: Range) -> Range:
    if -math.inf in (a.high, b.high):
        return Range(-math.inf, -math.inf)
    return Range(a.low + b.low, a.high + b.high, a.slope + b.slope)


def _product(a: Range, b: Range) -> Range | None:
    corners = [x * y if x and y else 0 for x, y in pairs(a[:2], b[:2])]
    slope = a.slope * b.size if a.slope else b.slope * a.size if b.slope else 0
    return None if a.slope and b.slope else Range(min(corners), max(corners), slope)


def _compared(kind: str, a: Range, b: Range) -> Range | None:
    if not (a.is_exact and b.is_exact):
        return None
    low, high = a.low - b.high, a.high - b.low
    is_equal = Range(low == high == 0, low <= 0 <= high)
    return {
        "less": Range(high < 0, low < 0),
        "less_equal": Range(high <= 0, low <= 0),
        "equal": is_equal,
        "not_equal": Range(1 - is_equal.high, 1 - is_equal.low),
    }[kind]


def _computed(tensor: Tensor, operands: Sequence[Range]) -> Range | None:
    a, b, is_bool = operands[0], operands[-1], tensor.dtype is DType.bool
    match tensor.primitive:
        case p.View():
            return _union(operands)
        case p.Cast() if is_bool:
            return _compared("not_equal", a, Range(0, 0))
        case p.Cast(dtype) if dtype.size > 1 and dtype.is_float:
            return a
        case p.Cast(dtype) if dtype.is_integer and a.is_exact:
            return a
        case p.Elementwise("select"):
            return _union([operands[1]] * bool(a.high) + [b] * (not a.low))
        case p.Elementwise(("add" | "sub") as kind):
            return _sum(a, b if kind == "add" else b.negated())
        case p.Elementwise("neg"):
            return a.negated()
        case p.Elementwise("mul"):
            return _product(a, b)
        case p.Elementwise("div") if tensor.dtype.is_float and b.low > 0 and not b.slope:
            return _product(a, Range(1 / b.high, 1 / b.low))
        case p.Elementwise("tanh"):
            return Range(-1, 1)
        case p.Elementwise("not") if is_bool:
            return Range(1 - a.high, 1 - a.low)
        case p.Elementwise(kind) if kind in ("min", "max") or (is_bool and kind in ("and", "or")):
            pick = min if kind in ("min", "and") else max
            return Range(pick(a.low, b.low), pick(a.high, b.high), max(a.slope, b.slope))
        case p.Elementwise(kind) if kind in p.COMPARISONS:
            return _compared(kind, a, b)
    return None
