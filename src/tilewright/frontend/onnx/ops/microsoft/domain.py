"""Declare the ops of `com.microsoft`, and check their inputs, for which no schema is at hand."""

from collections.abc import Callable

from tilewright.base.dtypes import DType
from tilewright.base.errors import Error
from tilewright.frontend.onnx.checks import shaped
from tilewright.frontend.onnx.registry import FunctionT, onnx_op
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor


def microsoft_op(name: str) -> Callable[[FunctionT], FunctionT]:
    return onnx_op(name, since=1, domain="com.microsoft")


def single(x: Tensor | None, what: str) -> Tensor:
    """An input that must be there, and one number."""
    if x is None:
        raise Error(f"{what} is missing")
    check(x.type.count == 1, f"{what} must be one number, not of shape {x.shape}")
    return x.reshape(())


def eight_bits(codes: Tensor | None, what: str) -> Tensor:
    if codes is None:
        raise Error(f"{what} is missing")
    check(codes.dtype in (DType.i8, DType.u8), f"{what} must be of type i8 or u8, not {codes.dtype}")
    return codes


def plus_bias(x: Tensor, bias: Tensor | None) -> Tensor:
    """Along the last axis, and in the type of `x`."""
    return x if bias is None else x + shaped(bias, "bias", x.shape[-1:]).cast(x.dtype)
