"""Ops that keep as many elements as the data decides."""

from collections.abc import Sequence

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, Shape, product
from tilewright.frontend.torch.axes import axis_of
from tilewright.frontend.torch.registry import aten_op
from tilewright.ir import primitives as p
from tilewright.ir.composites import concat, take, where
from tilewright.ir.composites.ordering import bounds_passed, inverted, lexical_order, order_key, runs_of
from tilewright.ir.composites.places import flat, unravelled
from tilewright.ir.control import bind_size, nonzero, require
from tilewright.ir.tensor import Tensor, broadcast_shapes


def _coordinates(positions: Tensor, shape: Shape) -> Tensor:
    column = positions.reshape((*positions.shape, 1))
    return concat(unravelled(column, shape), 1) if shape else column.slice(1, 0, 0)


@aten_op("nonzero")
def non_zero(x: Tensor) -> Tensor:
    return _coordinates(nonzero(flat(x)), x.shape)


@aten_op("nonzero_static")
def first_non_zero(x: Tensor, *, size: Dim, fill_value: int) -> Tensor:
    seen = flat(x).cast(DType.bool).cast(DType.i64).apply(p.Scan("add", 0))
    positions = bounds_passed(seen, size)
    return where(positions.reshape((size, 1)) < x.type.count, _coordinates(positions, x.shape), fill_value)


@aten_op("masked_select")
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    shape = broadcast_shapes(x.builder, [x.shape, mask.shape])
    return take(flat(x.broadcast_to(shape)), nonzero(flat(mask.broadcast_to(shape))), 0)


@aten_op("repeat_interleave.Tensor")
def repeated_positions(repeats: Tensor, *, output_size: Dim | None) -> Tensor:
    repeats = repeats.cast(DType.i64)
    require(repeats.reduce("min", [0]) >= 0, "repeats cannot be negative")
    total = repeats.reduce("add", [0])
    if output_size is None:
        output_size = bind_size(total)
    else:
        require((total <= output_size) & (total >= output_size), "the repeats must add up to output_size")
    return bounds_passed(repeats.apply(p.Scan("add", 0)), output_size)


def _distinct(x: Tensor, dim: int | None, sorts: bool, wanted: Sequence[bool]) -> list[Tensor]:
    """With each element's place among them, and their counts. No NaN equals another."""
    p.check(dim != -1, "PyTorch traces the wrong shape for dim=-1: count the axis from the start")
    source, axis = (flat(x), 0) if dim is None else (x, axis_of(dim, x))
    rows = source.move_axis(axis, 0)
    rows = rows.reshape((rows.shape[0], product(rows.shape[1:])))
    order = lexical_order(order_key(rows)) if sorts else x.builder.iota(rows.shape[0])
    starts, counts, numbers = runs_of(take(rows, order, 0))
    inverse = take(numbers, inverted(order), 0) if sorts else numbers
    values = take(source, take(order, starts, 0), axis)
    if dim is not None:
        return [values, inverse, counts]
    extras = zip((inverse.reshape(x.shape), counts), wanted, strict=False)
    return [values, *(extra if is_wanted else x.builder.iota(0) for extra, is_wanted in extras)]


@aten_op("_unique", "_unique2")
def unique(x: Tensor, sorted: bool, *wanted: bool) -> list[Tensor]:
    """Sorted whatever `sorted` says, as in eager mode."""
    return _distinct(x, None, True, wanted)


@aten_op("unique_consecutive")
def unique_consecutive(x: Tensor, with_inverse: bool, with_counts: bool, dim: int | None) -> list[Tensor]:
    return _distinct(x, dim, False, (with_inverse, with_counts))


aten_op("unique_dim")(lambda x, dim, *_: _distinct(x, dim, True, ()))
aten_op("unique_dim_consecutive")(lambda x, dim, *_: _distinct(x, dim, False, ()))
