"""Resize and Upsample, one axis after another. Source coordinates are exact fractions of integers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import reduce
from typing import Annotated, TypeAlias

import numpy as np

from tilewright.base.dtypes import Array, DType
from tilewright.base.symbolic import Dim, at_most, ceil_div, maximum, minimum, product
from tilewright.frontend.onnx.checks import checked_axes
from tilewright.frontend.onnx.registry import Attributes, Dims, Ints, onnx_op
from tilewright.ir.composites import take, where
from tilewright.ir.composites.resampling import Resampling, along, cubic_weight, repeated
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor, elementwise

MANY_CHANNELS = 16
"""With so many, vectors run along the channels, and read whole pixels rather than gather."""
MAX_SIMPLE_DENOMINATOR = 4096
CENTRED = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")
TRANSFORMS = (*CENTRED, "align_corners", "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize")
ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")


def _floats(array: Array) -> tuple[float, ...] | None:
    return None if array.dtype == object else tuple(array.reshape(-1).tolist())


Floats: TypeAlias = Annotated[tuple[float, ...], _floats]


@dataclass(frozen=True)
class Stretch:
    """What happens to one axis: its scale is `up / down`."""

    axis: int
    size: Dim
    up: Dim
    down: Dim
    region: Sequence[Tensor] = ()


@dataclass(frozen=True, kw_only=True)
class Filter(Attributes):
    antialias: int = 0
    coordinate_transformation_mode: str = "half_pixel"
    cubic_coeff_a: float = -0.75
    exclude_outside: int = 0
    extrapolation_value: float = 0.0
    mode: str = "nearest"
    nearest_mode: str = "round_prefer_floor"


@onnx_op("Upsample", since=7)
@onnx_op("Resize", since=10)
def upsample(x: Tensor, scales: Floats, *, mode: str = "nearest") -> Tensor:
    """These versions leave the rounding open. Their test cases round up when shrinking, and else down."""
    for stretch in _by_scales(x, range(x.rank), scales):
        rounding = "floor" if at_most(stretch.down, stretch.up) else "ceil"
        how = Filter(mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode=rounding)
        x = _resized(x, [stretch], how)
    return x


@onnx_op("Resize", since=11)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Floats = (),
    sizes: Dims = (),
    *,
    how: Filter,
    axes: Ints = (),
    keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:
    check(bool(scales) != bool(sizes), "exactly one of scales and sizes must be given")
    chosen = checked_axes(axes or range(x.rank), x.rank)
    stretches = (
        _by_scales(x, chosen, scales) if scales else _by_sizes(x, chosen, sizes, keep_aspect_ratio_policy)
    )
    if how.coordinate_transformation_mode == "tf_crop_and_resize":
        if roi is None or roi.shape == (0,):
            roi = x.builder.constant(np.repeat(np.array([0, 1], np.float32), len(chosen)))
        check(roi.shape == (2 * len(chosen),), f"roi needs {2 * len(chosen)} values")
        ends = [roi.slice(0, index, 1).cast(DType.f64) for index in range(2 * len(chosen))]
        stretches = [
            Stretch(s.axis, s.size, s.up, s.down, ends[i :: len(chosen)]) for i, s in enumerate(stretches)
        ]
    return _resized(x, stretches, how)


def _by_scales(x: Tensor, axes: Sequence[int], scales: Sequence[float]) -> list[Stretch]:
    check(len(scales) == len(axes), f"scales needs {len(axes)} values")
    check(all(0 < scale < np.inf for scale in scales), f"the scales {scales} must be positive")
    ratios = [_meant_by(scale).as_integer_ratio() for scale in scales]
    return [Stretch(a, x.shape[a] * up // down, up, down) for a, (up, down) in zip(axes, ratios, strict=True)]


def _meant_by(scale: float) -> Fraction:
    """0.7 is stored as slightly less, yet is to turn 10 elements into 7."""
    simple = Fraction(scale).limit_denominator(MAX_SIMPLE_DENOMINATOR)
    return simple if np.float32(float(simple)) == np.float32(scale) else Fraction(scale)


def _by_sizes(x: Tensor, axes: Sequence[int], sizes: Dims, policy: str) -> list[Stretch]:
    check(len(sizes) == len(axes), f"sizes needs {len(axes)} values")
    check(policy in ("stretch", "not_larger", "not_smaller"), f"unknown keep_aspect_ratio_policy '{policy}'")
    x.builder.require_sizes(sizes)
    if policy == "stretch":
        return [Stretch(axis, size, size, x.shape[axis]) for axis, size in zip(axes, sizes, strict=True)]
    ups = [
        size * product(x.shape[a] for a in axes if a != axis) for axis, size in zip(axes, sizes, strict=True)
    ]
    up = reduce(minimum if policy == "not_larger" else maximum, ups)
    down = maximum(product(x.shape[axis] for axis in axes), 1)
    return [Stretch(axis, (2 * up * x.shape[axis] + down) // (2 * down), up, down) for axis in axes]


def _resized(x: Tensor, stretches: Sequence[Stretch], how: Filter) -> Tensor:
    dtype, transform, rounding = x.dtype, how.coordinate_transformation_mode, how.nearest_mode
    check(how.mode in ("nearest", "linear", "cubic"), f"unknown mode '{how.mode}'")
    check(transform in TRANSFORMS, f"unknown coordinate_transformation_mode '{transform}'")
    check(rounding in ROUNDINGS, f"unknown nearest_mode '{rounding}'")
    real = dtype.computed_as if dtype.is_float else DType.f32 if dtype.size < 4 else DType.f64
    changed = [each.axis for each in stretches if each.up != each.down or transform.startswith("tf_")]
    if (
        x.rank > 2
        and changed
        and min(changed) >= 2
        and max(changed) == x.rank - 1
        and at_most(MANY_CHANNELS, x.shape[1])
    ):
        moved = [replace(each, axis=each.axis - 1) for each in stretches if each.axis in changed]
        return _resized(x.move_axis(1, -1), moved, how).move_axis(-1, 1)
    masks = []
    for stretch in stretches:
        axis, length = stretch.axis, x.shape[stretch.axis]
        if stretch.up == stretch.down and not transform.startswith("tf_"):
            continue
        if how.mode == "nearest" and (factor := _repetitions(stretch, transform, rounding)):
            x = repeated(x, axis, factor).reshape((*x.shape[:axis], stretch.size, *x.shape[axis + 1 :]))
            continue
        whole, part = _source(x, stretch, transform, real)
        if stretch.region:
            masks.append(
                along((whole < 0) | (whole + (part > 0).cast(DType.i64) >= length), x.rank - axis - 1)
            )
        if how.mode == "nearest":
            x = take(x, _nearest(whole, part, rounding), axis)
        else:
            x = _interpolated(x.cast(real), stretch, whole, part, how)
    x = (x if dtype.is_float or x.dtype is dtype else elementwise("round", x)).cast(dtype)
    for mask in masks:
        x = where(mask, how.extrapolation_value, x)
    return x


def _repetitions(stretch: Stretch, transform: str, rounding: str) -> int:
    """How often nearest neighbours repeat each element, if that is all they do; otherwise 0."""
    aligned = rounding.startswith("round") if transform in CENTRED else False
    aligned |= (transform, rounding) == ("asymmetric", "floor")
    factor = stretch.up // stretch.down if aligned and stretch.down != 0 else 0
    return factor if isinstance(factor, int) and factor * stretch.down == stretch.up else 0


def _source(x: Tensor, stretch: Stretch, transform: str, real: DType) -> tuple[Tensor, Tensor]:
    """The whole and the fractional part of each result's coordinate in `x`."""
    length, size, up, down = x.shape[stretch.axis], stretch.size, stretch.up, stretch.down
    index, several = x.builder.iota(size), minimum(maximum(size - 1, 0), 1)
    if stretch.region:
        start, end = stretch.region
        travelled = (2 * index + (1 - several)).cast(DType.f64) / (2 * maximum(size - 1, 1))
        coordinate = (start + travelled * (end - start)) * (length - 1)
        whole = elementwise("floor", coordinate)
        return whole.cast(DType.i64), (coordinate - whole).cast(real)
    slope, offset, divisor = {
        "half_pixel": (2 * down, down - up, 2 * up),
        "half_pixel_symmetric": (2 * down, (1 - size) * down + (length - 1) * up, 2 * up),
        "pytorch_half_pixel": (2 * down, (down - up) * several, 2 * up),
        "align_corners": (length - 1, 0, maximum(size - 1, 1)),
        "asymmetric": (down, 0, up),
        "tf_half_pixel_for_nn": (2 * down, down, 2 * up),
    }[transform]
    # No coordinate is below -1, so after adding 1 the division rounds down.
    shifted = index * slope + (offset + divisor)
    return shifted / divisor - 1, elementwise("rem", shifted, divisor).cast(real) / divisor


