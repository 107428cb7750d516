"""Read images between their pixels, at coordinates that are computed during the run."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, maximum, product
from tilewright.frontend.onnx.ops.windows import biased, kernel_of, sweeps_over
from tilewright.frontend.onnx.registry import Dims, Ints, onnx_op
from tilewright.ir.composites import clamp, convolve, positions_along, where, widened
from tilewright.ir.limits import check_terms
from tilewright.ir.primitives import Gather, check, static
from tilewright.ir.resampling import cubic_weight
from tilewright.ir.tensor import Tensor, broadcast_shapes, elementwise

MODES = {"nearest": "nearest", "linear": "linear", "bilinear": "linear", "cubic": "cubic", "bicubic": "cubic"}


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
    return [Tap(whole + step, cubic_weight(elementwise("abs", part - step), -0.75)) for step in range(-1, 3)]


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


def _zero_outside(taps: Sequence[Tap], size: Dim) -> list[Tap]:
    return [Tap(tap.index, tap.weight, (tap.index >= 0) & (tap.index < size)) for tap in taps]


@onnx_op("GridSample", since=16)
def grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    check(mode in MODES, f"unknown mode '{mode}'")
    check(padding_mode in ("zeros", "border", "reflection"), f"unknown padding_mode '{padding_mode}'")
    check(x.rank == grid.rank > 2, f"the grid {grid.shape} does not suit the shape {x.shape}")
    x.builder.unify(grid.shape[-1], x.rank - 2, "the grid needs a coordinate for each spatial axis")
    x.builder.unify(grid.shape[0], x.shape[0], "the grid and the input must have the same batch")
    mode, axes = MODES[mode], []
    grid = grid.cast(DType.f64) if x.dtype.size == 8 else widened(grid)
    for axis, size in enumerate(x.shape[2:]):
        low, span = (0, size - 1) if align_corners else (-0.5, size)
        coordinate = (grid.slice(grid.rank - 1, x.rank - 3 - axis, 1) + 1) * span / 2 + low
        if padding_mode == "reflection" and mode != "cubic":
            coordinate = _reflected(coordinate, low, span)
        if padding_mode != "zeros" and mode != "cubic":
            coordinate = clamp(coordinate, 0, size - 1)
        taps = taps_around(coordinate, mode)
        if padding_mode == "reflection" and mode == "cubic":
            taps = [Tap(_reflected(tap.index, low, span), tap.weight) for tap in taps]
        axes.append(_zero_outside(taps, size) if padding_mode == "zeros" else taps)
    terms = weighted_pixels(x.move_axis(1, -1), [positions_along(grid, 0)], axes)
    return reduce(Tensor.__add__, terms).cast(x.dtype).move_axis(-1, 1)


def _reflected(coordinate: Tensor, low: float, span: Dim) -> Tensor:
    distance = elementwise("abs", coordinate - low)
    distance -= elementwise("floor", distance / maximum(2 * span, 1)) * (2 * span)
    return (
        elementwise("min", elementwise("min", distance, elementwise("sub", 2 * span, distance)), span) + low
    )


@onnx_op("AffineGrid", since=20)
def affine_grid(theta: Tensor, size: Dims, *, align_corners: int = 0) -> Tensor:
    rank = len(size) - 2
    check(rank in (2, 3) and theta.rank == 3, f"theta of shape {theta.shape} does not suit the size {size}")
    theta.builder.require_sizes(size)
    for found, wanted in zip(theta.shape, (size[0], rank, rank + 1), strict=True):
        theta.builder.unify(found, wanted, "theta must have a matrix for each image")
    outer = (theta.shape[0], *(1,) * rank, rank)
    wide = widened(theta).with_sizes((theta.shape[0], rank, rank + 1))
    *columns, grid = (wide.slice(2, column, 1).reshape(outer) for column in range(rank + 1))
    for later, (column, count) in enumerate(zip(columns, reversed(size), strict=False), 1):
        twice = 2 * theta.builder.iota(count).reshape((count, *(1,) * later)).cast(grid.dtype)
        grid += column * ((twice / maximum(count - 1, 1) if align_corners else (twice + 1) / count) - 1)
    return grid.cast(theta.dtype)


@onnx_op("DeformConv", since=19)
def deformable_conv(
    x: Tensor,
    weights: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    offset_group: int = 1,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    """Samples `[batch, positions.., taps.., offset groups, channels]`, and convolves each window once."""
    kernel = kernel_of(weights, kernel_shape)
    sweeps = sweeps_over(x, kernel, strides, dilations, pads, "NOTSET")
    rank, (filters, group_channels, *_) = len(kernel), static(weights.shape)
    channels, places = group * group_channels, (x.shape[0], *(sweep.positions for sweep in sweeps))
    check(offset_group > 0 and channels % offset_group == 0, f"there cannot be {offset_group} offset groups")
    x.builder.unify(x.shape[1], channels, "the input and the filters must have the same channels")

    def by_tap(values: Tensor, count: int) -> Tensor:
        values = values.move_axis(1, -1).broadcast_to((*places, offset_group * product(kernel) * count))
        return widened(values).reshape((*places, offset_group, *kernel, count)).move_axis(rank + 1, -2)

    offset, axes = by_tap(offset, rank), []
    for axis, sweep in enumerate(sweeps):
        plain = positions_along(offset, 1 + axis) * sweep.stride - sweep.before
        plain += positions_along(offset, 1 + rank + axis) * sweep.dilation
        coordinate = plain.cast(offset.dtype) + offset.slice(offset.rank - 1, axis, 1)
        axes.append(_zero_outside(taps_around(coordinate, "linear"), x.shape[2 + axis]))
    image = x.reshape((x.shape[0], offset_group, channels // offset_group, *x.shape[2:])).move_axis(2, -1)
    leading = [positions_along(offset, 0), positions_along(offset, offset.rank - 2)]
    samples = reduce(Tensor.__add__, weighted_pixels(image, leading, axes))
    samples = samples if mask is None else samples * by_tap(mask, 1)
    samples = samples.cast(x.dtype).reshape((product(places), product(kernel), channels))
    matrix = weights.reshape((filters, group_channels, product(kernel))).transpose((2, 1, 0))
    result = convolve(samples, matrix, [1], [1], [(0, 0)], group)
    return biased(result.reshape((*places, filters)), bias).move_axis(-1, 1)
