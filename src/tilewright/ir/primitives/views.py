"""Primitives that only move elements. `kernels/views.py` has the index arithmetic of each."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.base.dtypes import Array, DType
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import Shape, maximum, product
from tilewright.ir.primitives.base import Bound, View, check, common_shape, static


class Reshape(View):
    """Where sizes are symbolic, a requirement of the graph makes the two counts equal."""

    shape: Shape

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        (source,) = operands
        gap = source.count - product(self.shape)
        check(gap == 0 or not isinstance(gap, int), f"cannot reshape {source.shape} to {self.shape}")
        return TensorType(source.dtype, self.shape)

    def reference(self, operands: Sequence[Array], bound: Bound) -> Array:
        return operands[0].reshape(bound(self.shape))


class Transpose(View):
    """Axis `i` of the result is axis `permutation[i]` of the operand."""

    permutation: tuple[int, ...]

    @property
    def inverse(self) -> tuple[int, ...]:
        return tuple(self.permutation.index(axis) for axis in range(len(self.permutation)))

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        (source,) = operands
        valid = sorted(self.permutation) == list(range(len(source.shape)))
        check(valid, f"{self.permutation} is not a permutation of the axes of {source.shape}")
        return TensorType(source.dtype, tuple(source.shape[axis] for axis in self.permutation))

    def reference(self, operands: Sequence[Array], bound: Bound) -> Array:
        return operands[0].transpose(self.permutation)


class Broadcast(View):
    shape: Shape

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        (source,) = operands
        valid = common_shape([source.shape, self.shape]) == self.shape
        check(valid, f"cannot broadcast {source.shape} to {self.shape}")
        return TensorType(source.dtype, self.shape)

    def reference(self, operands: Sequence[Array], bound: Bound) -> Array:
        return np.broadcast_to(operands[0], bound(self.shape))


class Slice(View):
    """Element `i` is the operand's `start + i * step`, on each axis. All of those must exist.

    A step of 0 or 1, as the sizes decide, stretches an axis that turns out to be 1.
    """

    starts: Shape
    steps: Shape
    shape: Shape

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        (source,) = operands
        ranks = {len(self.starts), len(self.steps), len(self.shape), len(source.shape)}
        check(len(ranks) == 1, "a slice needs a start, a step and a size for each axis")
        return TensorType(source.dtype, self.shape)

    def reference(self, operands: Sequence[Array], bound: Bound) -> Array:
        sizes, steps = bound(self.shape), bound(self.steps)
        counts = [n if step else min(n, 1) for n, step in zip(sizes, steps, strict=True)]
        taken = sliced(operands[0], bound(self.starts), [step or 1 for step in steps], counts)
        return taken if all(steps) else np.broadcast_to(taken, sizes)


class Pad(View):
    """Surrounds the first operand with the second, a scalar. A negative amount crops."""

    before: Shape
    after: Shape

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        source, fill = operands
        check(fill == TensorType(source.dtype, ()), f"the padding must be one {source.dtype}, not {fill}")
        check(len(self.before) == len(self.after) == len(source.shape), "pad needs amounts for each axis")
        return TensorType(
            source.dtype, tuple(map(sum, zip(self.before, source.shape, self.after, strict=True)))
        )

    def reference(self, operands: Sequence[Array], bound: Bound) -> Array:
        amounts = list(zip(bound(self.before), bound(self.after), strict=True))
        x = np.pad(operands[0], np.maximum(amounts, 0), constant_values=operands[1])
        return x[tuple(slice(max(-low, 0), high if high < 0 else None) for low, high in amounts)]


class Concat(View):
    axis: int

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        others = {(o.dtype, o.shape[: self.axis], o.shape[self.axis + 1 :]) for o in operands}
        valid = len(others) == 1 and 0 <= self.axis < len(operands[0].shape)
        check(valid, f"cannot join {', '.join(map(str, operands))} along axis {self.axis}")
        dtype, before, after = others.pop()
        return TensorType(dtype, (*before, sum(o.shape[self.axis] for o in operands), *after))

    def reference(self, operands: Sequence[Array], bound: Bound) -> Array:
        return np.concatenate(operands, self.axis)


class Window(View):
    """Slides a window over the axes from `axis` on: `[.., spatial, ..]` to `[.., positions, taps, ..]`.

    A convolution is a contraction of this view, and pooling is a reduction of it.
    """

    axis: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        (source,) = operands
        end = self.axis + len(self.sizes)
        valid = len(self.sizes) == len(self.strides) == len(self.dilations) and end <= len(source.shape)
        check(valid, f"the window {self.sizes} does not suit the shape {source.shape}")
        check(min(self.sizes + self.strides + self.dilations, default=1) > 0, "a window needs positive steps")
        spans = zip(source.shape[self.axis : end], self.sizes, self.strides, self.dilations, strict=True)
        positions = [maximum((n - (size - 1) * gap - 1) // step + 1, 0) for n, size, step, gap in spans]
        shape = (*source.shape[: self.axis], *positions, *self.sizes, *source.shape[end:])
        return TensorType(source.dtype, shape)

    def reference(self, operands: Sequence[Array], bound: Bound) -> Array:
        (x,), first, end = operands, self.axis, self.axis + len(self.sizes)
        shape = static(self.infer([TensorType(DType.bool, x.shape)]).shape)
        steps = [a * b for a, b in zip(x.strides[first:end] * 2, self.strides + self.dilations, strict=True)]
        as_bytes = x.view(f"V{x.itemsize}")  # `as_strided` does not know bf16.
        strides = (*x.strides[:first], *steps, *x.strides[end:])
        return np.lib.stride_tricks.as_strided(as_bytes, shape, strides, writeable=False).view(x.dtype)


class Unpack(View):
    """Reads `[.., panels, depth, width]`, as weights are packed, as the matrix `[.., depth, columns]`."""

    columns: int
    interleave: int = 1
    """This many steps of the depth lie together, so that a row of a panel is that many times as long."""
    spare: int = 0
    """Steps of zeros that follow the matrix's own."""

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        (source,) = operands
        *batch, _, depth, _ = source.shape
        return TensorType(source.dtype, (*batch, depth * self.interleave - self.spare, self.columns))

    def reference(self, operands: Sequence[Array], bound: Bound) -> Array:
        *batch, panels, steps, row = operands[0].shape
        width, depth = row // self.interleave, steps * self.interleave
        x = operands[0].reshape(*batch, panels, steps, width, self.interleave)
        x = np.moveaxis(x, (-4, -2), (-2, -1))
        return x.reshape(*batch, depth, panels * width)[..., : depth - self.spare, : self.columns]


def at(x: Array, *index: Any) -> Array:
    """Indexing that gives an array even of rank 0."""
    return np.asarray(x[index], x.dtype)


def sliced(x: Array, starts: Sequence[int], steps: Sequence[int], shape: Sequence[int]) -> Array:
    x = at(x, *(slice(start, None, step) for start, step in zip(starts, steps, strict=True)), ...)
    return at(x, *map(slice, shape), ...)
