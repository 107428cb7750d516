"""Arithmetic on elements."""

from functools import partial, reduce

import numpy as np

from tilewright.base.dtypes import DType
from tilewright.frontend.onnx.registry import onnx_op
from tilewright.ir.composites import clamp, where, widened
from tilewright.ir.composites.mathematics import (
    exp_minus_one,
    larger,
    log_one_plus,
    log_sum_of_shifted,
    sign,
    smaller,
)
from tilewright.ir.primitives import Elementwise, Reduce, check
from tilewright.ir.tensor import Tensor, elementwise

MAX_MULTIPLIED_POWER = 8
FLOAT_MAX = float(np.finfo(np.float32).max)

for _name, _since in {
    **dict.fromkeys(["Add", "Sub", "Mul", "Div"], 7),
    **dict.fromkeys(["Neg", "Abs", "Sqrt", "Exp", "Tanh", "Floor", "Ceil"], 6),
    "Round": 11,
}.items():
    onnx_op(_name, since=_since)(partial(elementwise, _name.lower()))

onnx_op("Expm1", since=29)(exp_minus_one)
onnx_op("Log1p", since=29)(log_one_plus)
onnx_op("Reciprocal", since=6)(lambda x: 1 / x)
onnx_op("Max", since=6)(lambda *terms: reduce(larger, terms))
onnx_op("Min", since=6)(lambda *terms: reduce(smaller, terms))
onnx_op("Sign", since=9)(sign)


@onnx_op("Log", since=6)
def log(x: Tensor) -> Tensor:
    """A log-softmax that is spelled out, `log(sum(exp(s - max(s))))`, is as precise as the op."""
    if isinstance(total := x.primitive, Reduce) and total.kind == "add":
        (powers,) = x.operands
        if powers.primitive == Elementwise("exp") and powers.operands[0].primitive == Elementwise("sub"):
            (shifted,) = powers.operands
            scores, shift = shifted.operands
            if shift.primitive == Reduce("max", total.axes) and shift.operands == [scores]:
                return log_sum_of_shifted(widened(shifted), total.axes).cast(x.dtype)
    return elementwise("log", x)


@onnx_op("Erf", since=9)
def erf(x: Tensor) -> Tensor:
    return elementwise("erf", x if x.dtype.is_float else x.cast(DType.f64)).cast(x.dtype)


@onnx_op("Sum", since=6)
def total(*terms: Tensor) -> Tensor:
    return reduce(Tensor.__add__, map(widened, terms)).cast(terms[0].dtype)


@onnx_op("Mean", since=6)
def mean(*terms: Tensor) -> Tensor:
    return (total(*map(widened, terms)) / len(terms)).cast(terms[0].dtype)


@onnx_op("Mod", since=10)
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    check(fmod in (0, 1), f"fmod must be 0 or 1, not {fmod}")
    remainder = elementwise("rem", a, b)
    if fmod or a.dtype.lowest == 0:
        return remainder
    floored = where(where(b < 0, -remainder, remainder) < 0, remainder + b, remainder)
    if not a.dtype.is_float:
        return floored
    signed_zero = where(b < 0, -0.0, a.builder.scalar(0, a.dtype))
    return where(elementwise("equal", remainder, 0), signed_zero, floored)


@onnx_op("Pow", since=7)
def power(x: Tensor, exponent: Tensor) -> Tensor:
    known = exponent.known if exponent.type.count == 1 else None
    if known is not None and known.item() in range(1, MAX_MULTIPLIED_POWER + 1):
        product = _multiplied(widened(x), int(known.item()))
        return product.cast(x.dtype).with_rank(max(x.rank, exponent.rank))
    if x.dtype is exponent.dtype:
        common = x.dtype
    elif x.dtype.is_float:
        common = DType.f64 if DType.f64 in (x.dtype, exponent.dtype) else DType.f32
    else:
        common = DType.f64 if exponent.dtype.is_float else DType.i64
    result = elementwise("pow", x.cast(common), exponent.cast(common))
    if x.dtype.is_float and exponent.dtype.is_integer:
        # A large odd exponent is even once it is a float.
        result = where((exponent & 1).cast(DType.bool) & (x < 0), -elementwise("abs", result), result)
    return result.cast(x.dtype)


def _multiplied(x: Tensor, exponent: int) -> Tensor:
    if exponent == 1:
        return x
    half = _multiplied(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


@onnx_op("Clip", since=6)
def clip_by_attributes(x: Tensor, *, min: float = -FLOAT_MAX, max: float = FLOAT_MAX) -> Tensor:
    return clamp(x, min, max)


@onnx_op("Clip", since=11)
def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    for kind, bound in (("max", low), ("min", high)):
        if bound is not None:
            x = elementwise(kind, x, bound.reshape(()))
    return x
