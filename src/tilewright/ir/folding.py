"""Evaluate a primitive while compiling, when its operands are constants or symbolic sizes."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from tilewright.base.dtypes import Array, DType
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import Dim, Expr, at_most, bounds, maximum, minimum
from tilewright.ir import primitives as p
from tilewright.ir.limits import is_manageable
from tilewright.ir.primitives import compute
from tilewright.ir.weights import Weight

LITERAL_LIMIT = 64
"""Constants of up to this many elements are written in the IR."""

GROWTH_LIMIT = 1 << 16
"""A folded constant may have this many elements more than the stored ones that it is made of.

Beyond that, kernels compute it.
"""


def constant(array: Array, name: str = "constant") -> p.Literal | p.Constant:
    type = TensorType(DType.of(array.dtype), array.shape)
    if array.size <= LITERAL_LIMIT:
        return p.Literal(type, array.tobytes())
    return p.Constant(type, Weight(name, lambda: array))


def sizes(values: Array, dtype: DType) -> p.Primitive:
    """An array of integers, some of which may be symbolic, as a primitive."""
    flat = tuple(value if isinstance(value, Expr) else int(value) for value in values.flat)
    if any(isinstance(value, Expr) for value in flat):
        return p.Sizes(TensorType(dtype, values.shape), flat)
    return constant(
        np.array([value % 2**64 for value in flat], np.uint64).astype(dtype.numpy).reshape(values.shape)
    )


def known_value(primitive: p.Primitive | None) -> Array | None:
    """The elements of a constant, or of symbolic sizes as an array of objects."""
    if isinstance(primitive, p.Sizes):
        return np.array(primitive.values, object).reshape(p.static(primitive.type.shape))
    return compute(primitive, (), {}) if isinstance(primitive, p.Literal | p.Constant) else None


def fold(
    primitive: p.Primitive, operands: Sequence[p.Primitive | None], type: TensorType
) -> p.Primitive | None:
    known = [operand for operand in operands if isinstance(operand, p.Literal | p.Constant | p.Sizes)]
    if len(known) < len(operands) or not (operands or isinstance(primitive, p.Iota)):
        return None
    count = type.count
    if not all(isinstance(size, int) for size in type.shape) or _has_symbols(primitive):
        return None
    if isinstance(primitive, p.Unpack | p.Dequantize | p.Decode) and len(type.shape) > 1:
        return None  # It would undo an encoding.
    assert isinstance(count, int)
    if not count:
        return p.Literal(type, b"")
    if isinstance(primitive, p.Pad) and _pads_far_and_crops(primitive):
        return None
    if count <= LITERAL_LIMIT:
        values = [value for operand in known if (value := known_value(operand)) is not None]
        if any(isinstance(operand, p.Sizes) for operand in known):
            folded_sizes = _fold_sizes(primitive, values, type.dtype)
            unwieldy = isinstance(folded_sizes, p.Sizes) and not all(map(is_manageable, folded_sizes.values))
            return None if unwieldy else folded_sizes
        return constant(compute(primitive, values, {}))
    if isinstance(primitive, p.Broadcast | p.Iota) or any(isinstance(o, p.Sizes) for o in known):
        return None
    folded = folded_weight(primitive, known, type)
    grows = count > max(folded.weight.source_counts)
    return None if grows and not folded.weight.is_made_of(count - GROWTH_LIMIT) else folded


def folded_weight(primitive: p.Primitive, operands: Sequence[p.Primitive], type: TensorType) -> p.Constant:
    """A constant that applies the primitive to other constants when it is read."""
    sources = [
        o.weight if isinstance(o, p.Constant) else Weight("", lambda o=o: compute(o, (), {}))
        for o in operands
    ]
    name = next((source.name for source in sources if source.name), "constant")
    counts = p.static([operand.infer([]).count for operand in operands])
    return p.Constant(type, Weight(name, lambda *values: compute(primitive, values, {}), sources, counts))


def as_weight(constant: p.Literal | p.Constant) -> p.Constant:
    if isinstance(constant, p.Constant):
        return constant
    return p.Constant(constant.type, Weight("constant", lambda: constant.array))


def _pads_far_and_crops(pad: p.Pad) -> bool:
    """The interpreter pads first, so it would hold much more than the result."""
    ends = [p.static(pair) for pair in zip(pad.before, pad.after, strict=True)]
    crops = any(min(pair) < 0 for pair in ends)
    return crops and prod(1 + max(low, 0) + max(high, 0) for low, high in ends) > GROWTH_LIMIT


def _has_symbols(primitive: p.Primitive) -> bool:
    fields = [field if isinstance(field, tuple) else (field,) for field in vars(primitive).values()]
    return any(isinstance(value, Expr) for field in fields for value in field)


def _fold_sizes(primitive: p.Primitive, values: list[Array], dtype: DType) -> p.Primitive | None:
    if dtype.is_float:
        return None
    match primitive:
        case p.Cast():
            return sizes(values[0], dtype) if dtype in (DType.i32, DType.i64) else None
        case p.Elementwise(kind) if kind in _SYMBOLIC and dtype in (DType.i32, DType.i64, DType.bool):
            rule = np.frompyfunc(_SYMBOLIC[kind], len(values), 1)
            result = np.asarray(rule(*(value.astype(object) for value in values)), object)
            return None if any(value is None for value in result.flat) else sizes(result, dtype)
        case p.Reshape() | p.Transpose() | p.Broadcast() | p.Slice() | p.Concat():
            return sizes(compute(primitive, [value.astype(object) for value in values], {}), dtype)
        case p.Gather() if all(index.dtype != object for index in values[1:]):
            return sizes(compute(primitive, values, {}), dtype)
        case p.Reduce("add" | "mul" as kind, axes):
            combine = np.add if kind == "add" else np.multiply
            return sizes(combine.reduce(values[0], axes, keepdims=True), dtype)
    return None


def _less(a: Dim, b: Dim) -> bool | None:
    return True if at_most(a + 1, b) else False if at_most(b, a) else None


def _equal(a: Dim, b: Dim) -> bool | None:
    return True if a == b else False if _less(a, b) or _less(b, a) else None


def _divides_like_floor(a: Dim, b: Dim) -> bool:
    return at_most(0, a) and at_most(0, b) and bounds(b)[1] > 0


_SYMBOLIC: dict[str, Callable[..., Any]] = {
    "neg": lambda a: -a,
    "abs": lambda a: maximum(a, -a),
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a // b if _divides_like_floor(a, b) else None,
    "rem": lambda a, b: a % b if _divides_like_floor(a, b) else None,
    "max": maximum,
    "min": minimum,
    "equal": _equal,
    "not_equal": lambda a, b: None if _equal(a, b) is None else not _equal(a, b),
    "less": _less,
    "less_equal": lambda a, b: _less(a, b + 1),
    "select": lambda condition, a, b: a if condition else b,
}
