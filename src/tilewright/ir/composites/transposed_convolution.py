"""Put windows back where they came from. Channels are last throughout."""

from collections.abc import Sequence
from functools import reduce

from tilewright.base.symbolic import Dim, ceil_div, maximum, product
from tilewright.ir.composites.convolution import convolve
from tilewright.ir.limits import check_terms
from tilewright.ir.primitives import static
from tilewright.ir.tensor import Tensor


def convolve_transposed(
    x: Tensor,
    weights: Tensor,
    strides: Sequence[int],
    dilations: Sequence[int],
    groups: int,
    starts: Sequence[Dim],
    sizes: Sequence[Dim],
) -> Tensor:
    """With `[channels, filters / groups, taps..]`. Of all that the windows reach, `sizes` from `starts`."""
    channels, _, *kernel = static(weights.shape)
    grouped = weights.reshape((groups, channels // groups, *weights.shape[1:]))
    even = all(s == 1 or (k % s, d) == (0, 1) for k, s, d in zip(kernel, strides, dilations, strict=True))
    if not even:
        return cropped(_by_overlaps(x, grouped, strides, dilations), starts, sizes)
    padding, rest = [], []
    for length, taps, stride, gap, start, size in zip(
        x.shape[1:-1], kernel, strides, dilations, starts, sizes, strict=True
    ):
        reach, skipped = (taps // stride - 1) * gap, start // stride
        padding.append((reach - skipped, ceil_div(start + size, stride) - length))
        rest.append(start % stride)
    return cropped(_by_phases(x, grouped, strides, dilations, padding), rest, sizes)


def _by_phases(
    x: Tensor,
    weights: Tensor,
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: Sequence[tuple[Dim, Dim]],
) -> Tensor:
    """Where each position within a stride meets equally many taps, it is a filter of one convolution."""
    groups, channels, filters, *kernel = static(weights.shape)
    rank, taps = len(kernel), [size // stride for size, stride in zip(kernel, strides, strict=True)]
    split = weights.reshape((groups, channels, filters, *_interleaved(taps, strides)))
    split = split.transpose((*range(3, split.rank, 2), 1, 0, *range(4, split.rank, 2), 2))
    for axis, count in enumerate(taps):
        split = split.slice(axis, count - 1, count, -1)
    split = split.reshape((*taps, channels, groups * product(strides) * filters))
    result = _groups_last(
        convolve(x, split, (1,) * rank, dilations, padding, groups), groups, strides, filters
    )
    result = result.transpose(
        (0, *_interleaved(range(1, rank + 1), range(rank + 1, 2 * rank + 1)), 2 * rank + 1)
    )
    sizes = [count * stride for count, stride in zip(result.shape[1:-1:2], strides, strict=True)]
    return result.reshape((x.shape[0], *sizes, groups * filters))


def _by_overlaps(x: Tensor, weights: Tensor, strides: Sequence[int], dilations: Sequence[int]) -> Tensor:
    """One product gives each position's whole window."""
    groups, channels, filters, *kernel = static(weights.shape)
    ones, wide = (1,) * len(kernel), x.dtype.computed_as
    matrix = weights.transpose((1, 0, *range(3, weights.rank), 2))
    matrix = matrix.reshape((*ones, channels, groups * product(kernel) * filters))
    patches = convolve(x, matrix, ones, ones, [(0, 0)] * len(kernel), groups, wide)
    return overlap_add(_groups_last(patches, groups, kernel, filters), strides, dilations).cast(x.dtype)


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


def overlap_add(x: Tensor, strides: Sequence[int], dilations: Sequence[int]) -> Tensor:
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


def cropped(x: Tensor, starts: Sequence[Dim], sizes: Sequence[Dim]) -> Tensor:
    """Of the spatial axes, with zeros beyond their ends."""
    for axis, (start, size) in enumerate(zip(starts, sizes, strict=True), 1):
        x = _padded(x, axis, 0, maximum(start + size - x.shape[axis], 0)).slice(axis, start, size)
    return x
