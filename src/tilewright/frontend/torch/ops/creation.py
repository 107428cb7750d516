"""Tensors that are filled, counted out or converted."""

from typing import Any

from tilewright.base.dtypes import DType
from tilewright.frontend.torch.registry import Node, aten_op
from tilewright.frontend.torch.tensors import Number
from tilewright.ir.tensor import Tensor


@aten_op(
    *(
        "empty.memory_format",
        "empty_like",
        "empty_strided",
        "empty_permuted",
        "new_empty",
        "new_empty_strided",
    ),
    *("zeros", "zeros_like", "new_zeros", "zero"),
    linear=[0],
)
def zeros(*_: Any, node: Node, **__: Any) -> Tensor:
    return node.filled(0)


@aten_op("full", "full_like", "fill.Scalar", "fill.Tensor", linear=[1])
def full(_: Any, value: Number, *, dtype: Any = None, node: Node) -> Tensor:
    return node.filled(value)


@aten_op("scalar_tensor", linear=[0])
def scalar_tensor(value: Number, *, dtype: Any, node: Node) -> Tensor:
    return node.tensor(value)


@aten_op("arange.start_step")
def arange(start: Number, end: Number, step: Number, *, dtype: Any, node: Node) -> Tensor:
    wide = DType.f64 if node.dtype.is_float else DType.i64
    return node.builder.iota(node.shape[0]).cast(wide) * node.tensor(step, wide) + node.tensor(start, wide)


@aten_op("_to_copy", "prims.convert_element_type")
def convert(x: Tensor, *_: Any, node: Node, **__: Any) -> Tensor:
    return converted(x, node.dtype)


@aten_op("copy")
def copy(target: Tensor, source: Tensor) -> Tensor:
    return converted(source, target.dtype).broadcast_to(target.shape)


def converted(x: Tensor, dtype: DType) -> Tensor:
    """A float wraps into a small integer type, as it does in C on the way through a larger one."""
    return (x.cast(DType.i64) if x.dtype.is_float and dtype.is_integer and dtype.size < 4 else x).cast(dtype)
