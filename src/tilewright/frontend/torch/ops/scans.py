"""Ops that combine each element with those before it."""

from functools import partial
from typing import Any

from tilewright.frontend.torch.axes import axis_of, with_axis
from tilewright.frontend.torch.registry import Node, aten_op
from tilewright.ir.places import on_type
from tilewright.ir.primitives import Scan
from tilewright.ir.tensor import Tensor


def running(kind: str, x: Tensor, dim: int, *, dtype: Any, node: Node) -> Tensor:
    return with_axis(x).cast(node.dtype).apply(Scan(on_type(kind, node.dtype), axis_of(dim, x)))


aten_op("cumsum", linear=[0])(partial(running, "add"))
aten_op("cumprod")(partial(running, "mul"))
