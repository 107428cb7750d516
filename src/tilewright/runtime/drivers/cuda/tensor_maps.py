"""Tensor maps, at the sizes of one run."""

from dataclasses import dataclass
from typing import Any

from tilewright.base.errors import Error
from tilewright.base.tensor_maps import TensorMap
from tilewright.runtime import hal
from tilewright.runtime.drivers.cuda.api import Api

MOST_ELEMENTS = 2**31 - 1
"""Along one axis, since a kernel names a box by signed 32-bit coordinates."""
SMALLEST_STRIDE = 16


@dataclass(frozen=True)
class SizedMap:
    binding: int | None
    """`None` for an empty tensor, whose own address may be null. Nothing is copied, so any other will do."""
    offset: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]

    def encode(self, api: Api, start: int) -> Any:
        """A `CUtensorMap` for a binding that starts at this address."""
        cuda = api.module
        return api.cuTensorMapEncodeTiled(
            cuda.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_UINT16,
            len(self.sizes),
            start + self.offset,
            [cuda.cuuint64_t(size) for size in self.sizes],
            [cuda.cuuint64_t(stride) for stride in self.strides],
            [cuda.cuuint32_t(extent) for extent in self.box],
            [cuda.cuuint32_t(1) for _ in self.box],
            cuda.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            cuda.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
            cuda.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            cuda.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )


def sized_map(tensor: TensorMap, sizes: hal.Sizes, kernel: str) -> SizedMap:
    extents = tuple(sizes[size] for size in tensor.sizes)
    if 0 in extents:  # CUDA refuses a size of 0.
        return SizedMap(None, 0, (1,) * len(extents), (SMALLEST_STRIDE,) * len(tensor.strides), tensor.box)
    if max(extents) > MOST_ELEMENTS:
        raise Error(
            f"kernel {kernel!r} reads a tensor with {max(extents):,} elements along one axis, but a tensor "
            f"map allows {MOST_ELEMENTS:,}: use smaller inputs, or compile with --target cuda:sm_90"
        )
    strides = tuple(sizes[stride] for stride in tensor.strides)
    return SizedMap(tensor.binding, sizes[tensor.offset], extents, strides, tensor.box)
