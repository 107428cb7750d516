"""Turn the sizes that a node takes from computed data into symbols that are bound during the run."""

from collections.abc import Sequence
from functools import reduce
from operator import mul

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, at_most, maximum, variables
from tilewright.frontend.onnx.containers import Value
from tilewright.frontend.onnx.registry import Definition
from tilewright.frontend.onnx.standard import NodeProto
from tilewright.ir import primitives as p
from tilewright.ir.composites import clamp, where
from tilewright.ir.control import bind_size
from tilewright.ir.folding import LITERAL_LIMIT
from tilewright.ir.tensor import Tensor, elementwise

SIGNED = ("Slice", "Pad")
"""The ops whose sizes may be negative."""
FARTHEST = 1 << 56
"""Signed sizes are clamped to this, which is past any tensor's end and leaves room for arithmetic."""

_Element = Dim | Tensor


def with_bound_sizes(
    node: NodeProto, definition: Definition, inputs: Sequence[Value | None]
) -> list[Value | None]:
    """What comes straight from the model's inputs is left alone: the model specialises on it."""
    bound = list(inputs)
    for position in definition.readers:
        tensor = inputs[position] if position < len(inputs) else None
        if not isinstance(tensor, Tensor) or not tensor.dtype.is_integer or not _is_short(tensor):
            continue
        if tensor.known is None and not _is_setting(tensor):
            elements, data = _elements(tensor), inputs[0]
            if node.op_type == "Reshape" and isinstance(data, Tensor):
                elements = _reshaped(
                    data, elements, any(a.name == "allowzero" and a.i for a in node.attribute)
                )
            elif node.op_type == "Expand" and isinstance(data, Tensor):
                elements = _expanded(data, elements)
            sizes = [_bound(element, node.op_type in SIGNED) for element in elements]
            bound[position] = tensor.builder.sizes(sizes).reshape(tensor.shape)
    return bound


def _is_short(tensor: Tensor) -> bool:
    return not variables(*tensor.shape) and at_most(tensor.type.count, LITERAL_LIMIT)


def _is_setting(tensor: Tensor) -> bool:
    """Whether it is only a rearrangement of short integer inputs, perhaps with arithmetic."""
    builder, seen, pending, from_input = tensor.builder, {tensor}, [tensor], False
    while pending:
        each = pending.pop()
        is_input = each.value.owner is builder.entry and each.dtype.is_signed
        is_plain = is_input or (each.primitive and not isinstance(each.primitive, p.Reduce | p.Standalone))
        is_late = isinstance(each.primitive, p.Sizes) and any(
            variable.name in builder.late_names for variable in variables(*each.primitive.values)
        )
        if not is_plain or is_late or not _is_short(each):
            return False
        from_input |= is_input
        pending += (unseen := set(each.operands) - seen)
        seen |= unseen
    return from_input


def _elements(tensor: Tensor) -> list[_Element]:
    """Those that are known stay so, although they were joined with computed ones."""
    if (known := tensor.known) is not None:
        return list(known.reshape(-1).tolist())
    is_widening = isinstance(tensor.primitive, p.Cast) and tensor.dtype is DType.i64
    if (is_widening and tensor.operands[0].dtype.is_signed) or isinstance(tensor.primitive, p.Reshape):
        if _is_short(tensor.operands[0]):
            return _elements(tensor.operands[0])
    elif tensor.primitive == p.Concat(0):
        return [element for part in tensor.operands for element in _elements(part)]
    (count,) = p.static([tensor.type.count])
    return [tensor.reshape((count,)).slice(0, n, 1).reshape(()).cast(DType.i64) for n in range(count)]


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


def computed_range(start: Tensor, limit: Tensor, delta: Tensor, wide: DType) -> Tensor:
    """A `delta` of 0 fails the run."""
    builder, dtype = start.builder, start.dtype
    start, limit, delta = (x.reshape(()) for x in (start, limit, delta))
    source = limit.operands[0] if isinstance(limit.primitive, p.Cast) else limit
    if start.known == 0 and delta.known == 1 and isinstance(source.primitive, p.Sizes):
        return builder.iota(maximum(source.primitive.values[0], 0)).cast(dtype)
    exact = DType.f64 if dtype.is_float else DType.i64
    distance, step = limit.cast(exact) - start.cast(exact), delta.cast(exact)
    if dtype.is_float:
        count = elementwise("ceil", distance / step).cast(DType.i64)
    else:
        count = (distance + step - where(step < 0, -1, builder.scalar(1, exact))) / step
    steps = builder.iota(bind_size(where(elementwise("equal", step, 0), -1, elementwise("max", count, 0))))
    return (steps.cast(wide) * delta.cast(wide) + start.cast(wide)).cast(dtype)
