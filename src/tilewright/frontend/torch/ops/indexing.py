"""Ops that read or write at the positions that a tensor holds.

Only `x[indices]`, `take`, `put` and `index_fill` count a negative index from the end.
"""

from collections.abc import Sequence
from functools import partial

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim
from tilewright.frontend.torch.axes import axis_of, with_axis
from tilewright.frontend.torch.registry import Node, aten_op
from tilewright.frontend.torch.tensors import Number
from tilewright.ir import primitives as p
from tilewright.ir.composites import take, where, widened
from tilewright.ir.composites.mathematics import floor_divide
from tilewright.ir.composites.places import (
    Places,
    checked_indices,
    elements_at,
    flat,
    on_type,
    slices_at,
    unravelled,
)
from tilewright.ir.control import nonzero, require
from tilewright.ir.tensor import Tensor, broadcast_shapes, elementwise

Indices = Sequence[Tensor | None]
KINDS = {"sum": "add", "mean": "add", "prod": "mul", "multiply": "mul", "amax": "max", "amin": "min"}
"""The others have our names."""


def _is_mask(index: Tensor) -> bool:
    return index.dtype in (DType.bool, DType.u8)


def _fitted_mask(x: Tensor, mask: Tensor, axis: int) -> Tensor:
    shape = x.shape[axis : axis + mask.rank]
    return mask.fitted(shape, "a mask must have the sizes of the axes that it indexes").cast(DType.bool)


def _indexed(x: Tensor, indices: Indices) -> Places:
    """NumPy's rule: the indices' axes stand where the indexed ones did, or first if those lie apart."""
    given: dict[int, Tensor] = {}
    axis = 0
    for index in indices:
        if index is None:
            axis += 1
        elif _is_mask(index):
            p.check(index.rank, "a mask must have an axis")
            mask = _fitted_mask(x, index, axis)
            given |= enumerate(unravelled(nonzero(flat(mask)), mask.shape), axis)
            axis += mask.rank
        else:
            given[axis] = checked_indices(index, x.shape[axis])
            axis += 1
    p.check(given, "there must be an index")
    common = broadcast_shapes(x.builder, [index.shape for index in given.values()])
    kept = [axis for axis in range(x.rank) if axis not in given]
    first = min(given) if max(given) - min(given) < len(given) else 0
    sizes = [x.shape[axis] for axis in kept]
    places = {axis: n if n < first else n + len(common) for n, axis in enumerate(kept)}
    spread = [index.stretchable_to(common).with_rank(len(common)) for index in given.values()]
    return Places(
        tuple(places.get(axis, -1) for axis in range(x.rank)),
        (*sizes[:first], *common, *sizes[first:]),
        [index.reshape((1,) * first + index.shape + (1,) * (len(kept) - first)) for index in spread],
    )


@aten_op("index.Tensor", "_unsafe_index.Tensor", linear=[0])
def index(x: Tensor, indices: Indices) -> Tensor:
    return _indexed(x, indices).read(x)


@aten_op("index_put", "_unsafe_index_put", "_index_put_impl", linear=[0, 2])
def index_put(x: Tensor, indices: Indices, values: Tensor, accumulate: bool, unsafe: bool = False) -> Tensor:
    """Where one mask picks the places and all get the same, they need not be counted."""
    values = values.cast(x.dtype)
    while values.shape[:1] == (1,):
        values = values.reshape(values.shape[1:])
    match [(axis, index) for axis, index in enumerate(indices) if index is not None]:
        case [(axis, mask)] if _is_mask(mask) and values.rank <= (rest := x.rank - axis - mask.rank):
            mask = _fitted_mask(x, mask, axis)
            values = elementwise(on_type("add", x.dtype), x, values) if accumulate else values
            return where(mask.reshape(mask.shape + (1,) * rest), values, x)
    return _indexed(x, indices).write("add" if accumulate else "replace", x, values)


def _slices(x: Tensor, dim: int, indices: Tensor, from_end: bool = False) -> Places:
    axis = axis_of(dim, x)
    return slices_at(x, checked_indices(flat(indices), x.shape[axis], from_end), axis)


@aten_op("index_select", linear=[0])
def index_select(x: Tensor, dim: int, indices: Tensor) -> Tensor:
    return _slices(x := with_axis(x), dim, indices).read(x)


@aten_op("index_copy", linear=[0, 3])
def index_copy(x: Tensor, dim: int, indices: Tensor, source: Tensor) -> Tensor:
    return _slices(x := with_axis(x), dim, indices).write("replace", x, source)


