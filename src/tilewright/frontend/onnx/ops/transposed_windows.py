"""The ops that put windows back where they came from: ConvTranspose, Col2Im and MaxUnpool."""

from collections.abc import Sequence
from functools import reduce

from tilewright.base.symbolic import Dim, ceil_div, maximum, product
from tilewright.frontend.onnx.ops.windows import biased, checked_steps, kernel_of, sweeps_over
from tilewright.frontend.onnx.registry import Dims, Ints, onnx_op
from tilewright.ir.composites import convolve
from tilewright.ir.limits import check_terms
from tilewright.ir.primitives import CheckIndex, Scatter, check, static
from tilewright.ir.tensor import Tensor


@onnx_op("ConvTranspose", since=1)
def conv_transpose(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    kernel = kernel_of(weights, kernel_shape)
    rank, channels = len(kernel), static(weights.shape)[0]
    strides, dilations, pads = checked_steps(x, kernel, strides, dilations, pads, auto_pad)
    extra = output_padding or (0,) * rank
    check(len(extra) == rank and min(extra) >= 0, f"output_padding needs {rank} values, none negative")
    check(len(output_shape) in (0, rank, rank + 2), f"output_shape needs {rank} values")
    check(group > 0 and channels % group == 0, f"{channels} channels do not make {group} groups")
    starts: list[Dim] = []
    sizes: list[Dim] = []
    for axis, length in enumerate(x.shape[2:]):
        full = (length - 1) * strides[axis] + (kernel[axis] - 1) * dilations[axis] + 1 + extra[axis]
        if output_shape or auto_pad.startswith("SAME"):
            sizes.append(output_shape[axis - rank] if output_shape else length * strides[axis])
            cut = maximum(full - sizes[-1], 0)
            starts.append(cut // 2 if auto_pad == "SAME_UPPER" else ceil_div(cut, 2))
        else:
            sizes.append(full - pads[axis] - pads[rank + axis])
            starts.append(pads[axis])
    x.builder.require_sizes(sizes)
    grouped = weights.reshape((group, channels // group, *weights.shape[1:]))
    even = all(s == 1 or (k % s, d) == (0, 1) for k, s, d in zip(kernel, strides, dilations, strict=True))
    result = (_by_phases if even else _by_overlaps)(x.move_axis(1, -1), grouped, strides, dilations)
    return biased(_cropped(result, starts, sizes), bias).move_axis(-1, 1)


def _by_phases(x: Tensor, weights: Tensor, strides: Ints, dilations: Ints) -> Tensor:
    """Where each position within a stride meets equally many taps, it is a filter of one convolution."""
    groups, channels, filters, *kernel = static(weights.shape)
    rank, taps = len(kernel), [size // stride for size, stride in zip(kernel, strides, strict=True)]
    split = weights.reshape((groups, channels, filters, *_interleaved(taps, strides)))
    split = split.transpose((*range(3, split.rank, 2), 1, 0, *range(4, split.rank, 2), 2))
    for axis, count in enumerate(taps):
        split = split.slice(axis, count - 1, count, -1)
    padding = [((count - 1) * gap,) * 2 for count, gap in zip(taps, dilations, strict=True)]
    split = split.reshape((*taps, channels, groups * product(strides) * filters))
    result = _groups_last(
        convolve(x, split, (1,) * rank, dilations, padding, groups), groups, strides, filters
    )
    result = result.transpose(
        (0, *_interleaved(range(1, rank + 1), range(rank + 1, 2 * rank + 1)), 2 * rank + 1)
    )
    sizes = [count * stride for count, stride in zip(result.shape[1:-1:2], strides, strict=True)]
    return result.reshape((x.shape[0], *sizes, groups * filters))


def _by_overlaps(x: Tensor, weights: Tensor, strides: Ints, dilations: Ints) -> Tensor:
    """One product gives each position's whole window."""
    groups, channels, filters, *kernel = static(weights.shape)
    ones, wide = (1,) * len(kernel), x.dtype.computed_as
    matrix = weights.transpose((1, 0, *range(3, weights.rank), 2))
    matrix = matrix.reshape((*ones, channels, groups * product(kernel) * filters))
    patches = convolve(x, matrix, ones, ones, [(0, 0)] * len(kernel), groups, wide)
    return _overlap_add(_groups_last(patches, groups, kernel, filters), strides, dilations).cast(x.dtype)


def _groups_last(x: Tensor, groups: int, inner: Sequence[int], filters: int) -> Tensor:
    """`[.., groups * inner * filters]` to `[.., inner.., groups * filters]`."""
    if groups > 1:
        x_by_group = x.reshape((*x.shape[:-1], groups, product(inner), filters)).move_axis(-3, -2)
        return x_by_group.reshape((*x.shape[:-1], *inner, groups * filters))
    return x.reshape((*x.shape[:-1], *inner, filters))


def _interleaved(first: Sequence[int], second: Sequence[int]) -> list[int]:
    return [each for pair in zip(first, second, strict=True) for each in pair]


def _padded(x: Tensor, axis: int, before: Dim, after: Dim) -> Tensor:
    low, high = ([amount if a == axis else 0 for a in range(x.rank)] for amount in (before, after))
    return x.pad(low, high)


def _overlap_add(x: Tensor, strides: Ints, dilations: Ints) -> Tensor:
    """`[batch, positions.., taps.., channels]` to `[batch, spatial.., channels]`, maybe with zeros after.

    A window is cut into pieces of one stride, and piece `i` of position `p` lands on stride `p + i`.
    """
    for axis, (stride, gap) in enumerate(zip(strides, dilations, strict=True), 1):
        x = x.move_axis(len(strides) + 1, axis + 1)
        outer, inner, (taps,) = x.shape[: axis + 1], x.shape[axis + 2 :], static([x.shape[axis + 1]])
        if gap > 1:
            x = _padded(x.reshape((*outer, taps, 1, *inner)), axis + 2, 0, gap - 1)
            x = x.reshape((*outer, taps * gap, *inner))
        span = (taps - 1) * gap + 1
        starts, pieces = range(0, span, stride), []
        check_terms(len(starts))
        for index, start in enumerate(starts):
            width = min(stride, span - start)
            piece = _padded(x.slice(axis + 1, start, width), axis + 1, 0, stride - width)
            pieces.append(_padded(piece, axis, index, len(starts) - 1 - index))
        total = reduce(Tensor.__add__, pieces)
        x = total.reshape((*outer[:-1], total.shape[axis] * stride, *inner))
    return x


def _cropped(x: Tensor, starts: Sequence[Dim], sizes: Sequence[Dim]) -> Tensor:
    """Of the spatial axes, with zeros beyond their ends."""
    for axis, (start, size) in enumerate(zip(starts, sizes, strict=True), 1):
        x = _padded(x, axis, 0, maximum(start + size - x.shape[axis], 0)).slice(axis, start, size)
    return x


@onnx_op("Col2Im", since=18)
def columns_to_image(
    x: Tensor,
    image_shape: Dims,
    block_shape: Ints,
    *,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    check(x.rank == 3, f"the columns must have three axes, not the shape {x.shape}")
    x.builder.require_sizes(image_shape)
    image = x.builder.scalar(0, x.dtype).broadcast_to((1, 1, *image_shape))
    sweeps = sweeps_over(image, block_shape, strides, dilations, pads, "NOTSET")
    taps, rank = product(block_shape), len(block_shape)
    patches = x.reshape((x.shape[0], x.shape[1] // taps, *block_shape, *(s.positions for s in sweeps)))
    patches = patches.transpose((0, *range(rank + 2, 2 * rank + 2), *range(2, rank + 2), 1))
    steps = tuple(sweep.stride for sweep in sweeps), tuple(sweep.dilation for sweep in sweeps)
    total = _overlap_add(patches.cast(x.dtype.computed_as), *steps).cast(x.dtype)
    return _cropped(total, [sweep.before for sweep in sweeps], image_shape).move_axis(-1, 1)


@onnx_op("MaxUnpool", since=9)
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Dims = (),
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    strides, _, pads = checked_steps(x, kernel_shape, strides, (), pads, "NOTSET")
    axes = zip(x.shape[2:], strides, kernel_shape, pads, pads[len(strides) :], strict=False)
    spatial = [(size - 1) * stride + taps - before - after for size, stride, taps, before, after in axes]
    shape = output_shape or (*x.shape[:2], *spatial)
    check(len(shape) == x.rank, f"output_shape needs {x.rank} values")
    x.builder.require_sizes(shape)
    values, places = (
        each.reshape((x.type.count,)) for each in (x, indices.apply(CheckIndex(product(shape))))
    )
    zeros = x.builder.scalar(0, x.dtype).broadcast_to((product(shape),))
    return zeros.apply(Scatter("replace", (-1,)), values, places).reshape(shape)
