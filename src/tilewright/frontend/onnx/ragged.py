"""Sequences whose lengths or positions are found during the run. Their items have one rank."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, product
from tilewright.ir import primitives as p
from tilewright.ir.composites import anywhere, concat, take, where
from tilewright.ir.composites.axes import picked
from tilewright.ir.control import bind_size, require
from tilewright.ir.tensor import GraphBuilder, Tensor, elementwise

ItemSizes = tuple[Dim | None, ...]
"""For each axis, the size that all items have, or None."""


def shared_sizes(shapes: Sequence[ItemSizes]) -> ItemSizes:
    p.check(len(set(map(len, shapes))) == 1, "a sequence that changes during the run needs items of one rank")
    return tuple(column[0] if len(set(column)) == 1 else None for column in zip(*shapes, strict=True))


@dataclass(frozen=True)
class RaggedList:
    sizes: ItemSizes
    data: Tensor
    """The elements of each item in turn. A change copies them all."""
    table: Tensor
    """For each item, its number of elements and then its shape."""

    @classmethod
    def of(cls, builder: GraphBuilder, dtype: DType, items: Sequence[Tensor], sizes: ItemSizes) -> Self:
        data = [builder.scalar(0, dtype).broadcast_to((0,)), *(x.reshape((x.type.count,)) for x in items)]
        table = [builder.scalar(0, DType.i64).broadcast_to((0, 1 + len(sizes)))]
        table += [builder.sizes([x.type.count, *x.shape]).with_rank(2) for x in items]
        return cls(sizes, concat(data, 0), concat(table, 0))

    @classmethod
    def split(cls, x: Tensor, axis: int, lengths: Tensor, length: Dim | None) -> Self:
        """`length` is that of every part, if it is known."""
        builder, before, after = x.builder, x.shape[:axis], x.shape[axis + 1 :]
        (count,), outer, inner = lengths.shape, product(before), product(after)
        if length is None:
            whole = elementwise("equal", lengths.reduce("add", [0]), x.shape[axis]) & ~anywhere(lengths < 0)
            require(whole, "the parts together must be as long as the axis")
            blank = builder.scalar(0, x.dtype).broadcast_to((x.type.count,))
            places = _places(outer, lengths, x.shape[axis], inner)
            data = blank.apply(p.Scatter("replace", (-1,), unique=True), x.reshape(places.shape), places)
        else:
            data = x.reshape((outer, count, length * inner)).move_axis(1, 0).reshape((x.type.count,))
        column = lengths.reshape((count, 1))
        fixed = [
            builder.sizes(part).with_rank(2).broadcast_to((count, len(part))) for part in (before, after)
        ]
        table = concat([column * (outer * inner), fixed[0], column, fixed[1]], 1)
        return cls((*before, length, *after), data, table)

    @property
    def dtype(self) -> DType:
        return self.data.dtype

    @property
    def length(self) -> Dim:
        return self.table.shape[0]

    def without_axis(self, axis: int) -> "RaggedList":
        """For one whose size is 1."""
        columns = self.table.slice(1, 0, axis + 1), self.table.slice(1, axis + 2, len(self.sizes) - axis - 1)
        return RaggedList(self.sizes[:axis] + self.sizes[axis + 1 :], self.data, concat(columns, 1))

    def at(self, position: Tensor) -> Tensor:
        index = position.reshape(()).apply(p.CheckIndex(self.length))
        row = take(self.table, index, 0)
        shape = [bind_size(row.slice(0, a, 1)) if n is None else n for a, n in enumerate(self.sizes, 1)]
        start = self._start(index) if None in self.sizes else index * product(shape)
        return take(self.data, start + index.builder.iota(product(shape)), 0).reshape(shape)

    def inserted(self, item: Tensor, position: Tensor | None) -> "RaggedList":
        new = RaggedList.of(item.builder, item.dtype, [item], item.shape)
        if position is None:
            return _chained([self, new])
        index = position.reshape(()).cast(DType.i64)
        before, after = self._cut(where(index < 0, index + self.length, index))
        return _chained([before, new, after])

    def erased(self, position: Tensor) -> "RaggedList":
        index = position.reshape(()).apply(p.CheckIndex(self.length))
        return _chained([self._cut(index)[0], self._cut(index + 1)[1]])

    def joined(self, axis: int, new_axis: bool) -> Tensor:
        self.data.builder.require_at_most(1, self.length, "the sequence must not be empty")
        shape = [self._size(a) if new_axis or a != axis else n or 0 for a, n in enumerate(self.sizes)]
        if new_axis or self.sizes[axis] is not None:
            stacked = self.data.reshape((self.length, *shape)).move_axis(0, axis)
            merged = (*shape[:axis], self.length * product(shape[axis : axis + 1]), *shape[axis + 1 :])
            return stacked if new_axis else stacked.reshape(merged)
        lengths = self._column(1 + axis)
        shape[axis] = bind_size(lengths.reduce("add", [0]))
        if (outer := product(shape[:axis])) == 1:
            return self.data.reshape(shape)
        return take(self.data, _places(outer, lengths, shape[axis], product(shape[axis + 1 :])), 0).reshape(
            shape
        )

    def _column(self, number: int) -> Tensor:
        return picked(self.table, 1, number)

    def _size(self, axis: int) -> Dim:
        if (size := self.sizes[axis]) is not None:
            return size
        most, least = (self._column(1 + axis).reduce(kind, [0]) for kind in ("max", "min"))
        require(most <= least, "joined tensors must have equal sizes")
        return bind_size(most)

    def _start(self, index: Tensor) -> Tensor:
        return where(index.builder.iota(self.length) < index, self._column(0), 0).reduce("add", [0])

    def _cut(self, index: Tensor) -> tuple["RaggedList", "RaggedList"]:
        (total,) = self.data.shape
        row, start = bind_size(index, self.length), bind_size(self._start(index), total)
        return (
            RaggedList(self.sizes, self.data.slice(0, 0, start), self.table.slice(0, 0, row)),
            RaggedList(
                self.sizes,
                self.data.slice(0, start, total - start),
                self.table.slice(0, row, self.length - row),
            ),
        )


def _chained(parts: Sequence[RaggedList]) -> RaggedList:
    sizes = shared_sizes([part.sizes for part in parts])
    return RaggedList(
        sizes, concat([part.data for part in parts], 0), concat([part.table for part in parts], 0)
    )


def _places(outer: Dim, lengths: Tensor, total: Dim, inner: Dim) -> Tensor:
    """Where each element of `[outer, total, inner]` lies, once its middle axis is cut into items."""
    builder, ends = lengths.builder, lengths.apply(p.Scan("add", 0))
    zeros, ones = (
        builder.scalar(n, DType.i64).broadcast_to(shape) for n, shape in enumerate([(total,), ends.shape])
    )
    item = zeros.apply(p.Scatter("add", (-1,)), ones, ends).apply(p.Scan("add", 0))
    start, length = take(ends - lengths, item, 0), take(lengths, item, 0)
    rows = start * outer + builder.iota(outer).reshape((outer, 1)) * length + builder.iota(total) - start
    return rows.reshape((outer, total, 1)) * inner + builder.iota(inner)
