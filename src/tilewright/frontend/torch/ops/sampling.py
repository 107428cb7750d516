"""`grid_sample` and its gradients."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from tilewright.base.dtypes import DType
from tilewright.frontend.torch.images import channels_first
from tilewright.frontend.torch.registry import aten_op
from tilewright.ir.composites import clamp, concat, positions_along, where
from tilewright.ir.composites.mathematics import is_finite
from tilewright.ir.composites.sampling import CUBIC_A, GridAxis, Tap, weighted_pixels
from tilewright.ir.primitives import Scatter, check
from tilewright.ir.tensor import Tensor, elementwise

MODES = ("linear", "nearest", "cubic")
PADDINGS = ("zeros", "border", "reflection")


class _Grid:
    """Its lists have an item for each spatial axis, which is the reverse of the grid's own order."""

    def __init__(self, x: Tensor, grid: Tensor, mode: int, padding: int, aligned: bool) -> None:
        check(x.dtype is x.dtype.computed_as, f"PyTorch would round the coordinates to {x.dtype}")
        self.image, rank = x.move_axis(1, -1), x.rank - 2
        grid = grid.with_sizes((x.shape[0], *grid.shape[1:]))
        self.axes = [GridAxis(size, MODES[mode], PADDINGS[padding], aligned) for size in x.shape[2:]]
        self.numbers = [grid.slice(rank + 1, rank - 1 - axis, 1) for axis in range(rank)]
        self.coordinates = list(map(self._coordinate, self.axes, self.numbers))
        self.taps = list(map(GridAxis.taps, self.axes, self.coordinates))

    def _coordinate(self, axis: GridAxis, numbers: Tensor) -> Tensor:
        """PyTorch clamps NaN to the first pixel in two dimensions, and to the last in three."""
        coordinate, end = axis.coordinate(numbers), 0 if len(self.axes) == 2 else axis.size - 1
        return where(is_finite(coordinate), coordinate, end) if axis.clamps else coordinate

    def sample(self, taps: Sequence[Sequence[Tap]]) -> Tensor:
        return reduce(
            Tensor.__add__, weighted_pixels(self.image, [positions_along(self.numbers[0], 0)], taps)
        )


@aten_op("grid_sampler_2d", "grid_sampler_3d")
def grid_sample(x: Tensor, numbers: Tensor, mode: int, padding: int, aligned: bool) -> Tensor:
    grid = _Grid(x, numbers, mode, padding, aligned)
    result = grid.sample(grid.taps)
    if x.rank == 4 and MODES[mode] != "nearest" and not grid.axes[0].clamps:
        result = where(reduce(Tensor.__and__, map(is_finite, grid.coordinates)), result, math.nan)
    return channels_first(result)


def _weight_slopes(coordinate: Tensor, mode: str) -> list[Tensor]:
    """The derivative of each tap's weight."""
    if mode != "cubic":
        return [
            coordinate.builder.scalar(each, coordinate.dtype)
            for each in ([-1, 1] if mode == "linear" else [0])
        ]

    def near(distance: Tensor) -> Tensor:
        return (3 * (CUBIC_A + 2) * distance - 2 * (CUBIC_A + 3)) * distance

    def far(distance: Tensor) -> Tensor:
        return CUBIC_A * ((3 * distance - 10) * distance + 8)

    part = coordinate - elementwise("floor", coordinate)
    return [far(1 + part), near(part), -near(1 - part), -far(2 - part)]


def _of_image(grid: _Grid, gradient: Tensor) -> Tensor:
    sums = gradient.builder.scalar(0, gradient.dtype).broadcast_to(grid.image.shape)
    how = Scatter("add", (0, *[-1] * len(grid.axes), gradient.rank - 1))

    def place(tap: Tap, axis: GridAxis) -> Tensor:
        index = tap.index.cast(DType.i64)
        index = clamp(index, 0, axis.size - 1) if tap.inside is None else where(tap.inside, index, -1)
        return index.stretchable_to(gradient.shape)

    for taps in itertools.product(*grid.taps):
        weight = reduce(Tensor.__mul__, (tap.weight for tap in taps))
        sums = sums.apply(how, gradient * weight, *map(place, taps, grid.axes))
    return sums


def _of_grid(grid: _Grid, gradient: Tensor) -> Tensor:
    parts = []
    for number, axis in enumerate(grid.axes):
        slopes, taps = _weight_slopes(grid.coordinates[number], axis.mode), list(grid.taps)
        taps[number] = [replace(tap, weight=slope) for tap, slope in zip(taps[number], slopes, strict=True)]
        parts.append((grid.sample(taps) * gradient).reduce("add", [-1]) * axis.slope(grid.numbers[number]))
    return concat(parts[::-1], gradient.rank - 1)


@aten_op("grid_sampler_2d_backward", "grid_sampler_3d_backward")
def grid_sample_backward(
    gradient: Tensor,
    x: Tensor,
    numbers: Tensor,
    mode: int,
    padding: int,
    aligned: bool,
    wanted: Sequence[bool],
) -> list[Tensor]:
    grid, gradient = _Grid(x, numbers, mode, padding, aligned), gradient.move_axis(1, -1)
    return [channels_first(_of_image(grid, gradient)), _of_grid(grid, gradient)]