@aten_op("index_fill.int_Scalar", "index_fill.int_Tensor", linear=[0, 3])
def index_fill(x: Tensor, dim: int, indices: Tensor, value: Number, *, node: Node) -> Tensor:
    return _slices(x := with_axis(x), dim, indices, from_end=True).write("replace", x, node.tensor(value))


@aten_op("index_add", linear=[0, 3])
def index_add(x: Tensor, dim: int, indices: Tensor, source: Tensor, *, alpha: Number, node: Node) -> Tensor:
    p.check(not isinstance(alpha, complex), "alpha cannot be complex")
    if alpha != 1:
        factor = node.tensor(alpha, x.dtype.computed_as)
        source = elementwise(on_type("mul", x.dtype), widened(source), factor).cast(x.dtype)
    return _slices(x := with_axis(x), dim, indices).write("add", x, source)


@aten_op("index_reduce")
def index_reduce(
    x: Tensor, dim: int, indices: Tensor, source: Tensor, how: str, *, include_self: bool
) -> Tensor:
    return _reduced(_slices(x := with_axis(x), dim, indices), x, source, how, include_self)


def _reduced(places: Places, x: Tensor, updates: Tensor, how: str, include_self: bool) -> Tensor:
    scalar, kind = x.builder.scalar, on_type(KINDS.get(how, how), x.dtype)
    if not include_self:
        x = places.write("replace", x, scalar(p.Reduce(kind, ()).identity(x.dtype), x.dtype))
    if how != "mean":
        return places.write(kind, x, updates)
    p.check(x.dtype is not DType.bool, "booleans have no mean")
    totals = places.write("add", widened(x), widened(updates))
    counts = places.write("add", scalar(include_self, DType.i64).broadcast_to(x.shape), scalar(1, DType.i64))
    counts = elementwise("max", counts, 1).cast(totals.dtype)
    return totals / counts if x.dtype.is_float else floor_divide(totals, counts)


@aten_op("gather", linear=[0])
def gather(x: Tensor, dim: int, indices: Tensor, *, sparse_grad: bool, node: Node) -> Tensor:
    if indices.type.count == 0:
        return node.filled(0)
    return elements_at(x := with_axis(x), with_axis(indices), axis_of(dim, x), from_end=False).read(x)


@aten_op("scatter.src", "scatter.value", linear=[0, 3])
@aten_op("scatter.reduce", "scatter.value_reduce", "scatter_reduce.two")
def scatter(
    x: Tensor,
    dim: int,
    indices: Tensor,
    source: Number,
    reduce: str | None = None,
    *,
    include_self: bool = True,
    node: Node,
) -> Tensor:
    """The source may be larger than the indices, and empty indices may have any rank."""
    if indices.type.count == 0:
        return x
    x, source = with_axis(x), node.tensor(source)
    places = elements_at(x, with_axis(indices), axis_of(dim, x), from_end=False)
    for axis, (needed, size) in enumerate(zip(places.shape, source.shape, strict=False)):
        x.builder.require_at_most(needed, size, "the source must be as large as the indices")
        source = source.slice(axis, 0, needed)
    return _reduced(places, x, source, reduce, include_self) if reduce else places.write("replace", x, source)


aten_op("scatter_add", linear=[0, 3])(partial(scatter, reduce="sum"))


@aten_op("take", linear=[0])
def take_flat(x: Tensor, indices: Tensor) -> Tensor:
    return take(flat(x), checked_indices(indices, x.type.count), 0)


@aten_op("put", linear=[0, 2])
def put(x: Tensor, indices: Tensor, source: Tensor, accumulate: bool) -> Tensor:
    places = _slices(elements := flat(x), 0, indices, from_end=True)
    return places.write("add" if accumulate else "replace", elements, flat(source)).reshape(x.shape)


def _ranks(mask: Tensor) -> Tensor:
    """For each true element, how many come before it."""
    return flat(mask).cast(DType.i64).apply(p.Scan("add", 0)) - 1


@aten_op("masked_scatter", linear=[0, 2])
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor, *, node: Node) -> Tensor:
    mask = mask.broadcast_to(node.shape)
    needed = flat(mask).cast(DType.i64).reduce("add", [0])
    require(needed <= source.type.count, "the source must have an element for each that the mask picks")
    return where(mask, take(flat(source), _ranks(mask), 0).reshape(mask.shape), x)


@aten_op("masked_scatter_backward", linear=[0])
def masked_scatter_backward(gradient: Tensor, mask: Tensor, shape: Sequence[Dim], *, node: Node) -> Tensor:
    mask = mask.broadcast_to(gradient.shape)
    how = p.Scatter("replace", (-1,), unique=True)
    return flat(node.filled(0)).apply(how, flat(gradient), where(flat(mask), _ranks(mask), -1))
