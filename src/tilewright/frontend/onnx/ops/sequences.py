"""Sequences and optionals. Where lengths and positions are known when compiling, they cost nothing."""

from collections.abc import Sequence
from itertools import accumulate

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, ceil_div, minimum
from tilewright.frontend.onnx.branching import carrying_loop
from tilewright.frontend.onnx.checks import checked_axis
from tilewright.frontend.onnx.containers import AnyList, Nothing, TensorList, Value
from tilewright.frontend.onnx.ops.shaping import unsqueeze
from tilewright.frontend.onnx.ops.slicing import concat
from tilewright.frontend.onnx.ragged import RaggedList
from tilewright.frontend.onnx.registry import Dims, Node, onnx_op
from tilewright.frontend.onnx.standard import GraphProto, TensorProto, TypeProto
from tilewright.frontend.onnx.tensors import dtype_of
from tilewright.ir.composites.axes import squeezed
from tilewright.ir.primitives import Broadcast, Cast, check
from tilewright.ir.tensor import GraphBuilder, Tensor, elementwise

MAX_PARTS = 1 << 16
"""Each part of a split is an op of its own."""


@onnx_op("SequenceEmpty", since=11)
def empty(*, dtype: int = TensorProto.FLOAT) -> TensorList:
    return TensorList(dtype_of(dtype), ())


@onnx_op("SequenceConstruct", since=11)
def construct(*items: Tensor) -> TensorList:
    return TensorList(items[0].dtype, items)


@onnx_op("SequenceLength", since=11)
def length(sequence: AnyList, *, node: Node) -> Tensor:
    return node.builder.scalar(_length(sequence), DType.i64)


@onnx_op("SequenceAt", since=11)
def item_at(sequence: AnyList, position: Tensor) -> Tensor:
    if isinstance(sequence, TensorList) and (index := _known(position)) is not None:
        return sequence.items[_index(index, sequence)]
    return _ragged(sequence, position.builder).at(position)


@onnx_op("SequenceInsert", since=11)
def insert(sequence: AnyList, item: Tensor, position: Tensor | None = None) -> AnyList:
    check(item.dtype is sequence.dtype, f"a sequence of {sequence.dtype} cannot hold {item.dtype}")
    if isinstance(sequence, TensorList):
        items = sequence.items
        index = len(items) if position is None or not items else _known(position)
        if index is not None:
            index = index if index == len(items) else _index(index, sequence)
            return TensorList(item.dtype, (*items[:index], item, *items[index:]))
    return _ragged(sequence, item.builder).inserted(item, position)


@onnx_op("SequenceErase", since=11)
def erase(sequence: AnyList, position: Tensor | None = None, *, node: Node) -> AnyList:
    position = position or node.builder.scalar(-1, DType.i64)
    if isinstance(sequence, TensorList) and (index := _known(position)) is not None:
        index = _index(index, sequence)
        return TensorList(sequence.dtype, sequence.items[:index] + sequence.items[index + 1 :])
    return _ragged(sequence, node.builder).erased(position)


@onnx_op("SequenceMap", since=17)
def map_items(first: AnyList, *others: Tensor | AnyList, node: Node, body: GraphProto) -> Sequence[AnyList]:
    inputs, count = (first, *others), _length(first)
    for other in (each for each in others if not isinstance(each, Tensor)):
        count = node.builder.unify(count, _length(other), "the sequences must have one length")
    results: list[AnyList] = [
        empty(dtype=each.type.tensor_type.elem_type or TensorProto.FLOAT) for each in body.output
    ]

    def step(number: Tensor, *lists: AnyList) -> tuple[list[AnyList], list[Tensor]]:
        items = node.subgraph(body, [x if isinstance(x, Tensor) else item_at(x, number) for x in inputs])
        check(all(isinstance(item, Tensor) for item in items), "its body must give tensors")
        return [
            insert(old, new) if _length(old) else construct(new)
            for old, new in zip(lists, items, strict=True)
        ], []

    if not isinstance(count, int) or any(isinstance(each, RaggedList) for each in inputs):
        return carrying_loop(node.builder, count, step, results)
    for number in range(count):
        results, _ = step(node.builder.scalar(number, DType.i64), *results)
    return results


