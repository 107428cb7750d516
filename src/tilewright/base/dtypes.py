"""Element types."""

from __future__ import annotations

from enum import Enum
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tilewright.base.cached import cached_property
from tilewright.base.errors import Error

Array = NDArray[Any]


class DType(Enum):
    """A type as it is stored. `computed_as` is the type that arithmetic on it uses."""

    bool = "bool", 1
    i8 = "int8", 1
    i16 = "int16", 2
    i32 = "int32", 4
    i64 = "int64", 8
    u8 = "uint8", 1
    u16 = "uint16", 2
    u32 = "uint32", 4
    u64 = "uint64", 8
    f16 = "float16", 2
    bf16 = "bfloat16", 2
    f32 = "float32", 4
    f64 = "float64", 8

    def __init__(self, numpy_name: str, size: int) -> None:
        self.numpy_name, self.size, self.bits = numpy_name, size, 8 * size
        self.is_float = "float" in numpy_name
        self.is_integer = "int" in numpy_name
        self.is_signed = numpy_name.startswith("int")

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self is DType.bf16:
            import ml_dtypes  # It takes 0.6 s to load, which most models need not wait for.

            bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
            return bfloat16
        return np.dtype(self.numpy_name)

    @staticmethod
    def of(dtype: DTypeLike) -> DType:
        return _of_numpy(np.dtype(dtype))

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


BY_NUMPY_NAME = {dtype.numpy_name: dtype for dtype in DType}


@cache
def _of_numpy(dtype: np.dtype[Any]) -> DType:
    if dtype.name not in BY_NUMPY_NAME or not dtype.isnative:
        raise Error(f"the element type {dtype} is not supported")
    return BY_NUMPY_NAME[dtype.name]
