"""Arithmetic on elements."""

from tilewright.base.dtypes import DType
from tilewright.frontend.torch.registry import Node, pointwise
from tilewright.frontend.torch.tensors import Number
from tilewright.ir.mathematics import absolute, equal, floor_divide, sqrt, truncate
from tilewright.ir.tensor import Tensor, elementwise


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


@pointwise("div.Tensor", "div.Scalar", "div.Tensor_mode", "div.Scalar_mode")
def divide(x: Tensor, y: Tensor, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode == "floor":
        return floor_divide(x, y)
    return truncate(x / y) if rounding_mode else x / y


@pointwise("neg")
def negate(x: Tensor) -> Tensor:
    return -x


@pointwise("abs")
def magnitude(x: Tensor) -> Tensor:
    return absolute(x) if x.dtype.lowest < 0 else x


@pointwise("sign", "sgn")
def sign(x: Tensor) -> Tensor:
    """0 for NaN and for either zero."""
    return x if x.dtype is DType.bool else (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)


@pointwise("pow.Tensor_Tensor", "pow.Scalar")
def power(x: Tensor, exponent: Tensor) -> Tensor:
    return x | equal(exponent, 0) if x.dtype is DType.bool else elementwise("pow", x, exponent)


@pointwise("pow.Tensor_Scalar")
def power_by_number(x: Tensor, exponent: Number, *, node: Node) -> Tensor:
    """PyTorch takes roots for halves, which differ from powers at -0 and -inf."""
    if exponent in (0.5, -0.5) and node.dtype is not DType.f16:
        return sqrt(x) if exponent == 0.5 else 1 / sqrt(x)
    if exponent in (1, 2, 3) and x.dtype is not DType.bool:
        return x if exponent == 1 else x * x if exponent == 2 else x * x * x
    return power(x, node.tensor(exponent, x.dtype))
