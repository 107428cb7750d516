"""Find the diagonals beyond which attention's mask hides every key, however the mask was spelled.

Comparisons of positions, and triangular constants, have one value beyond some diagonal. Each such diagonal is
tried in turn, by following ranges of values from there to the scores.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import ml_dtypes
import numpy as np

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, at_most, bounds, estimate, split_linear, variables
from tilewright.graph.fuse_attention import score_chain
from tilewright.graph.rewriting import RulePass
from tilewright.ir import primitives as p
from tilewright.ir.tensor import Tensor
from tilewright.kernels.ranges import Element, Range, Ranges, elements_under, integer_limits, operands_of
from tilewright.kernels.strides import probe

HIGHEST_MASK = -1000
"""A milder one would too seldom leave a key without weight."""
ROUNDING = 0.02
"""More than the ops between a product and its score can round by, even in bf16."""


class _Fact(NamedTuple):
    """The element has this value wherever `side * (key - query) > diagonal`."""

    element: Element
    value: float
    side: int
    diagonal: Dim


class FindBands(RulePass):
    name = "graph-find-bands"

    def rule(self, result: Tensor) -> Tensor | None:
        if not isinstance(how := result.primitive, p.Attend) or how.band:
            return None
        scores, values = result.operands
        mask, (queries, keys) = _Mask(scores, score_chain(scores)[0]), scores.shape[-2:]
        (before, early), (after, late) = mask.edge(-1, queries), mask.edge(1, keys)
        if not (hidden := [each for each in (early, late) if each]):
            return None
        ceiling, slope = max(each.high for each in hidden), max(each.slope for each in hidden)
        banded = replace(
            how, band=(-before, after), ceiling=ceiling * (1 - ROUNDING), slope=slope * (1 + ROUNDING)
        )
        return scores.apply(banded, values)


def diagonal_tests(scores: Tensor, product: Tensor) -> dict[Tensor, tuple[Dim, bool]]:
    """The comparisons that ask whether `key - query` is over a diagonal, with that and their value there."""
    mask = _Mask(scores, product)
    places = Counter(each.tensor for each in mask.elements)
    return {
        f.element.tensor: (f.diagonal, bool(f.value))
        for f in mask.facts
        if f.side > 0 and places[f.element.tensor] == 1 and f.element.tensor.dtype is DType.bool
        if _Fact(f.element, 1 - f.value, -1, -f.diagonal - 1) in mask.facts
    }


class _Mask:
    def __init__(self, scores: Tensor, product: Tensor) -> None:
        self.product, self.shape = product, scores.shape
        self.axes = [probe(f"axis{number}", size) for number, size in enumerate(scores.shape)]
        self.score = Element(scores, tuple(axis.expr for axis in self.axes))
        self.elements = elements_under(self.score)
        self.facts = [fact for element in self.elements for fact in self.facts_of(element)]

    def edge(self, side: int, size: Dim) -> tuple[Dim, Range | None]:
        """The nearest diagonal on one side that bounds what is seen, and the scores beyond it."""
        facts = [fact for fact in self.facts if fact.side == side and not at_most(size - 1, fact.diagonal)]
        for diagonal in sorted(dict.fromkeys(fact.diagonal for fact in facts), key=estimate):
            known = {f.element: Range(f.value, f.value) for f in facts if at_most(f.diagonal, diagonal)}
            hidden = self.without_slope(Ranges(self.product, known).of(self.score))
            if hidden.high <= HIGHEST_MASK:
                return diagonal, hidden
        return size, None

    def without_slope(self, hidden: Range) -> Range:
        """Where no product that the types allow could make up for the mask."""
        queries, _ = self.product.operands
        largest = bounds(queries.shape[-1])[1] * _largest(queries) ** 2
        reach = hidden.slope * min(largest, _largest(self.product))
        if hidden.high == -math.inf:
            return Range(-math.inf, -math.inf)
        return Range(-math.inf, hidden.high + reach) if reach <= -hidden.high / 2 else hidden

    def facts_of(self, element: Element) -> Iterator[_Fact]:
        """A position's factor may be 0 or 1, where the sizes decide whether a mask is stretched."""
        (query, key), (queries, keys) = self.axes[-2:], self.shape[-2:]
        for gap, value in self.gaps_of(element) if {query, key} <= variables(*element.index) else ():
            of_key, rest = split_linear(gap, key)
            of_query, rest = split_linear(rest, query)
            if variables(of_key, of_query, rest) & set(self.axes):
                continue
            for side, falling, rising, size in (1, of_key, of_query, keys), (-1, of_query, of_key, queries):
                if bounds(-falling) in ((0, 1), (1, 1)) and bounds(rising) in ((0, 1), (1, 1)):
                    yield _Fact(element, value, side, rest + (1 + falling) * size)

    def gaps_of(self, element: Element) -> Iterator[tuple[Dim, float]]:
        """Expressions, each with the value that the element has where that is negative."""
        tensor, index = element
        match tensor.primitive:
            case p.Elementwise(("less" | "less_equal") as kind) if tensor.operands[0].dtype.is_signed:
                (left, right), strict = operands_of(element), int(kind == "less")
                for high, low, step, value in (right, left, strict, 0), (left, right, 1 - strict, 1):
                    for first in integer_limits(high, 1):
                        yield from ((first + second - step, value) for second in integer_limits(low, -1))
            case p.Literal() | p.Constant():
                axes = [n for each in self.axes[-2:] for n, at in enumerate(index) if each in variables(at)]
                if len(axes) == len(set(axes)) == 2 and (values := tensor.known) is not None:
                    for down, across in axes, axes[::-1]:
                        matrices = np.moveaxis(values, (down, across), (-2, -1))
                        corner = matrices[..., 0, -1].flat[0]
                        differs = (matrices != corner).reshape(-1, *matrices.shape[-2:]).any(0)
                        rows = np.flatnonzero(differs.any(1))
                        last = differs.shape[1] - 1 - differs[:, ::-1].argmax(1)[rows]
                        diagonal = int((last - rows).max(initial=-len(differs)))
                        yield diagonal - index[across] + index[down], float(corner)


def _largest(tensor: Tensor) -> float:
    return float(ml_dtypes.finfo(tensor.dtype.numpy).max)  # type: ignore[no-untyped-call]