def _nearest(whole: Tensor, part: Tensor, rounding: str) -> Tensor:
    if rounding == "floor":
        return whole
    further = (
        part > 0 if rounding == "ceil" else part > 0.5 if rounding == "round_prefer_floor" else part >= 0.5
    )
    return whole + further.cast(DType.i64)


def _interpolated(x: Tensor, stretch: Stretch, whole: Tensor, part: Tensor, how: Filter) -> Tensor:
    axis = stretch.axis
    reach: Dim = 1 if how.mode == "linear" else 2
    widen = how.antialias and not at_most(stretch.down, stretch.up)
    if widen:
        reach = maximum(ceil_div(reach * stretch.down, maximum(stretch.up, 1)), reach)
    offsets = x.builder.iota(2 * reach) + (1 - reach)
    indices = along(whole, 1) + offsets
    distance = elementwise("abs", offsets.cast(x.dtype) - along(part, 1))
    if widen:
        distance = distance * minimum(stretch.up, stretch.down) / stretch.down
    weights = (
        elementwise("max", 1 - distance, 0)
        if how.mode == "linear"
        else cubic_weight(distance, how.cubic_coeff_a)
    )
    if how.exclude_outside:
        weights = where((indices >= 0) & (indices < x.shape[axis]), weights, 0)
    if how.exclude_outside or widen:
        weights /= weights.reduce("add", [1])
    return Resampling(indices, weights).apply(x, axis)