@onnx_op("SplitToSequence", since=11)
def split(x: Tensor, split: Dims | Tensor = (1,), *, node: Node, axis: int = 0, keepdims: int = 1) -> AnyList:
    axis, builder = checked_axis(axis, x.rank), x.builder
    size, given = x.shape[axis], node.inputs[1] if len(node.inputs) > 1 else None
    drops = given is None and not keepdims
    if isinstance(split, Tensor):
        check(split.rank == 1, f"expected a list of sizes, not a tensor of shape {split.shape}")
        same = split
        while isinstance(same.primitive, Broadcast | Cast):
            (same,) = same.operands
        if (chunk := _known(same) if same.type.count == 1 else None) is not None:
            builder.unify(split.shape[0] * chunk, size, "the parts together must be as long as the axis")
            x = x.with_sizes((*x.shape[:axis], split.shape[0] * chunk, *x.shape[axis + 1 :]))
        return RaggedList.split(x, axis, split.cast(DType.i64), chunk)
    if given is None or not given.rank:
        (most,) = split
        builder.require_at_most(1, most, "the size of a part must reach one")
        if not isinstance(count := ceil_div(size, most), int):
            lengths = elementwise("min", size - builder.iota(count) * most, most)
            ragged = RaggedList.split(x, axis, lengths, most if size % most == 0 else None)
            return ragged.without_axis(axis) if drops else ragged
        check(count <= MAX_PARTS, f"a split into {count:,} parts is over the limit of {MAX_PARTS:,}")
        split = tuple(minimum(most, size - part * most) for part in range(count))
    builder.require_sizes(split)
    builder.unify(sum(split), size, "the parts together must be as long as the axis")
    parts = [x.slice(axis, start, n) for start, n in zip(accumulate(split, initial=0), split, strict=False)]
    return TensorList(x.dtype, tuple(squeezed(part, [axis]) if drops else part for part in parts))


@onnx_op("ConcatFromSequence", since=11)
def join(sequence: AnyList, *, axis: int, new_axis: int = 0) -> Tensor:
    if isinstance(sequence, RaggedList):
        return sequence.joined(checked_axis(axis, len(sequence.sizes) + bool(new_axis)), bool(new_axis))
    check(sequence.items, "the sequence is empty")
    return concat(*(unsqueeze(item, (axis,)) if new_axis else item for item in sequence.items), axis=axis)


@onnx_op("Optional", since=15)
def optional(content: Tensor | AnyList | None = None, *, type: TypeProto | None = None) -> Value:
    return Nothing() if content is None else content


@onnx_op("OptionalHasElement", since=15)
def has_element(content: Value | None = None, *, node: Node) -> Tensor:
    return node.builder.scalar(isinstance(content, Tensor | AnyList), DType.bool)


@onnx_op("OptionalGetElement", since=15)
def get_element(content: Value) -> Value:
    check(not isinstance(content, Nothing), "the optional is empty")
    return content


def _length(sequence: AnyList) -> Dim:
    return len(sequence.items) if isinstance(sequence, TensorList) else sequence.length


def _ragged(sequence: AnyList, builder: GraphBuilder) -> RaggedList:
    if isinstance(sequence, RaggedList):
        return sequence
    check(sequence.items, "the sequence is empty")
    return sequence.ragged(builder)


def _known(position: Tensor) -> int | None:
    known = position.reshape(()).known
    return None if known is None or known.dtype == object else int(known)


def _index(position: int, sequence: TensorList) -> int:
    count = len(sequence.items)
    check(-count <= position < count, f"there is no position {position} in a sequence of {count}")
    return position % count
