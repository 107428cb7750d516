"""Ops that read a tensor's storage, which follows from the strides that PyTorch traced."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from tilewright.base.dtypes import DType
from tilewright.base.errors import Error
from tilewright.base.symbolic import Dim, Shape, at_most, maximum, minimum, product
from tilewright.frontend.torch.registry import Node, aten_op
from tilewright.frontend.torch.views import is_view
from tilewright.ir.composites import take
from tilewright.ir.composites.places import flat, slices_at
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor


class Layout(NamedTuple):
    shape: Shape
    strides: Shape
    offset: Dim

    @staticmethod
    def of(example: Any, node: Node) -> "Layout":
        strides = tuple(map(node.sizes.size, example.stride()))
        return Layout(node.sizes.shape(example), strides, node.sizes.size(example.storage_offset()))

    def dense_order(self) -> list[int] | None:
        """The axes, outermost first, if the elements lie one after another."""
        order = [axis for axis, size in enumerate(self.shape) if size == 1]
        while len(order) < len(self.shape):
            steps = [product(self.shape[a] for a in order), product(maximum(self.shape[a], 1) for a in order)]
            found = [
                axis for axis, stride in enumerate(self.strides) if axis not in order and stride in steps
            ]
            if not found:
                return None
            order.insert(0, found[-1])
        return order


class Storage:
    """The elements of the tensor that the first argument is a view of, in the order of memory."""

    def __init__(self, node: Node) -> None:
        base, self.node = node.fx.args[0], node
        while is_view(base):
            base = base.args[0]
        example, view = base.meta["val"], node.example(0)
        check(isinstance(example, torch.Tensor), "the storage is not that of one tensor")
        is_plain = example.dtype == view.dtype and not (view.is_neg() or example.is_neg())
        check(is_plain, "the storage is read as another type")
        layout = Layout.of(example, node)
        if (order := layout.dense_order()) is None:
            raise Error("the tensor has gaps or overlaps in memory")
        self.start, self.elements = layout.offset, flat(node.value(base).transpose(order))
        stored, needed = example.untyped_storage().nbytes(), product(layout.shape) * example.element_size()
        self.is_whole = (
            self.start == 0 and not node.sizes.is_new(stored) and node.sizes.size(stored) == needed
        )
        self.is_input = base.op == "placeholder"

    def asked(self, shape: Sequence[Dim], strides: Sequence[Dim], offset: Dim | None) -> Layout:
        is_known = offset is None or not self.is_input or self.node.sizes.inputs_lie_as_traced
        check(is_known, "where an input starts in its storage may differ at each call")
        own = self.node.sizes.size(self.node.example(0).storage_offset())
        return Layout(tuple(shape), tuple(strides), own if offset is None else offset)

    def first(self, layout: Layout) -> Dim:
        """Among the elements, which must hold all that the layout reaches."""
        first, count = layout.offset - self.start, self.elements.shape[0]
        span = 1 + sum((size - 1) * stride for size, stride in zip(layout.shape, layout.strides, strict=True))
        end = (first + span) * minimum(product(layout.shape), 1)
        reason = "it must stay within the tensor whose storage it reads"
        check(self.is_whole or (at_most(0, first) and at_most(end, count)), reason)
        self.node.builder.require_sizes([first, *layout.strides])
        self.node.builder.require_at_most(end, count, reason)
        return first

    def positions(self, layout: Layout) -> Tensor:
        builder = self.node.builder
        positions = builder.scalar(self.first(layout), DType.i64)
        for size, stride in zip(layout.shape, layout.strides, strict=True):
            positions = positions.reshape((*positions.shape, 1)) + builder.iota(size) * stride
        return positions

    def read(self, layout: Layout) -> Tensor:
        if (order := layout.dense_order()) is None:
            return take(self.elements, self.positions(layout), 0)
        run = self.elements.slice(0, self.first(layout), product(layout.shape))
        return _arranged(run, layout.shape, order)


@aten_op("as_strided", "as_strided_copy")
def as_strided(
    x: Tensor, shape: Sequence[Dim], strides: Sequence[Dim], offset: Dim | None, *, node: Node
) -> Tensor:
    if 0 in shape:
        return node.filled(0)
    storage = Storage(node)
    return storage.read(storage.asked(shape, strides, offset))


@aten_op("as_strided_scatter")
def as_strided_scatter(
    x: Tensor, source: Tensor, shape: Sequence[Dim], strides: Sequence[Dim], offset: Dim | None, *, node: Node
) -> Tensor:
    if 0 in shape:
        return x
    storage, own = Storage(node), Layout.of(node.example(0), node)
    repeats = any(stride == 0 and size != 1 for size, stride in zip(own.shape, own.strides, strict=True))
    check(not repeats, "the tensor has overlaps in memory")
    places = slices_at(storage.elements, storage.positions(storage.asked(shape, strides, offset)), 0)
    storage.elements = places.write("replace", storage.elements, source.cast(x.dtype))
    return storage.read(own)


@aten_op("resize", linear=[0])
def resize(x: Tensor, shape: Sequence[Dim], *, node: Node) -> Tensor:
    """New elements, which eager mode leaves as they were in memory, are zeros."""
    if x.shape == node.shape:
        return x
    old, new = (Layout.of(example, node).dense_order() for example in (node.example(0), node.result))
    if old is None or new is None:
        raise Error("the tensor has gaps or overlaps in memory")
    run = flat(x.transpose(old)).pad([0], [product(node.shape) - x.type.count])
    return _arranged(run, node.shape, new)


def _arranged(run: Tensor, shape: Shape, order: Sequence[int]) -> Tensor:
    return run.reshape([shape[axis] for axis in order]).transpose([order.index(a) for a in sorted(order)])
