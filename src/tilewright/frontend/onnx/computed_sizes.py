"""Turn the sizes that a node takes from computed data into symbols that are bound during the run."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import accumulate
from operator import add, floordiv, mul, sub

import numpy as np

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, at_most, estimate, variables
from tilewright.frontend.onnx.containers import Value
from tilewright.frontend.onnx.registry import Definition
from tilewright.frontend.onnx.standard import NodeProto
from tilewright.ir import primitives as p
from tilewright.ir.composites import clamp, where
from tilewright.ir.composites.axes import unstacked
from tilewright.ir.composites.places import flat
from tilewright.ir.control import bind_size
from tilewright.ir.folding import LITERAL_LIMIT
from tilewright.ir.primitives import compute
from tilewright.ir.tensor import Tensor, elementwise

SIGNED = ("Slice", "Pad")
"""The ops whose sizes may be negative."""
FARTHEST = 1 << 56
"""Signed sizes are clamped to this, which is past any tensor's end and leaves room for arithmetic."""

_Element = Dim | Tensor
_ARITHMETIC: dict[str, Callable[[Dim, Dim], Dim]] = {"add": add, "sub": sub, "mul": mul, "div": floordiv}


def with_bound_sizes(
    node: NodeProto, definition: Definition, inputs: Sequence[Value | None], sizing_inputs: set[int]
) -> list[Value | None]:
    """The model's inputs that such sizes come straight from are added to `sizing_inputs`."""
    bound = list(inputs)
    for position in definition.sizes:
        tensor = inputs[position] if position < len(inputs) else None
        if isinstance(tensor, Tensor) and tensor.rank == 1 and (length := _list_length(node, inputs)):
            tensor = bound[position] = (
                tensor.fitted((length,), "there must be a size for each axis")
                if variables(*tensor.shape)
                else tensor
            )
        if not isinstance(tensor, Tensor) or not tensor.dtype.is_integer or not _is_short(tensor):
            continue
        if tensor.known is None:
            sizing_inputs |= _settings(tensor)
            elements, data = _elements(tensor), inputs[0]
            if node.op_type in ("Reshape", "Resize"):
                elements = list(map(_rounded_down, elements))
            if node.op_type == "Reshape" and isinstance(data, Tensor):
                elements = _reshaped(
                    data, elements, any(a.name == "allowzero" and a.i for a in node.attribute)
                )
            elif node.op_type == "Expand" and isinstance(data, Tensor):
                elements = _expanded(data, elements)
            sizes = [_bound(element, node.op_type in SIGNED) for element in elements]
            bound[position] = tensor.builder.sizes(sizes).reshape(tensor.shape)
    return bound


def _list_length(node: NodeProto, inputs: Sequence[Value | None]) -> int | None:
    """Of an op's lists of sizes, for one that was cut from data and so has no static length."""
    data, *others = inputs
    if node.op_type == "Slice":
        lists = [each for each in others if isinstance(each, Tensor)]
        is_found = all(each.builder.is_late(each.type.count) for each in lists)
        return next((n for each in lists if isinstance(n := each.type.count, int)), 1 if is_found else None)
    if isinstance(data, Tensor) and not any(others[2:]):
        return {"Tile": data.rank, "Pad": 2 * data.rank, "Split": len(node.output)}.get(node.op_type)
    return None


def _is_short(tensor: Tensor) -> bool:
    return not variables(*tensor.shape) and at_most(tensor.type.count, LITERAL_LIMIT)


def _settings(tensor: Tensor) -> set[int]:
    """The short integer inputs of which it is only a rearrangement, perhaps with arithmetic."""
    builder, seen, pending, found = tensor.builder, {tensor}, [tensor], set[int]()
    while pending:
        each = pending.pop()
        is_input = each.value.owner is builder.entry and each.dtype.is_signed
        is_plain = is_input or (each.primitive and not isinstance(each.primitive, p.Reduce | p.Standalone))
        if not is_plain or not _is_short(each):
            return set()
        found.update([builder.entry.args.index(each.value)] if is_input else [])
        pending += (unseen := set(each.operands) - seen)
        seen |= unseen
    return found


