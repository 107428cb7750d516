"""Pooling and its gradients, with windows that slide, that adapt to the result's size, or that are drawn."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, Shape, at_most, ceil_div, maximum, product
from tilewright.frontend.torch.images import channels_first, channels_last, spatial_rank
from tilewright.frontend.torch.registry import Node, aten_op
from tilewright.ir.composites import scatter, where, widened
from tilewright.ir.composites.convolution import pooling_windows, reduce_taps
from tilewright.ir.composites.resampling import Resampling, along, repeated, summed_runs
from tilewright.ir.composites.transposed_convolution import cropped, overlap_add
from tilewright.ir.primitives import Gather, Scatter, check, static
from tilewright.ir.tensor import Operand, Tensor, broadcast_shapes, elementwise


@dataclass(frozen=True)
class _Sliding:
    """The result's sizes, which PyTorch has worked out, stand for `ceil_mode`."""

    sizes: Shape
    positions: Shape
    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    padding: Shape
    dilations: tuple[int, ...]

    @staticmethod
    def of(sizes: Shape, positions: Shape, kernel: Any, strides: Any, padding: Any, gaps: Any) -> "_Sliding":
        """One number may stand for all axes."""
        kernel, strides, padding, gaps = (
            tuple(each) * (len(sizes) // len(each)) if isinstance(each, Sequence) else (each,) * len(sizes)
            for each in (kernel, strides or kernel, padding, gaps)
        )
        return _Sliding(sizes, positions, static(kernel), static(strides), padding, static(gaps))

    def taps(self, x: Tensor, fill: Operand) -> Tensor:
        ends = zip(self.sizes, self.positions, self.kernel, self.strides, self.dilations, strict=True)
        excess = [(count - 1) * step + (taps - 1) * gap + 1 - size for size, count, taps, step, gap in ends]
        padding = [(low, maximum(both - low, low)) for low, both in zip(self.padding, excess, strict=True)]
        taps = pooling_windows(x, self.kernel, self.strides, self.dilations, padding, fill)
        return taps.with_sizes((x.shape[0], *self.positions, *taps.shape[x.rank - 1 :]))

    def divided(self, sums: Tensor, counts_padding: bool, divisor: Dim | None) -> Tensor:
        """By the number of elements in each window."""
        if divisor is not None:
            return sums / divisor
        count = sums.builder.scalar(1, DType.i64)
        axes = zip(self.sizes, self.positions, self.kernel, self.strides, self.padding, strict=True)
        for axis, (size, positions, taps, step, padding) in enumerate(axes):
            low, high = (0, size + 2 * padding) if counts_padding else (padding, padding + size)
            if low == 0 and at_most((positions - 1) * step + taps, high):
                count *= taps
            else:
                starts = along(sums.builder.iota(positions) * step, len(self.sizes) - axis)
                count *= elementwise("min", starts + taps, high) - elementwise("max", starts, low)
        return sums / count.cast(sums.dtype)


def _offset_type(sizes: Shape) -> DType:
    return DType.i32 if at_most(product(sizes), DType.i32.highest) else DType.i64  # type: ignore[arg-type]


def _largest(taps: Tensor, offsets: Tensor, node: Node) -> list[Tensor | None]:
    """And the offset of the last NaN, or else of the first maximum. That of padding is the largest number."""
    pooled = channels_first(reduce_taps(taps, "max"))
    if not node.is_used(1):
        return [pooled, None]
    nowhere = offsets.dtype.highest
    ranks = where(
        elementwise("equal", taps, taps.reduce("max", range(taps.rank // 2, taps.rank - 1))), offsets, nowhere
    )
    best = reduce_taps(where(elementwise("not_equal", taps, taps), ~offsets, ranks), "min")
    return [pooled, channels_first(elementwise("max", best, ~best))]


@aten_op("max_pool2d_with_indices", "max_pool3d_with_indices")
def max_pool(
    x: Tensor, kernel: Any, strides: Any, padding: Any, dilations: Any, ceil_mode: bool, *, node: Node
) -> list[Tensor | None]:
    x = channels_last(x, rank := spatial_rank(node))
    sizes = x.shape[1:-1]
    sliding = _Sliding.of(sizes, node.shape[-rank:], kernel, strides, padding, dilations)
    if node.is_used(1):
        for size, low, gap in zip(sizes, sliding.padding, sliding.dilations, strict=True):
            if low != 0:
                x.builder.require_at_most(gap, size, "a dilated window must meet the input")
    offsets = x.builder.iota(product(sizes)).cast(_offset_type(sizes)).reshape((1, *sizes, 1))
    return _largest(sliding.taps(x, x.dtype.lowest), sliding.taps(offsets, offsets.dtype.highest), node)


@aten_op(
    *(f"max_pool{n}d_with_indices_backward" for n in (2, 3)),
    *(f"{kind}_max_pool{n}d_backward" for kind in ("adaptive", "fractional") for n in (2, 3)),
)
def max_pool_backward(gradient: Tensor, x: Tensor, *others: Any, node: Node) -> Tensor:
    gradient, x, offsets = (channels_last(each, spatial_rank(node)) for each in (gradient, x, others[-1]))
    batch, *sizes, channels = x.shape
    flat = (batch, product(gradient.shape[1:-1]), channels)
    zeros = node.tensor(0).broadcast_to((batch, product(sizes), channels))
    sums = scatter(zeros, Scatter("add", (0, -1, 2)), gradient.reshape(flat), [offsets.reshape(flat)])
    return channels_first(sums.reshape(x.shape))


@aten_op("avg_pool2d", "avg_pool3d")
def average_pool(
    x: Tensor,
    kernel: Any,
    strides: Any,
    padding: Any,
    ceil_mode: bool,
    counts_padding: bool,
    divisor: Dim | None,
    *,
    node: Node,
) -> Tensor:
    x = channels_last(widened(x), rank := spatial_rank(node))
    sliding = _Sliding.of(x.shape[1:-1], node.shape[-rank:], kernel, strides, padding, 1)
    return channels_first(sliding.divided(reduce_taps(sliding.taps(x, 0), "add"), counts_padding, divisor))


@aten_op("avg_pool2d_backward", "avg_pool3d_backward")
def average_pool_backward(
    gradient: Tensor,
    x: Tensor,
    kernel: Any,
    strides: Any,
    padding: Any,
    ceil_mode: bool,
    counts_padding: bool,
    divisor: Dim | None,
    *,
    node: Node,
) -> Tensor:
    gradient = channels_last(widened(gradient), rank := spatial_rank(node))
    *outer, channels = gradient.shape
    sliding = _Sliding.of(x.shape[-rank:], gradient.shape[1:-1], kernel, strides, padding, 1)
    shares = sliding.divided(gradient, counts_padding, divisor).reshape((*outer, *[1] * rank, channels))
    sums = overlap_add(
        shares.broadcast_to((*outer, *sliding.kernel, channels)), sliding.strides, sliding.dilations
    )
    return channels_first(cropped(sums, sliding.padding, sliding.sizes))


def _adaptive_window(x: Tensor, size: Dim, count: Dim) -> tuple[Tensor, Tensor, Tensor]:
    """Indices `[count, taps]`, which may run on past a window's end, and each window's start and end."""
    position = along(x.builder.iota(count), 1)
    start, end = position * size / count, (position * size + (size + count - 1)) / count
    divisor = maximum(count, 1)
    taps = size // divisor if size % divisor == 0 else ceil_div(size, divisor) + 1
    return start + x.builder.iota(taps), start, end


def _adaptive_mean(x: Tensor, size: Dim, count: Dim) -> Resampling:
    indices, start, end = _adaptive_window(x, size, count)
    return Resampling(indices, (1 / (end - start).cast(x.dtype)).broadcast_to(indices.shape), indices < end)


@aten_op("_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
def adaptive_average_pool(x: Tensor, counts: Shape, *, node: Node) -> Tensor:
    x = channels_last(widened(x), rank := spatial_rank(node))
    for axis, (size, count) in enumerate(zip(x.shape[1:-1], node.shape[-rank:], strict=True), 1):
        if count != 0 and size % count == 0:
            x = summed_runs(x, axis, count, size // count) / (size // count)
        else:
            x = _adaptive_mean(x, size, count).apply(x, axis)
    return channels_first(x)


@aten_op("_adaptive_avg_pool2d_backward", "_adaptive_avg_pool3d_backward")
def adaptive_average_pool_backward(gradient: Tensor, x: Tensor, *, node: Node) -> Tensor:
    gradient = channels_last(widened(gradient), rank := spatial_rank(node))
    for axis, (size, count) in enumerate(zip(x.shape[-rank:], gradient.shape[1:-1], strict=True), 1):
        if count != 0 and size % count == 0:
            gradient = repeated(gradient / (size // count), axis, size // count)
        else:
            gradient = _adaptive_mean(gradient, size, count).gradient(gradient, axis, size)
    return channels_first(gradient)


def _largest_at(x: Tensor, windows: Sequence[Tensor], node: Node) -> list[Tensor | None]:
    """Each axis has indices `[batch, positions, taps, channels]`, of which the outer sizes may be 1."""
    sizes, rank = x.shape[1:-1], len(windows)
    offsets, indices = x.builder.scalar(0, _offset_type(sizes)), []
    for axis, window in enumerate(windows):
        batch, positions, taps, channels = window.shape
        inner = [size if a == axis else 1 for size in (positions, taps) for a in range(rank)]
        indices.append(window.reshape((batch, *inner, channels)))
        offsets = offsets * sizes[axis] + indices[-1].cast(offsets.dtype)
    shape = broadcast_shapes(x.builder, [(x.shape[0], *[1] * 2 * rank, x.shape[-1]), offsets.shape])
    gather = Gather((0, *[-1] * rank, 2 * rank + 1), shape)
    return _largest(x.apply(gather, *(index.stretchable_to(shape) for index in indices)), offsets, node)


@aten_op("adaptive_max_pool2d", "adaptive_max_pool3d")
def adaptive_max_pool(x: Tensor, counts: Shape, *, node: Node) -> list[Tensor | None]:
    x, windows = channels_last(x, rank := spatial_rank(node)), []
    for size, count in zip(x.shape[1:-1], node.shape[-rank:], strict=True):
        indices, _, end = _adaptive_window(x, size, count)
        windows.append(elementwise("min", indices, end - 1).reshape((1, *indices.shape, 1)))
    return _largest_at(x, windows, node)


@aten_op("fractional_max_pool2d", "fractional_max_pool3d")
def fractional_max_pool(
    x: Tensor, kernel: Shape, counts: Shape, samples: Tensor, *, node: Node
) -> list[Tensor | None]:
    """In two dimensions the samples go from the last axis to the first, and in three the other way."""
    check(x.dtype is x.dtype.computed_as, f"it does not take {x.dtype}")
    x, windows = channels_last(x, rank := spatial_rank(node)), []
    for axis, (size, taps, count) in enumerate(zip(x.shape[1:-1], kernel, counts, strict=True)):
        sample = samples.slice(2, 1 - axis if rank == 2 else axis, 1).slice(0, 0, x.shape[0])
        sample = sample.reshape((x.shape[0], 1, 1, x.shape[-1]))
        step, position = node.tensor(size - taps) / maximum(count - 1, 1), along(x.builder.iota(count), 2)
        start = ((position.cast(x.dtype) + sample) * step).cast(DType.i64) - (sample * step).cast(DType.i64)
        windows.append(where(position < count - 1, start, size - taps) + along(x.builder.iota(taps), 1))
    return _largest_at(x, windows, node)
