"""Ops that make a tensor from attributes or sizes."""

import math

import numpy as np

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, Expr, ceil_div, maximum
from tilewright.frontend.onnx.checks import checked_axis
from tilewright.frontend.onnx.registry import Dims, Ints, Node, Scalar, onnx_op
from tilewright.frontend.onnx.standard import TensorProto
from tilewright.frontend.onnx.tensors import dtype_of
from tilewright.ir import primitives as p
from tilewright.ir.composites import positions_along, where
from tilewright.ir.control import bind_size
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor, elementwise


@onnx_op("Constant", since=1)
def constant(
    *,
    node: Node,
    value: Tensor | None = None,
    sparse_value: Tensor | None = None,
    value_float: float | None = None,
    value_floats: tuple[float, ...] | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
) -> Tensor:
    given = [tensor for tensor in (value, sparse_value) if tensor is not None]
    for dtype, choices in ((np.float32, (value_float, value_floats)), (np.int64, (value_int, value_ints))):
        arrays = [np.array(numbers, dtype) for numbers in choices if numbers is not None]
        given += [node.builder.constant(array, node.outputs[0]) for array in arrays]
    check(len(given) == 1, f"it needs one value, not {len(given)}")
    return given[0]


@onnx_op("ConstantOfShape", since=9)
def constant_of_shape(shape: Dims, *, node: Node, value: Tensor | None = None) -> Tensor:
    node.builder.require_sizes(shape)
    fill = node.builder.scalar(0, DType.f32) if value is None else value.reshape(())
    return fill.broadcast_to(shape)


@onnx_op("Shape", since=1)
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return x.builder.sizes(x.shape[start:end])


@onnx_op("Size", since=1)
def size_of(x: Tensor) -> Tensor:
    return x.builder.scalar(x.type.count, DType.i64)


@onnx_op("Range", since=11)
def range_of(
    first: Tensor, end: Tensor, step: Tensor, *, node: Node, stash_type: int = TensorProto.FLOAT
) -> Tensor:
    dtype = first.dtype
    wide = dtype_of(stash_type) if dtype.computed_as is not dtype else dtype
    known = [value.item() for x in (first, end, step) if (value := x.reshape(()).known) is not None]
    if len(known) < 3 or isinstance(known[2], Expr):
        return _computed_range(first, end, step, wide)
    start, limit, delta = known
    check(delta != 0, "delta cannot be 0")
    count: Dim
    if isinstance(start, float) or isinstance(limit, float) or isinstance(delta, float):
        assert not isinstance(start, Expr) and not isinstance(limit, Expr)
        count = math.ceil((limit - start) / delta)
    else:
        count = ceil_div(limit - start if delta > 0 else start - limit, abs(delta))
    steps = node.builder.iota(maximum(count, 0)).cast(wide)
    scaled = steps if delta == 1 else steps * delta
    return (scaled if start == 0 else scaled + start).cast(dtype)


def _computed_range(start: Tensor, limit: Tensor, delta: Tensor, wide: DType) -> Tensor:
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


@onnx_op("EyeLike", since=9)
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    check(x.rank == 2, f"expected a matrix, not the shape {x.shape}")
    on_diagonal = elementwise("equal", positions_along(x, 1) - positions_along(x, 0), k)
    return on_diagonal.cast(x.dtype if dtype is None else dtype_of(dtype))


@onnx_op("OneHot", since=9)
def one_hot_from_zero(indices: Tensor, depth: Scalar, values: Tensor, *, axis: int = -1) -> Tensor:
    """A negative index selects nothing."""
    axis, count = checked_axis(axis, indices.rank + 1), _classes(depth)
    values = values.reshape((2,))
    indices.builder.require_sizes([count])
    classes = indices.builder.iota(count).reshape((count, *[1] * (indices.rank - axis)))
    spread = indices.cast(DType.i64).reshape((*indices.shape[:axis], 1, *indices.shape[axis:]))
    return where(elementwise("equal", spread, classes), values.slice(0, 1, 1), values.slice(0, 0, 1))


@onnx_op("OneHot", since=11)
def one_hot(indices: Tensor, depth: Scalar, values: Tensor, *, axis: int = -1) -> Tensor:
    whole = indices.cast(DType.i64)
    return one_hot_from_zero(where(whole < 0, whole + _classes(depth), whole), depth, values, axis=axis)


def _classes(depth: Scalar) -> Dim:
    return depth if isinstance(depth, Expr) else int(depth)
