"""Ops on complex numbers. A lazy conjugate or negation is computed like any other."""

import math
from collections.abc import Callable
from typing import Any

from tilewright.base.dtypes import DType
from tilewright.frontend.torch.axes import axes_of, axis_of
from tilewright.frontend.torch.registry import Node, aten_op, common_type, complex_op
from tilewright.frontend.torch.tensors import Number, Value
from tilewright.ir.composites import complex_functions as f
from tilewright.ir.composites import matmul, widened
from tilewright.ir.composites.complex_numbers import Complex
from tilewright.ir.composites.mathematics import equal, is_infinite, is_nan
from tilewright.ir.primitives import Scan, check
from tilewright.ir.tensor import Tensor

Operand = Complex | complex | Number


def _promoted(x: Operand, node: Node, dtype: DType | None = None) -> Complex:
    dtype = dtype or node.dtype.computed_as
    if isinstance(x, Complex | complex):
        return Complex(node.tensor(x.real, dtype), node.tensor(x.imag, dtype))
    return Complex.of(node.tensor(x, dtype))


def _scaled(x: Operand, factor: Operand, node: Node) -> Complex:
    return _promoted(x, node) if factor == 1 else multiply(x, factor, node=node)


def _declare(name: str, function: Callable[[Complex], Value], dtype: DType | None = None) -> None:
    @complex_op(name)
    def apply(z: Complex) -> Value:
        return function(z.cast(dtype or z.dtype.computed_as))


_PLAIN: dict[str, Callable[[Complex], Value]] = {
    **dict.fromkeys(["_conj", "_conj_physical", "conj_physical"], Complex.conjugate),
    **dict.fromkeys(["neg", "_neg_view"], Complex.__neg__),
    **dict.fromkeys(["view_as_real", "view_as_real_copy"], Complex.pairs),
    "abs": abs,
    "angle": f.angle,
    "sgn": f.sign,
    "reciprocal": f.reciprocal,
    "isnan": lambda z: is_nan(z.real) | is_nan(z.imag),
    "isinf": lambda z: is_infinite(z.real) | is_infinite(z.imag),
}
_IN_F64: dict[str, Callable[[Complex], Value]] = {
    **{
        name: getattr(f, name) for name in ("exp", "log", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh")
    },
    **{name: getattr(f, name) for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")},
    "expm1": f.exp_minus_one,
    "log1p": f.log_one_plus,
    "exp2": lambda z: f.exp(z.scaled(math.log(2))),
    "log2": lambda z: f.log(z).scaled(1 / math.log(2)),
    "log10": lambda z: f.log(z).scaled(1 / math.log(10)),
    "rsqrt": lambda z: f.reciprocal(f.sqrt(z)),
    "sigmoid": lambda z: f.reciprocal(f.exp(-z).shifted(1)),
}
"""Their steps need range and digits to spare."""

for _name, _function in _PLAIN.items():
    _declare(_name, _function)
for _name, _function in _IN_F64.items():
    _declare(_name, _function, DType.f64)
complex_op("view_as_complex", "view_as_complex_copy")(Complex.from_pairs)
aten_op("_neg_view")(Tensor.__neg__)


@complex_op("complex")
def from_parts(real: Tensor, imag: Tensor, *, node: Node) -> Complex:
    return Complex(real, imag).map(lambda part: part.broadcast_to(node.shape))


@complex_op("polar")
def polar(size: Tensor, angle: Tensor) -> Complex:
    return f.polar(widened(size), widened(angle))


@complex_op("add.Tensor", "add.Scalar")
def add(x: Operand, y: Operand, alpha: Operand = 1, *, node: Node) -> Complex:
    return _promoted(x, node) + _scaled(y, alpha, node)


@complex_op("sub.Tensor", "sub.Scalar")
def subtract(x: Operand, y: Operand, alpha: Operand = 1, *, node: Node) -> Complex:
    return _promoted(x, node) - _scaled(y, alpha, node)


@complex_op("mul.Tensor", "mul.Scalar")
def multiply(x: Operand, y: Operand, *, node: Node) -> Complex:
    return _promoted(x, node) * _promoted(y, node)


@complex_op("div.Tensor", "div.Scalar", "div.Tensor_mode", "div.Scalar_mode")
def divide(x: Operand, y: Operand, *, rounding_mode: None = None, node: Node) -> Complex:
    return _promoted(x, node) / _promoted(y, node)


@complex_op("pow.Tensor_Tensor", "pow.Scalar")
def power(x: Operand, exponent: Operand, *, node: Node) -> Complex:
    return f.power(*(_promoted(each, node).cast(DType.f64) for each in (x, exponent)))


@complex_op("pow.Tensor_Scalar")
def power_by_number(x: Value, exponent: Any, *, node: Node) -> Value:
    z = _promoted(x, node)
    if exponent == 0:
        return node.filled(1)
    if exponent not in (0.5, 1, 2, 3, -0.5, -1, -2):
        return power(z, exponent, node=node)
    size = abs(exponent)
    result = f.sqrt(z) if size == 0.5 else z if size == 1 else z * z if size == 2 else z * z * z
    return f.reciprocal(result) if exponent.real < 0 else result


@complex_op("eq.Tensor", "eq.Scalar")
def same(x: Operand, y: Operand, *, node: Node) -> Tensor:
    a, b = (_promoted(each, node, common_type(node)) for each in (x, y))
    return equal(a.real, b.real) & equal(a.imag, b.imag)


@complex_op("ne.Tensor", "ne.Scalar")
def different(x: Operand, y: Operand, *, node: Node) -> Tensor:
    return ~same(x, y, node=node)


@complex_op("sigmoid_backward")
def sigmoid_gradient(gradient: Complex, y: Complex) -> Complex:
    return gradient * ((-y).shifted(1) * y).conjugate()


@complex_op("tanh_backward")
def tanh_gradient(gradient: Complex, y: Complex) -> Complex:
    return gradient * (-(y * y)).shifted(1).conjugate()


@complex_op("mm", "bmm", "mv", "dot")
def matrix_product(left: Complex, right: Complex) -> Complex:
    return left.map(widened).product(right.map(widened), matmul)


@complex_op("addmm", "baddbmm", "addmv", "addbmm")
def add_product(
    x: Complex, left: Complex, right: Complex, *, beta: Operand, alpha: Operand, node: Node
) -> Complex:
    result = matrix_product(left, right)
    if result.rank > len(node.shape):
        result = result.map(lambda part: part.reduce("add", [0]))
    result = _scaled(result, alpha, node)
    return result if beta == 0 else result + _scaled(x, beta, node)


@complex_op("prod", "prod.dim_int")
def product(x: Value, dim: int | None = None, keepdim: bool = False, *, dtype: Any, node: Node) -> Complex:
    """Magnitudes multiply and angles add."""
    z = _wide_factors(x, node)
    axes = axes_of(None if dim is None else [dim], z.real)
    return f.polar(abs(z).reduce("mul", axes), f.angle(z).reduce("add", axes))


@complex_op("cumprod")
def running_product(x: Value, dim: int, *, dtype: Any, node: Node) -> Complex:
    z = _wide_factors(x, node)
    if not z.rank:
        return z
    axis = axis_of(dim, z.real)
    return f.polar(abs(z).apply(Scan("mul", axis)), f.angle(z).apply(Scan("add", axis)))


def _wide_factors(x: Value, node: Node) -> Complex:
    check(node.result.is_complex(), "a product of complex numbers must be complex")
    return _promoted(x, node).cast(DType.f64)
