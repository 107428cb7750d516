"""Pool regions of interest into grids of bins."""

from functools import partial, reduce

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim
from tilewright.frontend.onnx.registry import Ints, onnx_op
from tilewright.ir.composites import clamp, take, where, widened
from tilewright.ir.composites.mathematics import round_away
from tilewright.ir.composites.sampling import Tap, taps_around, weighted_pixels
from tilewright.ir.control import bind_size
from tilewright.ir.primitives import CheckIndex, check
from tilewright.ir.tensor import Tensor, elementwise


def _columns(x: Tensor, rois: Tensor, count: int, rank: int) -> list[Tensor]:
    """Each with the regions on the first of `rank` axes."""
    check(x.rank == 4 and rois.rank == 2, f"regions of shape {rois.shape} do not suit the shape {x.shape}")
    x.builder.unify(rois.shape[1], count, f"a region must be {count} numbers")
    return [widened(rois.slice(1, i, 1)).reshape((rois.shape[0], *(1,) * (rank - 1))) for i in range(count)]


def _counting(like: Tensor, axis: int, count: Dim) -> Tensor:
    return (
        like.builder.iota(count)
        .reshape([count if a == axis else 1 for a in range(like.rank)])
        .cast(like.dtype)
    )


@onnx_op("RoiAlign", since=16)
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    """Samples `[regions, bins, bins, samples, samples, channels]`, as many as the largest region needs."""
    transform = coordinate_transformation_mode
    check(
        transform in ("half_pixel", "output_half_pixel"),
        f"unknown coordinate_transformation_mode '{transform}'",
    )
    check(mode in ("avg", "max"), f"unknown mode '{mode}'")
    check(
        min(output_height, output_width) > 0 <= sampling_ratio,
        "the numbers of bins and samples are too small",
    )
    shift = 0.5 if transform == "half_pixel" else 0
    left, top, right, bottom = (column * spatial_scale - shift for column in _columns(x, rois, 4, 6))
    axes, counts, used = [], [], []
    for axis, (start, end, bins) in enumerate([(top, bottom, output_height), (left, right, output_width)]):
        step, size = (end - start if shift else elementwise("max", end - start, 1)) / bins, x.shape[2 + axis]
        count = x.builder.scalar(sampling_ratio, step.dtype) if sampling_ratio else elementwise("ceil", step)
        count = elementwise("max", count, 0)
        most = sampling_ratio or bind_size(
            elementwise("max", count.reduce("max", [0]), 1).reshape(()).cast(DType.i64)
        )
        sample = _counting(step, 3 + axis, most)
        coordinate = start + _counting(step, 1 + axis, bins) * step + (sample + 0.5) * step / count
        inside = (coordinate >= -1) & (coordinate <= size) & (sample < count)
        axes.append(
            [Tap(t.index, t.weight, inside) for t in taps_around(clamp(coordinate, 0, size - 1), "linear")]
        )
        counts.append(count)
        used.append(sample < count)
    images = batch_indices.apply(CheckIndex(x.shape[0])).reshape(left.shape)
    terms, total = weighted_pixels(x.move_axis(1, -1), [images], axes), counts[0] * counts[1]
    if mode == "avg":
        pooled = reduce(Tensor.__add__, terms).reduce("add", [3, 4]) / elementwise("max", total, 1)
    else:
        largest = where(used[0] & used[1], reduce(partial(elementwise, "max"), terms), total.dtype.lowest)
        pooled = where(total > 0, largest.reduce("max", [3, 4]), 0)
    return pooled.cast(x.dtype).reshape((*pooled.shape[:3], x.shape[1])).move_axis(-1, 1)


onnx_op("RoiAlign", since=10)(partial(roi_align, coordinate_transformation_mode="output_half_pixel"))


@onnx_op("MaxRoiPool", since=1)
def max_roi_pool(x: Tensor, rois: Tensor, *, pooled_shape: Ints, spatial_scale: float = 1.0) -> Tensor:
    """Pools one axis of `[regions, channels, rows, columns]` at a time. An empty bin gives 0."""
    check(len(pooled_shape) == 2 and min(pooled_shape) > 0, "pooled_shape needs two positive values")
    images, *corners = _columns(x, rois, 5, 5)
    left, top, right, bottom = (round_away(corner * spatial_scale) for corner in corners)
    pooled = take(x, images.reshape(rois.shape[:1]).cast(DType.i64).apply(CheckIndex(x.shape[0])), 0)
    filled = []
    for axis, start, end, bins in zip((2, 3), (top, left), (bottom, right), pooled_shape, strict=True):
        step, index = elementwise("max", end - start + 1, 1) / bins, _counting(start, axis, bins)
        pixel = _counting(start, axis + 1, x.shape[axis]) - start
        inside = (pixel >= elementwise("floor", index * step)) & (
            pixel < elementwise("ceil", (index + 1) * step)
        )
        before, after = pooled.shape[:axis], pooled.shape[axis + 1 :]
        candidates = where(inside, pooled.reshape((*before, 1, x.shape[axis], *after)), x.dtype.lowest)
        pooled = candidates.reduce("max", [axis + 1]).reshape((*before, bins, *after))
        filled.append(
            inside.reduce("max", [axis + 1]).reshape(inside.shape[: axis + 1] + inside.shape[axis + 2 :])
        )
    return where(filled[0] & filled[1], pooled, 0)
