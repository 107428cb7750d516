"""Sequences and optionals exist only while importing: what they hold is known by then."""

from dataclasses import dataclass
from typing import TypeAlias

from tilewright.base.dtypes import DType
from tilewright.ir.tensor import Tensor


@dataclass(frozen=True)
class TensorList:
    """A sequence."""

    dtype: DType
    items: tuple[Tensor, ...]


@dataclass(frozen=True)
class Nothing:
    """An empty optional. One that holds something is that thing itself."""


Value: TypeAlias = Tensor | TensorList | Nothing
