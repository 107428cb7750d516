"""Reductions."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from tilewright.base.dtypes import DType
from tilewright.base.errors import Error
from tilewright.base.symbolic import product
from tilewright.frontend.torch.axes import axes_of, axis_of, with_axis
from tilewright.frontend.torch.ops import logic
from tilewright.frontend.torch.registry import Node, aten_op, complex_op
from tilewright.frontend.torch.tensors import Number, Value
from tilewright.ir import composites
from tilewright.ir.composites import deviations, widened
from tilewright.ir.composites.complex_numbers import Complex
from tilewright.ir.composites.mathematics import hypot, log_sum_of_exp
from tilewright.ir.composites.ordering import extreme_position
from tilewright.ir.composites.places import flat, on_type
from tilewright.ir.primitives import Bitcast, check
from tilewright.ir.tensor import Tensor, elementwise

Dims = int | Sequence[int] | None


def combined(
    kind: str, x: Tensor, dims: Dims = None, keepdim: bool = False, *, dtype: Any = None, node: Node
) -> Tensor:
    return x.cast(node.dtype).reduce(on_type(kind, node.dtype), axes_of(dims, x))


aten_op("sum", "sum.dim_IntList", linear=[0])(partial(combined, "add"))
aten_op("prod", "prod.dim_int")(partial(combined, "mul"))


@aten_op("mean", "mean.dim", linear=[0])
def mean(x: Tensor, dims: Dims = None, keepdim: bool = False, *, dtype: Any, node: Node) -> Tensor:
    return composites.mean(x.cast(node.dtype), axes_of(dims, x))


def extreme(kind: str, x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
    for axis in (axes := axes_of(dims, x)):
        x.builder.require_at_most(1, x.shape[axis], "the size of the axis to search must reach one")
    return x.reduce(kind, axes)


def position(kind: str, x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    """Of the first among equals."""
    x = flat(x) if dim is None else with_axis(x)
    return extreme_position(kind, x, axis_of(dim or 0, x))


def extreme_and_position(kind: str, x: Tensor, dim: int, keepdim: bool) -> list[Tensor]:
    return [extreme(kind, x, dim), position(kind, x, dim, keepdim)]


def truth(kind: str, x: Value, dims: Dims = None, keepdim: bool = False) -> Tensor:
    """Here alone, an empty list is no axis."""
    true = logic.truth(x)
    return true if dims == [] else true.reduce(kind, axes_of(dims, true))


for _kind, _name in (("max", "any"), ("min", "all")):
    aten_op(_kind, f"a{_kind}")(partial(extreme, _kind))
    aten_op(f"arg{_kind}")(partial(position, _kind))
    aten_op(f"{_kind}.dim")(partial(extreme_and_position, _kind))
    for _declare in (aten_op, complex_op):
        _declare(_name, f"{_name}.dim", f"{_name}.dims", f"_is_{_name}_true")(partial(truth, _kind))


@aten_op("_aminmax", "_aminmax.dim")
def extremes(x: Tensor, dim: int | None = None, keepdim: bool = False) -> list[Tensor]:
    return [extreme("min", x, dim), extreme("max", x, dim)]


@aten_op("logsumexp")
def log_sum_exp(x: Tensor, dims: Dims, keepdim: bool, *, node: Node) -> Tensor:
    return log_sum_of_exp(x.cast(node.dtype.computed_as), axes_of(dims, x))


def _parts(x: Value) -> list[Tensor]:
    return [x.real, x.imag] if isinstance(x, Complex) else [x]


def spread(
    x: Value, dims: Dims, *, correction: Number | None, keepdim: bool, root: bool, with_mean: bool, node: Node
) -> Tensor | list[Value]:
    parts = [widened(part) for part in _parts(x)]
    axes, dtype = axes_of(dims, parts[0]), parts[0].dtype
    offsets, means = zip(*(deviations(part, axes) for part in parts), strict=True)
    count = node.tensor(product(x.shape[axis] for axis in axes), dtype)
    freedom = elementwise("max", count - node.tensor(1 if correction is None else correction, dtype), 0)
    variance = reduce(Tensor.__add__, (each * each for each in offsets)).reduce("add", axes) / freedom
    if any(x.shape[axis] == 0 for axis in axes):
        variance *= math.nan
    result = elementwise("sqrt", variance) if root else variance
    return [result, Complex(*means) if isinstance(x, Complex) else means[0]] if with_mean else result


for _name in ("var", "std", "var_mean", "std_mean"):
    for _declare in (aten_op, complex_op):
        _declare(f"{_name}.correction")(partial(spread, root="std" in _name, with_mean="mean" in _name))


def _sum_of_powers(x: Tensor, order: float, axes: Sequence[int]) -> Tensor:
    size = elementwise("abs", x)
    return (x * x if order == 2 else size if order == 1 else elementwise("pow", size, order)).reduce(
        "add", axes
    )


def known_order(order: Number) -> float:
    if not isinstance(order, int | float):
        raise Error("the order of a norm must be known when compiling")
    return order


def norm(x: Tensor, order: float, axes: Sequence[int]) -> Tensor:
    if order == 0:
        return elementwise("not_equal", x, 0).cast(x.dtype).reduce("add", axes)
    if math.isinf(order) or all(x.shape[axis] == 1 for axis in axes):
        largest = elementwise("abs", x).reduce("max" if order > 0 else "min", axes)
        return elementwise("max", largest, 0)
    total = _sum_of_powers(x, order, axes)
    if order == 2:
        return elementwise("sqrt", total)
    return total if order == 1 else elementwise("pow", total, 1 / order)


@aten_op("linalg_vector_norm")
@complex_op("linalg_vector_norm")
def vector_norm(x: Value, order: Number, dims: Dims, keepdim: bool, *, dtype: Any, node: Node) -> Tensor:
    first, *others = (part.cast(node.dtype.computed_as) for part in _parts(x))
    sizes = hypot(first, *others) if others else first
    return norm(sizes, known_order(order), axes_of(dims, first))


@aten_op("linalg__powsum")
def power_sum(x: Tensor, order: Number, dims: Dims, keepdim: bool, *, dtype: Any, node: Node) -> Tensor:
    check(math.isfinite(order := known_order(order)) and order, f"the order cannot be {order}")
    return _sum_of_powers(x.cast(node.dtype.computed_as), order, axes_of(dims, x))


@aten_op("hash_tensor")
def hash_tensor(x: Tensor, dims: Dims, *, keepdim: bool, mode: int) -> Tensor:
    """The exclusive or of the elements as 64 bits, which is the parity of each bit's sum."""
    check(mode == 0, f"there is no mode {mode}")
    bits = x.cast(DType.f64).apply(Bitcast(DType.i64)) if x.dtype.is_float else x.cast(DType.i64)
    places = x.builder.iota(64)
    sums = elementwise("shift_right", bits.reshape((*x.shape, 1)), places).reduce("add", axes_of(dims, x))
    result = elementwise("shift_left", sums & 1, places).reduce("add", [-1])
    return result.reshape(result.shape[:-1])
