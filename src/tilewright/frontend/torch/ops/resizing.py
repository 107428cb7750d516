"""Interpolation and its gradients, one axis after another.

Coordinates are worked out in floats, in the steps that PyTorch takes, since their rounding picks the pixel.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, Shape, ceil_div, maximum
from tilewright.frontend.torch.images import channels_first, channels_last
from tilewright.frontend.torch.registry import Node, aten_op
from tilewright.frontend.torch.tensors import Number
from tilewright.ir.composites import clamp, take, where, widened
from tilewright.ir.composites.resampling import (
    Resampling,
    along,
    cubic_weight,
    put_back,
    repeated,
    summed_runs,
)
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor, elementwise

SMALL_IMAGE = 128
"""Up to this height plus width of the result, PyTorch uses its kernel for channels that lie last."""


@dataclass(frozen=True)
class _Stretch:
    """One axis goes from `size` to `count` elements. `scale` is the factor, if the user gave one."""

    node: Node
    size: Dim
    count: Dim
    scale: Number | None
    aligned: bool

    @property
    def real(self) -> DType:
        return DType.f64 if self.node.dtype is DType.f64 else DType.f32

    @property
    def has_scale(self) -> bool:
        return not self.aligned and (isinstance(self.scale, Tensor) or (self.scale or 0) > 0)  # type: ignore[operator]

    @property
    def spans(self) -> tuple[Dim, Dim]:
        return self.size - self.aligned, maximum(self.count - self.aligned, 1)

    def is_times(self, factor: int) -> Tensor:
        return elementwise("equal", self.node.tensor(self.count, DType.i64), factor * self.size)

    def step(self, real: DType) -> Tensor:
        """From one result to the next, in elements of the input."""
        if self.scale is not None and self.has_scale:
            return (1 / self.node.tensor(self.scale, DType.f64)).cast(real)
        ratio = self.node.tensor(self.spans[0], real) / self.spans[1]
        return where(self.node.tensor(self.count, DType.i64) > 1, ratio, 0) if self.aligned else ratio

    def positions(self, real: DType) -> Tensor:
        return along(self.node.builder.iota(self.count), 1).cast(real)

    def source(self, step: Tensor) -> Tensor:
        """Rounded once, as by PyTorch's fused multiply-add."""
        positions, wide = self.positions(DType.f64), step.cast(DType.f64)
        return (wide * positions if self.aligned else wide * (positions + 0.5) - 0.5).cast(step.dtype)

    def split(self, source: Tensor) -> tuple[Tensor, Tensor]:
        whole = elementwise("min", elementwise("floor", source), self.size - 1)
        return whole.cast(DType.i64), clamp(source - whole, 0, 1)


def _linear(stretch: _Stretch, is_copy: Tensor) -> Resampling:
    source = stretch.source(where(stretch.is_times(1), 1, stretch.step(stretch.real)))
    whole, part = stretch.split(elementwise("max", source, 0))
    taps = whole.builder.iota(2)
    return Resampling(whole + where(stretch.is_times(1), 0, taps), where(taps > 0, part, 1 - part))


def _cubic(stretch: _Stretch, is_copy: Tensor) -> Resampling:
    whole, part = stretch.split(stretch.source(stretch.step(stretch.real)))
    taps = whole.builder.iota(4) - 1
    return Resampling(whole + taps, cubic_weight(elementwise("abs", taps.cast(part.dtype) - part), -0.75))


def _antialiased(
    reach: int, weight: Callable[[Tensor], Tensor], stretch: _Stretch, is_copy: Tensor
) -> Resampling:
    step = where(is_copy, 1, stretch.step(stretch.real))
    width, centre = elementwise("max", step, 1), step * (stretch.positions(step.dtype) + 0.5)
    first = elementwise("max", (centre - reach * width + 0.5).cast(DType.i64), 0)
    end = elementwise("min", (centre + reach * width + 0.5).cast(DType.i64), stretch.size)
    taps = ceil_div(2 * reach * stretch.spans[0], stretch.spans[1])
    if stretch.has_scale and isinstance(stretch.scale, float):
        taps = math.ceil(2 * reach / stretch.scale)
    indices = first + first.builder.iota(maximum(taps, 2 * reach) + 1)
    distance = elementwise("abs", (indices.cast(step.dtype) - centre + 0.5) / width)
    inside = (indices < end) & (~is_copy | (distance < 0.5))
    weights = where(inside, weight(distance), 0)
    total = weights.reduce("add", [1])
    return Resampling(indices, weights / where(elementwise("equal", total, 0), 1, total), inside)


def _lanczos_weight(distance: Tensor) -> Tensor:
    angle = math.pi * distance
    wave = 3 * elementwise("sin", angle) * elementwise("sin", angle / 3) / (angle * angle)
    return where(distance < 1e-9, 1, where(distance < 3, wave, 0))


Filter = Callable[[_Stretch, Tensor], Resampling]
"""The second argument tells whether PyTorch's kernel for antialiasing would copy the axis."""

