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
    i2 = "int2", 1, 2
    i4 = "int4", 1, 4
    u2 = "uint2", 1, 2
    u4 = "uint4", 1, 4
    f4e2m1fn = "float4_e2m1fn", 1, 4
    f6e2m3fn = "float6_e2m3fn", 1, 6
    f6e3m2fn = "float6_e3m2fn", 1, 6
    f8e4m3fn = "float8_e4m3fn", 1, 8
    f8e4m3fnuz = "float8_e4m3fnuz", 1, 8
    f8e5m2 = "float8_e5m2", 1, 8
    f8e5m2fnuz = "float8_e5m2fnuz", 1, 8
    f8e8m0fnu = "float8_e8m0fnu", 1, 8

    def __init__(self, numpy_name: str, size: int, width: int = 0) -> None:
        self.numpy_name, self.size, self.bits = numpy_name, size, 8 * size
        self.width = width or self.bits
        """How many of its bits count: the lowest."""
        self.is_small = width > 0
        """Whether no machine computes in it, so that kernels hold it as a plain byte."""
        self.is_float = "float" in numpy_name
        self.is_integer = "int" in numpy_name
        self.is_signed = numpy_name.startswith("int")

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self is DType.bf16 or self.is_small:
            import ml_dtypes  # It takes 0.6 s to load, which most models need not wait for.

            extension: np.dtype[Any] = np.dtype(getattr(ml_dtypes, self.numpy_name))
            return extension
        return np.dtype(self.numpy_name)

    @staticmethod
    def of(dtype: DTypeLike) -> DType:
        return _of_numpy(np.dtype(dtype))

    @property
    def computed_as(self) -> DType:
        if self.is_small and self.is_integer:
            return DType.i8 if self.is_signed else DType.u8
        return DType.f32 if self.is_float and self.size < 4 else self

    @property
    def stored_as(self) -> DType:
        """The type of its elements in a kernel's memory."""
        return DType.u8 if self.is_small or self is DType.bool else self

    @property
    def lowest(self) -> float:
        """The identity of `max`."""
        if self.is_integer:
            return -(1 << self.width - 1) if self.is_signed else 0
        return -np.inf if self.is_float else False

    @property
    def highest(self) -> float:
        """The identity of `min`."""
        if self.is_integer:
            return (1 << self.width - self.is_signed) - 1
        return np.inf if self.is_float else True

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
