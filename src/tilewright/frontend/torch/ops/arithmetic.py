"""Arithmetic on elements."""

from tilewright.base.dtypes import DType
from tilewright.frontend.torch.registry import Node, common_type, pointwise
from tilewright.frontend.torch.tensors import Number
from tilewright.ir.composites import anywhere, where
from tilewright.ir.composites.mathematics import (
    absolute,
    equal,
    floor_divide,
    floor_remainder,
    power,
    sqrt,
    truncate,
)
from tilewright.ir.control import require, while_loop
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor, broadcast_shapes, elementwise


def scaled(x: Tensor, factor: Number, node: Node) -> Tensor:
    return x if factor == 1 else multiply(x, node.tensor(factor, x.dtype))


@pointwise("add.Tensor", "add.Scalar")
def add(x: Tensor, y: Tensor, alpha: Number = 1, *, node: Node) -> Tensor:
    return elementwise("or" if x.dtype is DType.bool else "add", x, scaled(y, alpha, node))


@pointwise("sub.Tensor", "sub.Scalar")
def subtract(x: Tensor, y: Tensor, alpha: Number = 1, *, node: Node) -> Tensor:
    return x - scaled(y, alpha, node)


@pointwise("mul.Tensor", "mul.Scalar")
def multiply(x: Tensor, y: Tensor) -> Tensor:
    return x & y if x.dtype is DType.bool else x * y


def _divisor(y: Tensor) -> Tensor:
    """PyTorch raises an error for an integer 0."""
    if not y.dtype.is_float and (y.known is None or not y.known.all()):
        require(~anywhere(equal(y, 0)), "an integer cannot be divided by zero")
    return y


@pointwise("div.Tensor", "div.Scalar", "div.Tensor_mode", "div.Scalar_mode", "true_divide.Tensor")
def divide(x: Tensor, y: Tensor, *, rounding_mode: str | None = None, node: Node) -> Tensor:
    if rounding_mode == "floor":
        return floor_divide(x, _divisor(y))
    if rounding_mode is None:
        return x / y
    quotient = x / _divisor(y)
    return truncate(quotient if y.type.count == 1 else quotient.cast(node.dtype))


@pointwise("fmod.Tensor", "fmod.Scalar")
def truncated_remainder(x: Tensor, y: Tensor, *, node: Node) -> Tensor:
    return elementwise("rem", x, _divisor(_rounded(y, node)))


@pointwise("remainder.Tensor", "remainder.Scalar", "remainder.Scalar_Tensor")
def remainder(x: Tensor, y: Tensor, *, node: Node) -> Tensor:
    return floor_remainder(_rounded(x, node), _divisor(_rounded(y, node)))


def _rounded(x: Tensor, node: Node) -> Tensor:
    """These ops round a number to the tensor's type, however narrow."""
    return x if x.rank else x.cast(node.dtype).cast(x.dtype)


@pointwise("gcd")
def common_divisor(x: Tensor, y: Tensor) -> Tensor:
    """Euclid's algorithm, on all elements until the last is done."""

    def step(a: Tensor, b: Tensor) -> list[Tensor]:
        return [where(equal(b, 0), a, b), where(equal(b, 0), b, elementwise("rem", a, b))]

    shape = broadcast_shapes(x.builder, [x.shape, y.shape])
    pair = [magnitude(each).broadcast_to(shape) for each in (x, y)]
    return while_loop(lambda _, b: anywhere(~equal(b, 0)), step, pair)[0]


@pointwise("lcm")
def common_multiple(x: Tensor, y: Tensor) -> Tensor:
    divisor = common_divisor(x, y)
    if x.dtype.size < 4:  # C multiplies these as `int`.
        x, y, divisor = (each.cast(DType.i32) for each in (x, y, divisor))
    return where(equal(divisor, 0), 0, magnitude(x / divisor * y))


pointwise("neg", operands=1)(Tensor.__neg__)


@pointwise("abs")
def magnitude(x: Tensor) -> Tensor:
    return absolute(x) if x.dtype.lowest < 0 else x


@pointwise("sign", "sgn")
def sign(x: Tensor) -> Tensor:
    """0 for NaN and for either zero."""
    return x if x.dtype is DType.bool else (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)


pointwise("pow.Tensor_Tensor", "pow.Scalar", operands=2)(power)


@pointwise("pow.Tensor_Scalar")
def power_by_number(x: Tensor, exponent: Number, *, node: Node) -> Tensor:
    """PyTorch takes roots for halves, which differ from powers at -0 and -inf."""
    is_logical = isinstance(exponent, bool) and common_type(node) is DType.bool
    check(not is_logical, "PyTorch traces a power of truth values with another type than it computes")
    if exponent in (0.5, -0.5) and node.dtype is not DType.f16:
        return sqrt(x) if exponent == 0.5 else 1 / sqrt(x)
    if exponent in (1, 2, 3):
        return x if exponent == 1 else x * x if exponent == 2 else x * x * x
    if exponent == -2 and x.dtype.is_float:
        return 1 / (x * x)
    return power(x, node.tensor(exponent, x.dtype))
