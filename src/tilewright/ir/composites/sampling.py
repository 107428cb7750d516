"""Read images between their pixels, at coordinates that are computed during the run."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, maximum
from tilewright.ir.composites import clamp, where, widened
from tilewright.ir.composites.resampling import cubic_weight
from tilewright.ir.limits import check_terms
from tilewright.ir.primitives import Gather
from tilewright.ir.tensor import Tensor, broadcast_shapes, elementwise

CUBIC_A = -0.75


@dataclass(frozen=True)
class Tap:
    """A pixel's index on one axis, and its weight. Where `inside` is false, the pixel counts as 0."""

    index: Tensor
    weight: Tensor
    inside: Tensor | None = None


def taps_around(coordinate: Tensor, mode: str) -> list[Tap]:
    """The indices are whole numbers in the coordinate's type."""
    if mode == "nearest":
        return [Tap(elementwise("round", coordinate), coordinate.builder.scalar(1, coordinate.dtype))]
    whole = elementwise("floor", coordinate)
    part = coordinate - whole
    if mode == "linear":
        return [Tap(whole, 1 - part), Tap(whole + 1, part)]
    return [
        Tap(whole + step, cubic_weight(elementwise("abs", part - step), CUBIC_A)) for step in range(-1, 3)
    ]


def weighted_pixels(x: Tensor, leading: Sequence[Tensor], axes: Sequence[Sequence[Tap]]) -> Iterator[Tensor]:
    """A term for each choice of one tap an axis.

    `leading` indexes the first axes of `x` and the taps the next ones. Its channels, which are last, are the
    result's too, so every index has a size of 1 there.
    """
    check_terms(math.prod(map(len, axes)))
    for taps in itertools.product(*axes):
        indices = [*leading, *(tap.index.cast(DType.i64) for tap in taps)]
        shape = broadcast_shapes(x.builder, [x.shape[-1:], *(index.shape for index in indices)])
        gather = Gather((-1,) * len(indices) + (len(shape) - 1,), shape)
        term = widened(x.apply(gather, *(index.stretchable_to(shape) for index in indices)))
        term = term.cast(taps[0].weight.dtype) * reduce(Tensor.__mul__, (tap.weight for tap in taps))
        masks = [tap.inside for tap in taps if tap.inside is not None]
        yield where(reduce(Tensor.__and__, masks), term, 0) if masks else term


def zero_outside(taps: Sequence[Tap], size: Dim) -> list[Tap]:
    return [Tap(tap.index, tap.weight, (tap.index >= 0) & (tap.index < size)) for tap in taps]


@dataclass(frozen=True)
class GridAxis:
    """An axis of an image, over which a grid's numbers go from -1 to 1."""

    size: Dim
    mode: str
    """`nearest`, `linear` or `cubic`."""
    padding: str
    """`zeros`, `border` or `reflection`. It applies to a cubic's taps, and else to the coordinate."""
    aligned: bool
    """Whether -1 and 1 are the centres of the outer pixels, rather than their edges."""

    @property
    def low(self) -> float:
        return 0 if self.aligned else -0.5

    @property
    def span(self) -> Dim:
        return self.size - self.aligned

    @property
    def clamps(self) -> bool:
        return self.padding != "zeros" and self.mode != "cubic"

    def coordinate(self, grid: Tensor) -> Tensor:
        coordinate = (grid + 1) * self.span / 2 + self.low
        return clamp(self._reflected(coordinate), 0, self.size - 1) if self.clamps else coordinate

    def slope(self, grid: Tensor) -> Tensor:
        """The derivative of `coordinate`."""
        slope = grid.builder.scalar(self.span, grid.dtype) / 2
        if not self.clamps:
            return slope
        if self.padding == "reflection":
            distance = (grid + 1) * slope
            is_back = elementwise("xor", distance < 0, self._within_period(distance) >= self.span)
            slope = where(is_back, -slope, slope)
        coordinate = self.coordinate(grid)
        return where((coordinate > 0) & (coordinate < self.size - 1), slope, 0)

    def taps(self, coordinate: Tensor) -> list[Tap]:
        taps = taps_around(coordinate, self.mode)
        if self.padding == "zeros":
            return zero_outside(taps, self.size)
        return taps if self.clamps else [Tap(self._reflected(tap.index), tap.weight) for tap in taps]

    def _within_period(self, distance: Tensor) -> Tensor:
        distance = elementwise("abs", distance)
        return distance - elementwise("floor", distance / maximum(2 * self.span, 1)) * (2 * self.span)

    def _reflected(self, coordinate: Tensor) -> Tensor:
        if self.padding != "reflection":
            return coordinate
        distance = self._within_period(coordinate - self.low)
        folded = elementwise("min", distance, elementwise("sub", 2 * self.span, distance))
        return elementwise("min", folded, self.span) + self.low
