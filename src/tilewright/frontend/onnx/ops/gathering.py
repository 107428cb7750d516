"""Ops that read or write at computed positions. An index out of range fails the run."""

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import maximum
from tilewright.frontend.onnx.checks import checked_axis, shaped
from tilewright.frontend.onnx.registry import onnx_op
from tilewright.ir import primitives as p
from tilewright.ir.composites import positions_along, take, where, widened
from tilewright.ir.composites.places import Places, checked_indices, elements_at
from tilewright.ir.tensor import Tensor, elementwise


@onnx_op("Gather", since=1)
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = checked_axis(axis, x.rank)
    return take(x, checked_indices(indices, x.shape[axis]), axis)


@onnx_op("GatherElements", since=11)
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return elements_at(x, indices, checked_axis(axis, x.rank)).read(x)


@onnx_op("GatherND", since=11)
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return _slices(x, indices, batch_dims).read(x)


@onnx_op("Scatter", since=9)
@onnx_op("ScatterElements", since=11)
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    return _scatter(x, elements_at(x, indices, checked_axis(axis, x.rank)), updates, reduction)


@onnx_op("ScatterND", since=11)
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    return _scatter(x, _slices(x, indices, 0), updates, reduction)


@onnx_op("TensorScatter", since=24)
def tensor_scatter(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    p.check(mode in ("linear", "circular"), f"unknown mode '{mode}'")
    axis = checked_axis(axis, cache.rank)
    p.check(axis > 0, "the axis cannot be that of the batch")
    p.check(update.rank == cache.rank, f"the update {update.shape} does not suit the cache {cache.shape}")
    size = cache.shape[axis]
    cache.builder.require_at_most(update.shape[axis], size, "the update must fit in the cache")
    positions = positions_along(update, axis)
    if starts is not None:
        positions += starts.reshape((cache.shape[0], *[1] * (cache.rank - 1)))
    if mode == "circular":
        positions = elementwise("rem", elementwise("rem", positions, size) + size, size)
    follows = tuple(-1 if other == axis else other for other in range(cache.rank))
    shape = (*cache.shape[:axis], update.shape[axis], *cache.shape[axis + 1 :])
    positions = checked_indices(positions, size).stretchable_to(shape)
    return cache.apply(p.Scatter("replace", follows, unique=True), shaped(update, "update", shape), positions)


@onnx_op("ReverseSequence", since=10)
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    p.check({batch_axis, time_axis} == {0, 1} and x.rank >= 2, "the batch and time axes must be 0 and 1")
    lengths = lengths.reshape([size if axis == batch_axis else 1 for axis, size in enumerate(x.shape)])
    times, size = positions_along(x, time_axis), x.shape[time_axis]
    sources = where(times < lengths, lengths - 1 - times, where(lengths < 0, maximum(size, 1), times))
    follows = tuple(-1 if axis == time_axis else axis for axis in range(x.rank))
    return Places(follows, x.shape, [checked_indices(sources, size)]).read(x)


def _slices(x: Tensor, indices: Tensor, batch_dims: int) -> Places:
    p.check(0 <= batch_dims < min(x.rank, indices.rank), f"batch_dims cannot be {batch_dims}")
    outer, (depth,) = indices.shape[:-1], p.static(indices.shape[-1:])
    p.check(depth <= x.rank - batch_dims, f"{depth} coordinates do not suit the shape {x.shape}")
    for axis in range(batch_dims):
        x.builder.unify(x.shape[axis], outer[axis], "the data and the indices must have equal batch sizes")
    inner = x.shape[batch_dims + depth :]
    coordinates = [
        checked_indices(indices.slice(-1, column, 1).reshape(outer + (1,) * len(inner)), size)
        for column, size in enumerate(x.shape[batch_dims : batch_dims + depth])
    ]
    follows = (*range(batch_dims), *[-1] * depth, *range(len(outer), len(outer) + len(inner)))
    return Places(follows, outer + inner, coordinates)


def _scatter(x: Tensor, places: Places, updates: Tensor, reduction: str) -> Tensor:
    p.check(reduction in ("none", "mean", *p.REDUCTIONS), f"unknown reduction '{reduction}'")
    updates = shaped(updates, "updates", places.shape)
    if reduction == "mean":
        return _scatter_mean(x, places, updates).cast(x.dtype)
    return places.write("replace" if reduction == "none" else reduction, x, updates)


def _scatter_mean(x: Tensor, places: Places, updates: Tensor) -> Tensor:
    """Integers are divided before they are summed, with their remainders apart, so no sum overflows."""
    p.check(x.dtype is not DType.bool, "booleans have no mean")
    one = x.builder.scalar(1, DType.u64 if x.dtype is DType.u64 else DType.i64)
    counts = places.write("add", one.broadcast_to(x.shape), one)
    if x.dtype.is_float:
        return places.write("add", widened(x), widened(updates)) / counts.cast(x.dtype.computed_as)
    x, updates, theirs = x.cast(one.dtype), updates.cast(one.dtype), places.read(counts)
    whole, rest = (
        places.write("add", elementwise(kind, x, counts), elementwise(kind, updates, theirs))
        for kind in ("div", "rem")
    )
    return whole + rest / counts - (elementwise("rem", rest, counts) < 0).cast(one.dtype)
