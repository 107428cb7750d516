"""Sequences and optionals, whose lengths and positions are known when compiling."""

from collections.abc import Sequence
from itertools import accumulate

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, ceil_div, minimum
from tilewright.frontend.onnx.axes import checked_axis
from tilewright.frontend.onnx.containers import Nothing, TensorList, Value
from tilewright.frontend.onnx.ops.shaping import unsqueeze
from tilewright.frontend.onnx.ops.slicing import concat
from tilewright.frontend.onnx.registry import Dims, Ints, Node, onnx_op
from tilewright.frontend.onnx.standard import GraphProto, TensorProto, TypeProto
from tilewright.frontend.onnx.tensors import dtype_of
from tilewright.ir.primitives import check, static
from tilewright.ir.tensor import Tensor

MAX_PARTS = 1 << 16
"""Each part of a split is an op of its own."""


@onnx_op("SequenceEmpty", since=11)
def empty(*, dtype: int = TensorProto.FLOAT) -> TensorList:
    return TensorList(dtype_of(dtype), ())


@onnx_op("SequenceConstruct", since=11)
def construct(*items: Tensor) -> TensorList:
    return TensorList(items[0].dtype, items)


@onnx_op("SequenceLength", since=11)
def length(sequence: TensorList, *, node: Node) -> Tensor:
    return node.builder.scalar(len(sequence.items), DType.i64)


@onnx_op("SequenceAt", since=11)
def item_at(sequence: TensorList, position: Ints) -> Tensor:
    return sequence.items[_index(position, sequence)]


@onnx_op("SequenceInsert", since=11)
def insert(sequence: TensorList, item: Tensor, position: Ints | None = None) -> TensorList:
    check(item.dtype is sequence.dtype, f"a sequence of {sequence.dtype} cannot hold {item.dtype}")
    items = sequence.items
    index = len(items) if position is None or position == (len(items),) else _index(position, sequence)
    return TensorList(item.dtype, (*items[:index], item, *items[index:]))


@onnx_op("SequenceErase", since=11)
def erase(sequence: TensorList, position: Ints = (-1,)) -> TensorList:
    index = _index(position, sequence)
    return TensorList(sequence.dtype, sequence.items[:index] + sequence.items[index + 1 :])


@onnx_op("SequenceMap", since=17)
def map_items(
    first: TensorList, *others: Tensor | TensorList, node: Node, body: GraphProto
) -> Sequence[TensorList]:
    count = len(first.items)
    columns = [each.items if isinstance(each, TensorList) else (each,) * count for each in (first, *others)]
    check(all(len(column) == count for column in columns), "the sequences differ in length")
    if not count:
        return [empty(dtype=output.type.tensor_type.elem_type) for output in body.output]
    rows = [node.subgraph(body, arguments) for arguments in zip(*columns, strict=True)]
    return [construct(*column) for column in zip(*rows, strict=True)]


@onnx_op("SplitToSequence", since=11)
def split(x: Tensor, split: Dims = (1,), *, node: Node, axis: int = 0, keepdims: int = 1) -> TensorList:
    axis = checked_axis(axis, x.rank)
    size, given = x.shape[axis], node.inputs[1] if len(node.inputs) > 1 else None
    sizes = split if given is not None and given.rank else _chunks(x, size, split[0])
    x.builder.require_sizes(sizes)
    x.builder.unify(sum(sizes), size, "the parts together must be as long as the axis")
    parts = [x.slice(axis, start, n) for start, n in zip(accumulate(sizes, initial=0), sizes, strict=False)]
    if given is None and not keepdims:
        parts = [part.reshape(x.shape[:axis] + x.shape[axis + 1 :]) for part in parts]
    return TensorList(x.dtype, tuple(parts))


@onnx_op("ConcatFromSequence", since=11)
def join(sequence: TensorList, *, axis: int, new_axis: int = 0) -> Tensor:
    check(sequence.items, "the sequence is empty")
    return concat(*(unsqueeze(item, (axis,)) if new_axis else item for item in sequence.items), axis=axis)


@onnx_op("Optional", since=15)
def optional(content: Tensor | TensorList | None = None, *, type: TypeProto | None = None) -> Value:
    return Nothing() if content is None else content


@onnx_op("OptionalHasElement", since=15)
def has_element(content: Value | None = None, *, node: Node) -> Tensor:
    return node.builder.scalar(isinstance(content, Tensor | TensorList), DType.bool)


@onnx_op("OptionalGetElement", since=15)
def get_element(content: Value) -> Value:
    check(not isinstance(content, Nothing), "the optional is empty")
    return content


def _index(position: Ints, sequence: TensorList) -> int:
    count = len(sequence.items)
    valid = len(position) == 1 and -count <= position[0] < count
    check(valid, f"there is no position {list(position)} in a sequence of {count}")
    return position[0] % count


def _chunks(x: Tensor, size: Dim, chunk: Dim) -> Dims:
    x.builder.require_at_most(1, chunk, "the size of a part must reach one")
    (count,) = static([ceil_div(size, chunk)])
    check(count <= MAX_PARTS, f"a split into {count:,} parts is over the limit of {MAX_PARTS:,}")
    return tuple(minimum(chunk, size - part * chunk) for part in range(count))
