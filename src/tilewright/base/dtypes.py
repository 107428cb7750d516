"""Element types."""

from __future__ import annotations

from enum import Enum
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from tilewright.base.errors import Error

Array = NDArray[Any]


class DType(Enum):
    """A type as it is stored. `computed_as` is the type that arithmetic on it uses."""

    bool = np.bool_
    i8 = np.int8
    i16 = np.int16
    i32 = np.int32
    i64 = np.int64
    u8 = np.uint8
    u16 = np.uint16
    u32 = np.uint32
    u64 = np.uint64
    f16 = np.float16
    bf16 = ml_dtypes.bfloat16
    f32 = np.float32
    f64 = np.float64

    def __init__(self, scalar: type) -> None:
        self.numpy: np.dtype[Any] = np.dtype(scalar)
        self.size = self.numpy.itemsize
        self.bits = 8 * self.size
        self.is_float = "f" in self.name
        self.is_integer = self.numpy.kind in "iu"
        self.is_signed = self.numpy.kind == "i"

    @staticmethod
    def of(dtype: DTypeLike) -> DType:
        found = _BY_NUMPY.get(np.dtype(dtype))
        if found is None:
            raise Error(f"the element type {np.dtype(dtype)} is not supported")
        return found

    @property
    def computed_as(self) -> DType:
        return DType.f32 if self.is_float and self.size < 4 else self

    @property
    def lowest(self) -> float:
        """The identity of `max`."""
        return -np.inf if self.is_float else np.iinfo(self.numpy).min if self.is_integer else False

    @property
    def highest(self) -> float:
        """The identity of `min`."""
        return np.inf if self.is_float else np.iinfo(self.numpy).max if self.is_integer else True

    def __str__(self) -> str:
        return self.name

    __repr__ = __str__
    __hash__ = object.__hash__


_BY_NUMPY = {dtype.numpy: dtype for dtype in DType}
