"""Tensors that are filled, counted out or converted."""

from typing import Any

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, maximum
from tilewright.frontend.torch.ops.logic import truth
from tilewright.frontend.torch.registry import Node, aten_op, complex_op
from tilewright.frontend.torch.tensors import Number, Value, from_stored, stored_type, to_stored
from tilewright.ir.composites import where
from tilewright.ir.composites.bits import reinterpret
from tilewright.ir.composites.complex_numbers import Complex
from tilewright.ir.composites.mathematics import power
from tilewright.ir.tensor import Tensor

_ENDS = ("", ".Tensor_Tensor", ".Tensor_Scalar", ".Scalar_Tensor")


@aten_op(
    *(
        "empty.memory_format",
        "empty_like",
        "empty_strided",
        "empty_permuted",
        "new_empty",
        "new_empty_strided",
    ),
    *("zeros", "zeros_like", "new_zeros", "zero", "_efficientzerotensor"),
    linear=[0],
)
def zeros(*_: Any, node: Node, **__: Any) -> Tensor:
    return node.filled(0)


@aten_op("ones", "ones_like", "new_ones")
@complex_op("ones", "ones_like", "new_ones")
def ones(*_: Any, node: Node, **__: Any) -> Tensor:
    return node.filled(1)


@aten_op("full", "full_like", "fill.Scalar", "fill.Tensor", linear=[1])
def full(_: Any, value: Number, *, dtype: Any = None, node: Node) -> Tensor:
    return node.filled(value)


@aten_op("scalar_tensor", linear=[0])
def scalar_tensor(value: Number, *, dtype: Any, node: Node) -> Tensor:
    return node.tensor(value)


@aten_op("arange")
def count_up(end: Number, *, dtype: Any, node: Node) -> Tensor:
    return node.builder.iota(node.shape[0])


@aten_op("prims.iota")
def iota(length: Dim, *, start: Number, step: Number, node: Node, **_: Any) -> Tensor:
    return arange(start, length, step, dtype=None, node=node)


@aten_op("arange.start", "arange.start_step", "range", "range.step")
def arange(start: Number, end: Number, step: Number = 1, *, dtype: Any, node: Node) -> Tensor:
    wide = DType.f64 if node.dtype.is_float else DType.i64
    return node.builder.iota(node.shape[0]).cast(wide) * node.tensor(step, wide) + node.tensor(start, wide)


@aten_op(*(f"linspace{form}" for form in _ENDS), linear=[0, 1])
def linspace(start: Number, end: Number, steps: Dim, *, dtype: Any, node: Node) -> Tensor:
    """Each half is counted from its own end. The ends are first rounded to the result's type."""
    first, last = (node.tensor(each).cast(DType.f64) for each in (start, end))
    index = node.builder.iota(steps).cast(DType.f64)
    step = (last - first) / maximum(steps - 1, 1)
    return where(index < maximum(steps // 2, 1), first + step * index, last + step * (index - (steps - 1)))


@aten_op(*(f"logspace{form}" for form in _ENDS))
def logspace(start: Number, end: Number, steps: Dim, base: Number, *, dtype: Any, node: Node) -> Tensor:
    exponents = linspace(start, end, steps, dtype=dtype, node=node)
    return converted(power(node.tensor(base, DType.f64), exponents), node.dtype)


@aten_op("_to_copy", "prims.convert_element_type")
@complex_op("_to_copy", "prims.convert_element_type")
def convert(x: Value, *_: Any, node: Node, **__: Any) -> Value:
    """A complex number loses its imaginary part, unless it becomes a truth value."""
    if node.dtype is DType.bool:
        return truth(x)
    if isinstance(x, Complex):
        return x if node.result.is_complex() else converted(x.real, node.dtype)
    return converted(x, node.dtype)


@aten_op("copy")
@complex_op("copy")
def copy(target: Value, source: Value | Number, *, node: Node) -> Value:
    value = convert(source, node=node) if isinstance(source, Tensor | Complex) else node.tensor(source)
    if isinstance(value, Complex):
        return value.map(lambda part: part.broadcast_to(target.shape))
    return value.broadcast_to(target.shape)


@aten_op("view.dtype", "view_copy.dtype")
@complex_op("view.dtype", "view_copy.dtype")
def view_as_type(x: Value, dtype: Any, *, node: Node) -> Value:
    stored, wanted = to_stored(x), stored_type(node.result, node.shape)
    stored = stored.cast(DType.u8) if stored.dtype is DType.bool else stored
    if (pieces := node.dtype.size // stored.dtype.size) > 1:
        stored = stored.reshape((*wanted.shape, pieces))
    result = reinterpret(stored, DType.u8 if node.dtype is DType.bool else node.dtype)
    return from_stored(result.reshape(wanted.shape), node.result)


def converted(x: Tensor, dtype: DType) -> Tensor:
    """A float wraps into a small integer type, as it does in C on the way through a larger one."""
    return (x.cast(DType.i64) if x.dtype.is_float and dtype.is_integer and dtype.size < 4 else x).cast(dtype)
