"""Reading and writing at computed positions."""

from collections.abc import Sequence

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, Shape, maximum, minimum, product
from tilewright.frontend.stablehlo.bodies import plain_kinds
from tilewright.frontend.stablehlo.ops.shaping import result_shape, spread
from tilewright.frontend.stablehlo.registry import Body, Dims, Ints, Node, fitted, hlo_op, number
from tilewright.ir import composites
from tilewright.ir import primitives as p
from tilewright.ir.composites import clamp, take, where
from tilewright.ir.composites.axes import picked, without
from tilewright.ir.control import repeat
from tilewright.ir.tensor import Tensor, elementwise

Place = int | Tensor
"""On one axis: the axis of the result that the position follows, or the positions."""


def as_index(x: Tensor) -> Tensor:
    return (elementwise("min", x, 2**62) if x.dtype is DType.u64 else x).cast(DType.i64)


def _split(places: Sequence[Place]) -> tuple[tuple[int, ...], list[Tensor]]:
    follows = tuple(-1 if isinstance(place, Tensor) else place for place in places)
    return follows, [place for place in places if isinstance(place, Tensor)]


def _read(x: Tensor, places: Sequence[Place], shape: Dims) -> Tensor:
    follows, indices = _split(places)
    return x.apply(p.Gather(follows, tuple(shape)), *indices)


def _write(x: Tensor, places: Sequence[Place], updates: Tensor, kind: str, unique: bool) -> Tensor:
    follows, indices = _split(places)
    return composites.scatter(x, p.Scatter(kind, follows, unique), updates, indices)


def _counting_from(start: Tensor, shape: Dims, axis: int) -> Tensor:
    return start if shape[axis] == 1 else start + spread(start.builder.iota(shape[axis]), [axis], len(shape))


def _block(x: Tensor, starts: Sequence[Tensor], sizes: Dims) -> Shape | list[Place]:
    """A block moved to lie inside `x`: a tuple of its starts if they are known, or else a list of places."""
    for size, limit in zip(sizes, x.shape, strict=True):
        x.builder.require_at_most(size, limit, "a slice must fit inside its operand")
    room = [limit - size for size, limit in zip(sizes, x.shape, strict=True)]
    known = [0 if last == 0 else number(start) for start, last in zip(starts, room, strict=True)]
    if None not in known:
        return tuple(minimum(maximum(start, 0), last) for start, last in zip(known, room, strict=True))
    return [
        axis if known[axis] == 0 else _counting_from(clamp(as_index(start), 0, room[axis]), sizes, axis)
        for axis, start in enumerate(starts)
    ]


@hlo_op("dynamic_slice")
def dynamic_slice(x: Tensor, *starts: Tensor, slice_sizes: Ints) -> Tensor:
    block = _block(x, starts, slice_sizes)
    if isinstance(block, tuple):
        return x.apply(p.Slice(block, (1,) * x.rank, tuple(slice_sizes)))
    return _read(x, block, slice_sizes)


@hlo_op("dynamic_update_slice")
def dynamic_update_slice(x: Tensor, update: Tensor, *starts: Tensor) -> Tensor:
    if update.shape == x.shape:
        return update
    block = _block(x, starts, update.shape)
    if isinstance(block, tuple):
        return x.apply(p.Insert(block, (1,) * x.rank), update)
    return _write(x, block, update, "replace", unique=True)


def _index_vectors(indices: Tensor, vector_axis: int) -> Tensor:
    indices = as_index(indices)
    return (
        indices.reshape((*indices.shape, 1))
        if vector_axis == indices.rank
        else indices.move_axis(vector_axis, -1)
    )


def _starts(vectors: Tensor, operand_axes: Ints, batch_axes: Ints, rank: int) -> dict[int, Tensor]:
    """For each indexed axis of the operand, its starts, laid along the batch axes of the result."""
    return {
        axis: spread(picked(vectors, vectors.rank - 1, entry), batch_axes, rank)
        for entry, axis in enumerate(operand_axes)
    }


def _places(x: Tensor, starts: dict[int, Tensor], follows: dict[int, int], shape: Dims) -> list[Place]:
    def place(axis: int) -> Place:
        if axis in starts:
            return _counting_from(starts[axis], shape, follows[axis]) if axis in follows else starts[axis]
        return follows[axis] if axis in follows else x.builder.scalar(0, DType.i64)

    return [place(axis) for axis in range(x.rank)]


def _batching(operand_axes: Ints, index_axes: Ints, vector_axis: int, batch_axes: Ints) -> dict[int, int]:
    return {a: batch_axes[b - (b > vector_axis)] for a, b in zip(operand_axes, index_axes, strict=True)}


