"""Assertions, and numbers that are read from tensors."""

from typing import Any

from tilewright.base.dtypes import DType
from tilewright.frontend.torch.registry import Node, aten_op, complex_op
from tilewright.ir.control import require
from tilewright.ir.tensor import Tensor


@aten_op("_assert_tensor_metadata", "sym_constrain_range", "sym_constrain_range_for_size")
@complex_op("_assert_tensor_metadata")
def hint(*_: Any, **__: Any) -> None:
    """Tracing has checked these, or has added assertions for them."""


@aten_op("_assert_scalar")
def assert_scalar(_: Any, message: str, *, node: Node) -> None:
    node.sizes.require(node.example(0), message)


@aten_op("_assert_async", "_assert_async.msg")
def assert_tensor(condition: Tensor, message: str = "an assertion must hold") -> None:
    require(condition.cast(DType.bool), message)


@aten_op("_local_scalar_dense", "item")
def item(x: Tensor) -> Tensor:
    return x.reshape(())
