"""Read images between their pixels, at coordinates that are computed during the run."""

from functools import reduce

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import maximum, product
from tilewright.frontend.onnx.ops.windows import Sliding, biased
from tilewright.frontend.onnx.registry import Dims, onnx_op
from tilewright.ir.composites import positions_along, widened
from tilewright.ir.composites.convolution import convolve
from tilewright.ir.composites.sampling import GridAxis, taps_around, weighted_pixels, zero_outside
from tilewright.ir.primitives import check, static
from tilewright.ir.tensor import Tensor

MODES = {"nearest": "nearest", "linear": "linear", "bilinear": "linear", "cubic": "cubic", "bicubic": "cubic"}


@onnx_op("GridSample", since=16)
def grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    check(mode in MODES, f"unknown mode '{mode}'")
    check(padding_mode in ("zeros", "border", "reflection"), f"unknown padding_mode '{padding_mode}'")
    check(x.rank == grid.rank > 2, f"the grid {grid.shape} does not suit the shape {x.shape}")
    x.builder.unify(grid.shape[-1], x.rank - 2, "the grid needs a coordinate for each spatial axis")
    x.builder.unify(grid.shape[0], x.shape[0], "the grid and the input must have the same batch")
    grid, axes = grid.cast(DType.f64) if x.dtype.size == 8 else widened(grid), []
    for axis, size in enumerate(x.shape[2:]):
        line = GridAxis(size, MODES[mode], padding_mode, bool(align_corners))
        axes.append(line.taps(line.coordinate(grid.slice(grid.rank - 1, x.rank - 3 - axis, 1))))
    terms = weighted_pixels(x.move_axis(1, -1), [positions_along(grid, 0)], axes)
    return reduce(Tensor.__add__, terms).cast(x.dtype).move_axis(-1, 1)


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
    group: int = 1,
    offset_group: int = 1,
    window: Sliding,
) -> Tensor:
    """Samples `[batch, positions.., taps.., offset groups, channels]`, and convolves each window once."""
    kernel = window.kernel(weights)
    sweeps = window.sweeps(x, kernel)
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
        axes.append(zero_outside(taps_around(coordinate, "linear"), x.shape[2 + axis]))
    image = x.reshape((x.shape[0], offset_group, channels // offset_group, *x.shape[2:])).move_axis(2, -1)
    leading = [positions_along(offset, 0), positions_along(offset, offset.rank - 2)]
    samples = reduce(Tensor.__add__, weighted_pixels(image, leading, axes))
    samples = samples if mask is None else samples * by_tap(mask, 1)
    samples = samples.cast(x.dtype).reshape((product(places), product(kernel), channels))
    matrix = weights.reshape((filters, group_channels, product(kernel))).transpose((2, 1, 0))
    result = convolve(samples, matrix, [1], [1], [(0, 0)], group)
    return biased(result.reshape((*places, filters)), bias).move_axis(-1, 1)
