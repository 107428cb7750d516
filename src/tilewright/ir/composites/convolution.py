"""Convolution and pooling, as products and reductions of windows. Channels are last throughout."""

import math
from collections.abc import Sequence
from functools import reduce

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, ceil_div, maximum, minimum, product
from tilewright.ir import primitives as p
from tilewright.ir.composites import take, where
from tilewright.ir.tensor import Operand, Tensor

HUGE_WINDOW = 1024
"""Taps. A smaller window gains more from a fixed length than it can lose on padding."""


FEW_CHANNELS = 8
"""With no more channels and filters than this in a group, a product would leave most of a vector empty."""


def windows(
    x: Tensor,
    sizes: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: Sequence[tuple[Dim, Dim]],
    fill: Operand = 0,
) -> Tensor:
    """`[batch, spatial.., channels]` to `[batch, positions.., taps.., channels]`."""
    p.check(len(sizes) == len(padding) == x.rank - 2, f"the window {tuple(sizes)} does not suit {x.shape}")
    padded = x.pad((0, *(low for low, _ in padding), 0), (0, *(high for _, high in padding), 0), fill)
    return padded.apply(p.Window(1, tuple(sizes), tuple(strides), tuple(dilations)))


def pooling_windows(
    x: Tensor,
    sizes: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: Sequence[tuple[Dim, Dim]],
    fill: Operand,
) -> Tensor:
    """As `windows`, but a huge window may lack the taps that can only meet the padding after the input.

    EfficientNet in transformers averages 7 by 7 elements with a window of 1280 by 1280.
    """
    taps = windows(x, sizes, strides, dilations, padding, fill)
    axes = list(zip(x.shape[1:], sizes, strides, dilations, padding, strict=False))
    useful = [minimum(size, ceil_div(low + length, gap)) for length, size, _, gap, (low, _) in axes]
    overlapping = any(stride < size for stride, size in zip(strides, sizes, strict=True))
    if math.prod(sizes) <= HUGE_WINDOW or overlapping or useful == list(sizes):
        return taps
    for axis, (length, _, stride, gap, (low, _)) in reversed(list(enumerate(axes, 1))):
        starts = x.builder.iota(taps.shape[axis]).reshape((taps.shape[axis], 1)) * stride - low
        places = starts + x.builder.iota(useful[axis - 1]) * gap
        inside = ((places >= 0) & (places < length)).reshape(places.shape + (1,) * (x.rank - axis - 1))
        x = where(inside, take(x, places, axis), fill)
    return x.transpose((0, *range(1, x.rank - 1, 2), *range(2, x.rank - 1, 2), x.rank - 1))


def reduce_taps(taps: Tensor, kind: str) -> Tensor:
    """Pools the result of `windows`."""
    spatial = taps.rank // 2 - 1
    pooled = taps.reduce(kind, range(1 + spatial, taps.rank - 1))
    return pooled.reshape((*taps.shape[: 1 + spatial], taps.shape[-1]))


def convolve(
    x: Tensor,
    weights: Tensor,
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: Sequence[tuple[Dim, Dim]],
    groups: int = 1,
    dtype: DType | None = None,
) -> Tensor:
    """`[batch, spatial.., channels]` with `[taps.., channels / groups, filters]`; channels stay last."""
    *sizes, group_channels, filters = p.static(weights.shape)
    p.check(groups > 0 and filters % groups == 0, f"{filters} filters do not make {groups} groups")
    channels, dtype = groups * group_channels, dtype or x.dtype
    x.builder.unify(x.shape[-1], channels, "the input and the filters must have the same channels")
    x = x.with_sizes((*x.shape[:-1], channels))
    if groups == channels == filters > 1:
        taps = windows(x.cast(dtype.computed_as), sizes, strides, dilations, padding)
        return reduce_taps(taps * weights.cast(taps.dtype).reshape((*sizes, filters)), "add").cast(dtype)
    is_quantised = isinstance(x.under_views.primitive, p.Dequantize)  # Only a product can be taken on codes.
    has_few = max(group_channels, filters // groups) <= FEW_CHANNELS
    is_narrow = has_few and x.dtype.is_float and not is_quantised
    if (
        is_narrow
        and (filters > FEW_CHANNELS or (groups, strides[-1]) == (1, 1))
        and min(group_channels, filters) > 0
    ):
        wide, taps = x.cast(dtype.computed_as), weights.cast(dtype.computed_as)
        if groups > 1:
            return _in_narrow_groups(windows(wide, sizes, strides, dilations, padding), taps, groups).cast(
                dtype
            )
        if sizes[-1] <= FEW_CHANNELS:
            return _along_rows(wide, taps, strides, dilations, padding).cast(dtype)
    taps = windows(x, sizes, strides, dilations, padding)
    contract = p.Contract(len(sizes) + 1, dtype)
    depth = product(sizes) * group_channels
    if groups == 1:
        return taps.apply(contract, weights.reshape((depth, filters)))
    taps = taps.reshape((*taps.shape[:-1], groups, group_channels)).move_axis(-2, 0)
    result = taps.apply(contract, weights.reshape((depth, groups, filters // groups)).move_axis(1, 0))
    return result.move_axis(0, -2).reshape((*result.shape[1:-1], filters))


def _in_narrow_groups(taps: Tensor, weights: Tensor, groups: int) -> Tensor:
    """A depthwise convolution for each channel of a group, whose value goes to all the group's filters."""
    *sizes, channels, filters = p.static(weights.shape)
    outer, terms = taps.shape[:-1], []
    for channel in range(channels):
        own = taps.slice(taps.rank - 1, channel, groups, channels).reshape((*outer, groups, 1))
        spread = own.broadcast_to((*outer, groups, filters // groups)).reshape((*outer, filters))
        terms.append(spread * weights.slice(len(sizes), channel, 1).reshape((*sizes, filters)))
    return reduce_taps(reduce(Tensor.__add__, terms), "add")


def _along_rows(
    x: Tensor,
    weights: Tensor,
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: Sequence[tuple[Dim, Dim]],
) -> Tensor:
    """With the channels first, so that vectors run along the image's rows and all filters share each load."""
    *sizes, width, channels, filters = p.static(weights.shape)
    padded = x.move_axis(-1, 1).pad(
        (0, 0, *(low for low, _ in padding)), (0, 0, *(high for _, high in padding))
    )
    lines = padded.reshape((*padded.shape[:2], 1, *padded.shape[2:]))
    taps = lines.apply(p.Window(2, (1, *sizes), (1, *strides[:-1]), (1, *dilations[:-1])))
    *outer, length = taps.shape
    count, first_tap = maximum(length - (width - 1) * dilations[-1], 0), 3 + len(sizes)
    shape = (1, channels, *[1] * (len(sizes) + 2), *sizes, filters, 1)
    terms = [
        taps.slice(taps.rank - 1, tap * dilations[-1], count).reshape((*outer, 1, count))
        * weights.slice(len(sizes), tap, 1).move_axis(-2, 0).reshape(shape)
        for tap in range(width)
    ]
    sums = reduce(Tensor.__add__, terms).reduce("add", [1, *range(first_tap, len(outer))])
    return sums.reshape((outer[0], *outer[3:first_tap], filters, count)).move_axis(-2, 1).move_axis(1, -1)