def _elements(tensor: Tensor) -> list[_Element]:
    """Those that are known stay so, although they were joined with computed ones."""
    if (known := tensor.known) is not None:
        return list(known.reshape(-1).tolist())
    primitive, operands = tensor.primitive, tensor.operands
    is_widening = isinstance(primitive, p.Cast) and tensor.dtype is DType.i64 and operands[0].dtype.is_signed
    moves = isinstance(primitive, p.Reshape | p.Transpose | p.Slice | p.Concat | p.Broadcast)
    if primitive and (is_widening or moves) and all(map(_is_short, operands)):
        parts = list(map(_elements, operands))
        numbers = np.split(np.arange(sum(map(len, parts))), list(accumulate(map(len, parts[:-1]))))
        shaped = [each.reshape(p.static(x.shape)) for each, x in zip(numbers, operands, strict=True)]
        if not (isinstance(primitive, p.Slice) and variables(*primitive.starts, *primitive.steps)):
            joined = [element for part in parts for element in part]
            return [joined[number] for number in compute(primitive, shaped, {}).flat]
    return [each.cast(DType.i64) for each in unstacked(flat(tensor), 0)]


def _rounded_down(element: _Element) -> _Element:
    """PyTorch writes `(size - 1) // 4` as a `Div`, which rounds toward zero and so does not fold.

    It means sizes at which the two agree, so that becomes a requirement.
    """
    dividends: list[Dim] = []

    def size(x: _Element, depth: int) -> Dim | None:
        if not isinstance(x, Tensor):
            return x
        if (known := x.known) is not None:
            return known.item() if known.size == 1 and x.dtype is DType.i64 else None
        if not depth or x.type.count != 1 or x.dtype is not DType.i64:
            return None
        if isinstance(x.primitive, p.Reshape | p.Slice):
            return size(x.operands[0], depth - 1)
        kind = x.primitive.kind if isinstance(x.primitive, p.Elementwise) else ""
        left, right = (size(each, depth - 1) for each in x.operands) if kind in _ARITHMETIC else (None, None)
        if left is None or right is None or (kind == "div" and not at_most(1, right)):
            return None
        dividends.extend([left] * (kind == "div"))
        return _ARITHMETIC[kind](left, right)

    folded = size(element, 12)
    if not isinstance(element, Tensor) or folded is None or element.builder.is_late(folded):
        return element
    if min(map(estimate, [folded, *dividends])) < 0:
        return element
    for dividend in dividends:
        element.builder.require_at_most(0, dividend, "a size that is divided must not be negative")
    return folded


def _bound(element: _Element, signed: bool) -> Dim:
    if not isinstance(element, Tensor):
        return element
    return (
        bind_size(clamp(element, -FARTHEST, FARTHEST), FARTHEST, -FARTHEST) if signed else bind_size(element)
    )


def _reshaped(x: Tensor, shape: Sequence[_Element], allow_zero: bool) -> list[_Element]:
    """A computed 0 or -1 gets its meaning before it is bound."""
    copied = [size if isinstance(size, Tensor) else x.builder.scalar(size, DType.i64) for size in shape]
    for axis, size in enumerate(copied[: 0 if allow_zero else x.rank]):
        copied[axis] = where(elementwise("equal", size, 0), x.shape[axis], size)
    rest = elementwise("div", x.type.count, elementwise("max", elementwise("abs", reduce(mul, copied)), 1))
    return [
        where(elementwise("equal", size, -1), rest, size) if isinstance(given, Tensor) else given
        for given, size in zip(shape, copied, strict=True)
    ]


def _expanded(x: Tensor, shape: Sequence[_Element]) -> list[_Element]:
    """A computed 1 leaves the axis as it is."""
    own = [*[1] * len(shape), *x.shape][-len(shape) :]
    return [
        where(elementwise("equal", size, 1), kept, size) if isinstance(size, Tensor) and kept != 1 else size
        for size, kept in zip(shape, own, strict=True)
    ]