FILTERS: dict[str, Filter] = {
    **dict.fromkeys(["upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"], _linear),
    "upsample_bicubic2d": _cubic,
    "_upsample_bilinear2d_aa": partial(_antialiased, 1, lambda distance: elementwise("max", 1 - distance, 0)),
    "_upsample_bicubic2d_aa": partial(_antialiased, 2, partial(cubic_weight, a=-0.5)),
    "_upsample_lanczos2d_aa": partial(_antialiased, 3, _lanczos_weight),
}


def _stretches(
    node: Node, sizes: Shape, counts: Shape, scales: Sequence[Any], aligned: bool = False
) -> list[tuple[int, _Stretch]]:
    """With their axes. The `.vec` forms take the scales as one list."""
    if isinstance(scales[0], list):
        scales = scales[0]
    axes = zip(sizes[2:], counts[2:], [*scales, None, None], strict=False)
    return [(axis, _Stretch(node, *each, aligned)) for axis, each in enumerate(axes, 1)]


def _interpolate(how: Filter, x: Tensor, counts: Any, aligned: bool, *scales: Any, node: Node) -> Tensor:
    check(x.dtype.is_float, f"it does not take {x.dtype}")
    result = channels_last(widened(x), x.rank - 2)
    for axis, stretch in reversed(_stretches(node, x.shape, node.shape, scales, aligned)):
        result = how(stretch, stretch.is_times(1)).apply(result, axis)
    return channels_first(result)


def _interpolate_backward(
    how: Filter, gradient: Tensor, counts: Shape, shape: Shape, aligned: bool, *scales: Any, node: Node
) -> Tensor:
    """Where no size changes, the scales are not looked at."""
    stretches = _stretches(node, node.shape, gradient.shape, scales, aligned)
    result, is_copy = channels_last(widened(gradient), gradient.rank - 2), node.tensor(True, DType.bool)
    for _, stretch in stretches:
        is_copy &= stretch.is_times(1)
    for axis, stretch in stretches:
        if stretch.scale is not None and how is _cubic:
            stretch = replace(stretch, scale=where(is_copy, 1, node.tensor(stretch.scale, DType.f64)))
        result = how(stretch, is_copy).gradient(result, axis, stretch.size)
    return channels_first(result)


def _repetitions(stretch: _Stretch) -> int:
    """How often each element is repeated, if by a power of two, which floats hold exactly. Otherwise 0."""
    for times in (1, 2, 4, 8, 16):
        if stretch.count == times * stretch.size and stretch.scale in (None, times):
            return times
    return 0


def _nearest_indices(stretch: _Stretch, centred: bool, is_vector_kernel: Tensor) -> Tensor:
    """PyTorch's kernel for channels that lie last works in f32, and ignores a scale that is near 1 or 2."""
    step, positions = stretch.step(DType.f32), stretch.positions(DType.f32)
    if centred:
        vector, plain = (positions + 0.5) * step, stretch.source(stretch.step(stretch.real)) + 0.5
    else:
        vector = positions * where(stretch.is_times(1), 1, where(stretch.is_times(2), 0.5, step))
        plain = positions.cast(stretch.real) * stretch.step(stretch.real)
    return where(is_vector_kernel, vector, plain.cast(DType.f32)).cast(DType.i64).reshape((stretch.count,))


def _nearest(centred: bool, x: Tensor, counts: Any, *scales: Any, node: Node) -> Tensor:
    stride = node.example(0).stride(1)
    is_vector_kernel = node.tensor(x.shape[1], DType.i64) > 3
    is_vector_kernel &= x.rank > 3 and isinstance(stride, int) and stride == 1
    if x.rank == 4:
        is_vector_kernel |= node.tensor(sum(node.shape[2:]), DType.i64) <= SMALL_IMAGE
    result = channels_last(x, x.rank - 2)
    for axis, stretch in _stretches(node, x.shape, node.shape, scales):
        if times := _repetitions(stretch):
            result = repeated(result, axis, times)
        else:
            result = take(result, _nearest_indices(stretch, centred, is_vector_kernel), axis)
    return channels_first(result)


def _nearest_backward(
    centred: bool, gradient: Tensor, counts: Shape, shape: Shape, *scales: Any, node: Node
) -> Tensor:
    result = channels_last(widened(gradient), gradient.rank - 2)
    for axis, stretch in _stretches(node, node.shape, gradient.shape, scales):
        if times := _repetitions(stretch):
            result = summed_runs(result, axis, stretch.size, times)
        else:
            indices = _nearest_indices(stretch, centred, node.tensor(True, DType.bool))
            result = put_back(result, indices, axis, stretch.size)
    return channels_first(result)


for _name, _filter in FILTERS.items():
    aten_op(_name, f"{_name}.vec")(partial(_interpolate, _filter))
    aten_op(f"{_name}_backward")(partial(_interpolate_backward, _filter))

for _name in (f"{kind}{rank}d" for kind in ("upsample_nearest", "_upsample_nearest_exact") for rank in "123"):
    aten_op(_name, f"{_name}.vec")(partial(_nearest, "exact" in _name))
    aten_op(f"{_name}_backward")(partial(_nearest_backward, "exact" in _name))