@hlo_op("gather", "dynamic_gather")
def gather(
    x: Tensor,
    indices: Tensor,
    dynamic_sizes: Tensor | None = None,
    *,
    offset_dims: Ints,
    collapsed_slice_dims: Ints,
    operand_batching_dims: Ints,
    start_indices_batching_dims: Ints,
    start_index_map: Ints,
    index_vector_dim: int,
    slice_sizes: Dims = (),
    indices_are_sorted: bool = False,
) -> Tensor:
    sizes = result_shape(dynamic_sizes) if dynamic_sizes else slice_sizes
    vectors = _index_vectors(indices, index_vector_dim)
    rank = vectors.rank - 1 + len(offset_dims)
    batch_axes = without(range(rank), offset_dims)
    window_axes = without(range(x.rank), [*collapsed_slice_dims, *operand_batching_dims])
    follows = dict(zip(window_axes, offset_dims, strict=True))
    extent: dict[int, Dim] = dict(zip(batch_axes, vectors.shape, strict=False))
    extent |= {target: sizes[axis] for axis, target in follows.items()}
    shape = [extent[axis] for axis in range(rank)]
    starts = _starts(vectors, start_index_map, batch_axes, rank)
    for axis in window_axes:
        x.builder.require_at_most(sizes[axis], x.shape[axis], "a slice must fit inside its operand")
        if (start := starts.pop(axis, None)) and sizes[axis] != x.shape[axis]:
            starts[axis] = clamp(start, 0, x.shape[axis] - sizes[axis])
    follows |= _batching(operand_batching_dims, start_indices_batching_dims, index_vector_dim, batch_axes)
    return _read(x, _places(x, starts, follows, shape), shape)


@hlo_op("torch_index_select")
def torch_index_select(x: Tensor, indices: Tensor, *, dim: int, batch_dims: int) -> Tensor:
    axis, batch = range(x.rank)[dim], batch_dims + indices.rank * (batch_dims < 0)
    p.check(0 <= batch <= axis, "the batch axes must come before the indexed one")
    shape = (*x.shape[:axis], *indices.shape[batch:], *x.shape[axis + 1 :])
    end = axis + indices.rank - batch
    positions = spread(as_index(indices), [*range(batch), *range(axis, end)], len(shape))
    return _read(x, [*range(axis), positions, *range(end, len(shape))], shape)


def _whole_or_outside(start: Tensor, size: Dim, limit: Dim) -> Tensor:
    """XLA drops all of a window that is partly out of range, so such a one is moved past the end."""
    return start if size == 1 else where((start >= 0) & (start <= limit - size), start, limit)


@hlo_op("scatter")
def scatter(
    *operands: Tensor,
    node: Node,
    update_window_dims: Ints,
    inserted_window_dims: Ints,
    input_batching_dims: Ints,
    scatter_indices_batching_dims: Ints,
    scattered_dims_to_operand_dims: Ints,
    index_vector_dim: int,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
) -> list[Tensor]:
    count, (body,) = len(operands) // 2, node.bodies
    x, shape = operands[0], operands[-1].shape
    batch_axes = without(range(len(shape)), update_window_dims)
    vectors = fitted(
        _index_vectors(operands[count], index_vector_dim), [*(shape[a] for a in batch_axes), None]
    )
    window_axes = without(range(x.rank), [*inserted_window_dims, *input_batching_dims])
    follows = dict(zip(window_axes, update_window_dims, strict=True))
    follows |= _batching(input_batching_dims, scatter_indices_batching_dims, index_vector_dim, batch_axes)
    starts = _starts(vectors, scattered_dims_to_operand_dims, batch_axes, len(shape))
    for axis in (axis for axis in window_axes if axis in starts):
        starts[axis] = _whole_or_outside(starts[axis], shape[follows[axis]], x.shape[axis])
    places = _places(x, starts, follows, shape)
    unique = unique_indices or product(vectors.shape[:-1]) == 1
    updates = [fitted(each, shape) for each in operands[count + 1 :]]
    return scatter_with(body, operands[:count], places, updates, batch_axes, unique)


def scatter_with(
    body: Body,
    bases: Sequence[Tensor],
    places: Sequence[Place],
    updates: Sequence[Tensor],
    batch_axes: Ints,
    unique: bool,
) -> list[Tensor]:
    """Updates can meet only if they differ on `batch_axes`."""
    bases, updates, count = body.promoted(bases), body.promoted(updates), len(bases)
    replaces = body.block.results == body.block.arguments[count:]
    if kinds := (["replace"] * count if replaces else plain_kinds(body.block)):
        return [_write(x, places, u, kind, unique) for x, u, kind in zip(bases, updates, kinds, strict=True)]

    def update(targets: Sequence[Tensor], at: Sequence[Place], values: Sequence[Tensor]) -> list[Tensor]:
        combined = body.each(*(_read(x, at, values[0].shape) for x in targets), *values)
        return [_write(x, at, new, "replace", True) for x, new in zip(targets, combined, strict=True)]

    if unique:
        return update(bases, places, updates)
    shape, builder = updates[0].shape, bases[0].builder
    points = product(shape[axis] for axis in batch_axes)

    def by_point(x: Tensor) -> Tensor:
        ordered = x.broadcast_to(shape).transpose([*batch_axes, *without(range(len(shape)), batch_axes)])
        return ordered.reshape((points, product(without(shape, batch_axes))))

    positions = [
        by_point(at if isinstance(at, Tensor) else spread(builder.iota(shape[at]), [at], len(shape)))
        for at in places
    ]
    rows = list(map(by_point, updates))
    return repeat(
        points,
        lambda i, *so_far: update(
            so_far, [take(at, i, 0) for at in positions], [take(x, i, 0) for x in rows]
        ),
        bases,
    )
