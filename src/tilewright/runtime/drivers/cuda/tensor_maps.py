"""Tensor maps, which CUDA encodes from a replay's words."""

import ctypes
from collections.abc import Sequence
from ctypes import c_int, c_size_t, c_uint32

from tilewright.runtime.drivers.cuda.api import Api

MOST_ELEMENTS = 2**31 - 1
"""Along one axis, since a kernel names a box by signed 32-bit coordinates."""

_ENCODE = ctypes.CFUNCTYPE(c_int, c_size_t, c_int, c_uint32, *[c_size_t] * 5, *[c_int] * 4)
_ONES = (ctypes.c_uint64 * 5)(*[1] * 5)
_SMALLEST_STRIDES = (ctypes.c_uint64 * 4)(*[16] * 4)
_UNIT_STEPS = (c_uint32 * 5)(*[1] * 5)


class MapEncoder:
    """From the word `first` on stand the tensor's address, its sizes, and its strides."""

    def __init__(self, api: Api, first: int, box: Sequence[int]) -> None:
        """A map must lie at a multiple of 64 bytes, which those that cuda-bindings makes do not."""
        self._encode, cuda = api.native("cuTensorMapEncodeTiled", 12000, _ENCODE), api.module
        self._box, self._rank = (c_uint32 * len(box))(*box), len(box)
        self.reads = range(first, first + 2 * len(box))
        self._type = int(cuda.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_UINT16)
        self._rest = (
            ctypes.addressof(self._box),
            ctypes.addressof(_UNIT_STEPS),
            int(cuda.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE),
            int(cuda.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B),
            int(cuda.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B),
            int(cuda.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        )

    def encode(self, target: int, words: memoryview, words_address: int, anywhere: int) -> None:
        """CUDA refuses a size of 0. Nothing is copied then, so one element at any address will do."""
        first, rank = self.reads.start, self._rank
        if 0 in words[first + 1 : first + 1 + rank]:
            tensor = anywhere, ctypes.addressof(_ONES), ctypes.addressof(_SMALLEST_STRIDES)
        else:
            sizes = words_address + 8 * (first + 1)
            tensor = words[first], sizes, sizes + 8 * rank
        self._encode(target, self._type, rank, *tensor, *self._rest)
