"""Comparisons, choices, and operations on truth values and bits."""

import operator
from functools import partial

from tilewright.base.dtypes import DType
from tilewright.frontend.torch.registry import Node, aten_op, complex_op, pointwise
from tilewright.frontend.torch.tensors import Number, Value
from tilewright.ir.composites import where
from tilewright.ir.composites.complex_numbers import Complex
from tilewright.ir.composites.mathematics import equal, is_infinite, is_nan, larger, sign_bit, smaller
from tilewright.ir.tensor import Tensor, elementwise

_binary = partial(pointwise, operands=2)


def truth(x: Value) -> Tensor:
    return truth(x.real) | truth(x.imag) if isinstance(x, Complex) else x.cast(DType.bool)


def _logical(kind: str, *operands: Value) -> Tensor:
    return elementwise(kind, *map(truth, operands))


for _name, _function in {
    "eq": equal,
    "ne": partial(elementwise, "not_equal"),
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")},
}.items():
    _binary(f"{_name}.Tensor", f"{_name}.Scalar", compares=True)(_function)

_FORMS = ("Tensor", "Scalar", "Scalar_Tensor")
for _kind in ("and", "or", "xor"):
    _binary(*(f"bitwise_{_kind}.{form}" for form in _FORMS))(partial(elementwise, _kind))
for _side in ("left", "right"):
    _binary(
        *(f"bitwise_{_side}_shift.{form}" for form in ("Tensor", "Tensor_Scalar", "Scalar_Tensor")),
        *(f"__{_side[0]}shift__.{form}" for form in ("Tensor", "Scalar")),
    )(partial(elementwise, f"shift_{_side}"))
for _kind in ("and", "or", "xor", "not"):
    aten_op(f"logical_{_kind}")(complex_op(f"logical_{_kind}")(partial(_logical, _kind)))

_binary("maximum")(larger)
_binary("minimum", "clamp_max", "clamp_max.Tensor")(smaller)
_binary("fmax")(lambda x, y: where(is_nan(y) | (x > y), x, y))
_binary("fmin")(lambda x, y: where(is_nan(y) | (x < y), x, y))
_binary("heaviside")(lambda x, zero: where(equal(x, 0), zero, (x > 0).cast(x.dtype)))

aten_op("bitwise_not")(partial(elementwise, "not"))
aten_op("isnan")(is_nan)
aten_op("signbit")(sign_bit)


@aten_op("isinf")
def infinite(x: Tensor, *, node: Node) -> Tensor:
    return is_infinite(x) if x.dtype.is_float else node.filled(False)


@aten_op("isposinf")
def positive_infinite(x: Tensor, *, node: Node) -> Tensor:
    return infinite(x, node=node) & (x > 0)


@aten_op("isneginf")
def negative_infinite(x: Tensor, *, node: Node) -> Tensor:
    return infinite(x, node=node) & (x < 0)


@aten_op("where.self", linear=[1, 2])
def select(condition: Tensor, chosen: Number, otherwise: Number, *, node: Node) -> Tensor:
    return where(truth(condition), node.tensor(chosen), node.tensor(otherwise))


@pointwise("clamp", "clamp.Tensor", "clamp_min", "clamp_min.Tensor")
def clamp(x: Tensor, low: Tensor | None, high: Tensor | None = None) -> Tensor:
    x = x if low is None else larger(x, low)
    return x if high is None else smaller(x, high)
