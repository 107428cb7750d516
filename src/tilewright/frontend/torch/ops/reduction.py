"""Reductions."""

from collections.abc import Sequence
from typing import Any

from tilewright.base.dtypes import DType
from tilewright.frontend.torch.axes import axes_of
from tilewright.frontend.torch.registry import Node, aten_op
from tilewright.ir import composites
from tilewright.ir.tensor import Tensor

Dims = Sequence[int] | None


@aten_op("sum", "sum.dim_IntList", linear=[0])
def total(x: Tensor, dims: Dims = None, keepdim: bool = False, *, dtype: Any, node: Node) -> Tensor:
    return x.cast(node.dtype).reduce("max" if node.dtype is DType.bool else "add", axes_of(dims, x))


@aten_op("mean", "mean.dim", linear=[0])
def mean(x: Tensor, dims: Dims = None, keepdim: bool = False, *, dtype: Any, node: Node) -> Tensor:
    return composites.mean(x.cast(node.dtype), axes_of(dims, x))
