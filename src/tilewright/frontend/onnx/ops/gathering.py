"""Ops that read at computed positions. An index out of range fails the run."""

from tilewright.base.symbolic import Dim
from tilewright.frontend.onnx.axes import checked_axis
from tilewright.frontend.onnx.registry import onnx_op
from tilewright.ir import primitives as p
from tilewright.ir.composites import take
from tilewright.ir.tensor import Tensor


@onnx_op("Gather", since=1)
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = checked_axis(axis, x.rank)
    return take(x, _checked(indices, x.shape[axis]), axis)


@onnx_op("GatherElements", since=11)
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = checked_axis(axis, x.rank)
    p.check(indices.rank == x.rank, f"the indices {indices.shape} and the data {x.shape} differ in rank")
    follows = tuple(-1 if other == axis else other for other in range(x.rank))
    for other in sorted(set(follows) - {-1}):
        x.builder.require_at_most(indices.shape[other], x.shape[other], "the indices must fit in the data")
    return x.apply(p.Gather(follows, indices.shape), _checked(indices, x.shape[axis]))


@onnx_op("GatherND", since=11)
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    p.check(0 <= batch_dims < min(x.rank, indices.rank), f"batch_dims cannot be {batch_dims}")
    outer, (depth,) = indices.shape[:-1], p.static(indices.shape[-1:])
    p.check(0 < depth <= x.rank - batch_dims, f"{depth} coordinates do not suit the shape {x.shape}")
    for axis in range(batch_dims):
        x.builder.unify(x.shape[axis], outer[axis], "the data and the indices must have equal batch sizes")
    inner = x.shape[batch_dims + depth :]
    coordinates = [
        _checked(indices.slice(-1, column, 1).reshape(outer + (1,) * len(inner)), size)
        for column, size in enumerate(x.shape[batch_dims : batch_dims + depth])
    ]
    follows = (*range(batch_dims), *[-1] * depth, *range(len(outer), len(outer) + len(inner)))
    return x.apply(p.Gather(follows, outer + inner), *coordinates)


def _checked(indices: Tensor, size: Dim) -> Tensor:
    checked = indices.apply(p.CheckIndex(size))
    if isinstance(checked.primitive, p.Constant):
        checked.primitive.weight.read()  # A bad constant fails now, while its node can be named.
    return checked
