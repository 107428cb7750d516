"""PyTorch's types and tensors as ours."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily

from tilewright.base.dtypes import DType
from tilewright.base.errors import Error
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import Dim, Expr
from tilewright.ir.composites.complex_numbers import Complex
from tilewright.ir.tensor import GraphBuilder, Tensor

Value: TypeAlias = Tensor | Complex
Number: TypeAlias = float | Expr | Tensor
"""A scalar argument. An integer that is known only at the call is an `Expr`, and a float is a `Tensor`."""

TORCH_TYPES = {dtype: getattr(torch, dtype.numpy_name) for dtype in DType if not dtype.is_small}
_TYPES = {theirs: ours for ours, theirs in TORCH_TYPES.items()}
_TYPES |= {torch.complex32: DType.f16, torch.complex64: DType.f32, torch.complex128: DType.f64}


def dtype_of(dtype: Any) -> DType:
    """For a complex type, that of its parts."""
    if dtype not in _TYPES:
        raise Error(f"the element type {dtype} is not supported")
    return _TYPES[dtype]


def checked(tensor: Any) -> Any:
    if not isinstance(tensor, torch.Tensor):
        raise Error(f"a value of type {type(tensor).__name__} is not supported")
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise Error("sparse and nested tensors are not supported")
    dtype_of(tensor.dtype)
    return tensor


def stored_type(tensor: Any, shape: Sequence[Dim]) -> TensorType:
    """A complex tensor has a further axis for its two parts."""
    return TensorType(dtype_of(checked(tensor).dtype), (*shape, *[2] * tensor.is_complex()))


def from_stored(stored: Tensor, like: Any) -> Value:
    return Complex.from_pairs(stored) if like.is_complex() else stored


def to_stored(value: Value) -> Tensor:
    return value.pairs() if isinstance(value, Complex) else value


@unset_fake_temporarily()  # type: ignore[untyped-decorator]
def constant(builder: GraphBuilder, tensor: Any, name: str) -> Value:
    """Through DLPack, since `Tensor.numpy` would make the user's storage impossible to resize."""
    if checked(tensor).is_meta:
        raise Error(f"'{name}' is on the meta device, so it has no data: load the weights first")
    type = stored_type(tensor, tensor.shape)
    plain = tensor.detach().cpu().resolve_conj().resolve_neg()
    plain = torch.view_as_real(plain) if plain.is_complex() else plain
    array = np.from_dlpack(plain.view(TORCH_TYPES[DType[f"i{type.dtype.bits}"]])).view(type.dtype.numpy)
    return from_stored(builder.constant(array, name), tensor)
