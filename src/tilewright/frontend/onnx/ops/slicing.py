"""Ops that cut, join and pad."""

from collections.abc import Sequence
from itertools import accumulate

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, ceil_div, maximum, minimum
from tilewright.frontend.onnx.checks import checked_axes, checked_axis
from tilewright.frontend.onnx.registry import Dims, Ints, Node, onnx_op
from tilewright.ir import composites
from tilewright.ir.composites import positions_along, take, where
from tilewright.ir.control import shortened
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor, elementwise

FAR = 2**30
"""A position further out is always clamped, so that sums of them cannot overflow."""
BEYOND_ANY_SIZE = 2**62
"""Exporters write "to the end" as a number near the limit of i64."""


@onnx_op("Concat", since=4)
def concat(*parts: Tensor, axis: int) -> Tensor:
    return composites.concat(parts, checked_axis(axis, parts[0].rank))


@onnx_op("Split", since=2)
def split(
    x: Tensor, split: Dims = (), *, node: Node, axis: int = 0, num_outputs: int | None = None
) -> Sequence[Tensor]:
    axis = checked_axis(axis, x.rank)
    size, count = x.shape[axis], len(node.outputs)
    if num_outputs is not None:
        check(not split, "split and num_outputs cannot both be given")
        check(num_outputs == count, f"num_outputs is {num_outputs}, but there are {count} outputs")
        ends = [minimum(ceil_div(size, count) * part, size) for part in range(count)]
        sizes = [end - start for start, end in zip(ends, [*ends[1:], size], strict=True)]
    else:
        sizes = list(split) or [size // count] * count
        check(len(sizes) == count, f"split has {len(sizes)} sizes, but there are {count} outputs")
        x.builder.require_sizes(sizes)
        x.builder.unify(sum(sizes), size, "the parts together must be as long as the axis")
    starts = accumulate(sizes, initial=0)
    return [x.slice(axis, start, length) for start, length in zip(starts, sizes, strict=False)]


@onnx_op("Slice", since=1)
def slice_axes(x: Tensor, starts: Dims, ends: Dims, axes: Ints | None = None, steps: Ints = ()) -> Tensor:
    chosen = checked_axes(range(len(starts)) if axes is None else axes, x.rank)
    steps = steps or (1,) * len(starts)
    check(
        len(starts) == len(ends) == len(chosen) == len(steps), "starts, ends, axes and steps differ in length"
    )
    check(0 not in steps, "a step cannot be 0")
    for axis, start, end, step in zip(chosen, starts, ends, steps, strict=True):
        size = x.shape[axis]
        if step > 0:
            first, distance = _forward(start, end, size)
        else:
            first = _position(start, size, 0, size - 1)
            distance = first - _position(end, size, -1, size - 1)
        count = shortened(x.builder, maximum(ceil_div(distance, abs(step)), 0))
        x = x.slice(axis, 0, 0) if count == 0 else x.slice(axis, first, count, 1 if count == 1 else step)
    return x


def _forward(start: Dim, end: Dim, size: Dim) -> tuple[Dim, Dim]:
    """The first position and the distance to the end, left unclamped where the slice is empty anyway.

    So the distance names the size only once, and stays short after many slices.
    """
    from_end = isinstance(end, int) and -FAR <= end < 0
    last = size + end if from_end else _position(end, size, 0, size)
    first = _position(start, size, 0, size)
    if not isinstance(start, int) or abs(start) > FAR:
        return first, last - first
    return (start, last - start) if start >= 0 else (first, minimum(last - size - start, last))


def _position(index: Dim, size: Dim, low: int, high: Dim) -> Dim:
    """Counts a negative index from the end, then clamps it."""
    if isinstance(index, int) and abs(index) >= BEYOND_ANY_SIZE:
        return high if index > 0 else minimum(low, high)
    is_negative = minimum(maximum(-index, 0), 1)
    return minimum(maximum(index + size * is_negative, low), high)


@onnx_op("Pad", since=2)
def pad(
    x: Tensor, pads: Dims, value: Tensor | float = 0, axes: Ints | None = None, *, mode: str = "constant"
) -> Tensor:
    check(mode in ("constant", "edge", "reflect", "wrap"), f"unknown mode '{mode}'")
    chosen = checked_axes(range(x.rank) if axes is None else axes, x.rank)
    check(len(pads) == 2 * len(chosen), f"pads needs {2 * len(chosen)} values, not {len(pads)}")
    before, after = list[Dim]([0] * x.rank), list[Dim]([0] * x.rank)
    for axis, low, high in zip(chosen, pads, pads[len(chosen) :], strict=False):
        x.builder.require_sizes([low + x.shape[axis] + high])
        before[axis], after[axis] = low, high
    if mode == "constant":
        return x.pad(before, after, value.reshape(()) if isinstance(value, Tensor) else value)
    for axis in chosen:
        x = _pad_from_within(x, axis, before[axis], after[axis], mode)
    return x


def _pad_from_within(x: Tensor, axis: int, before: Dim, after: Dim, mode: str) -> Tensor:
    """Negative amounts crop first, and the padding is taken from what is left."""
    size = x.shape[axis] + minimum(before, 0) + minimum(after, 0)
    x.builder.require_sizes([size])
    x = x.slice(axis, -minimum(before, 0), size)
    before, after = maximum(before, 0), maximum(after, 0)
    if before == after == 0:
        return x
    x.builder.require_at_most(minimum(before + after, 1), size, "the size of an axis to pad must reach one")
    index = x.builder.iota(before + size + after) - before
    if mode == "wrap":
        index = elementwise("rem", index + before * size, size)
    elif mode == "reflect":
        period = maximum(2 * (size - 1), 1)
        index = elementwise("rem", elementwise("abs", index), period)
        index = elementwise("min", index, elementwise("sub", period, index))
    return take(x, index, axis)


@onnx_op("Trilu", since=14)
def triangle(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    check(x.rank >= 2, f"expected matrices, not the shape {x.shape}")
    diagonal = positions_along(x, x.rank - 1) - positions_along(x, x.rank - 2)
    limit = x.builder.scalar(0, DType.i64) if k is None else k.reshape(())
    return where(diagonal >= limit if upper else diagonal <= limit, x, 0)
