"""The enums and structs of `cuda.bindings.driver` that the stand-in knows, under NVIDIA's names."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any


class CUresult(IntEnum):
    CUDA_SUCCESS = 0
    CUDA_ERROR_INVALID_VALUE = 1
    CUDA_ERROR_OUT_OF_MEMORY = 2
    CUDA_ERROR_NOT_INITIALIZED = 3
    CUDA_ERROR_INVALID_DEVICE = 101
    CUDA_ERROR_INVALID_CONTEXT = 201
    CUDA_ERROR_INVALID_PTX = 218
    CUDA_ERROR_UNSUPPORTED_PTX_VERSION = 222
    CUDA_ERROR_INVALID_HANDLE = 400
    CUDA_ERROR_NOT_FOUND = 500
    CUDA_ERROR_NOT_READY = 600
    CUDA_ERROR_LAUNCH_FAILED = 719


class CUdevice_attribute(IntEnum):
    CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X = 5
    CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76
    CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97


class CUfunction_attribute(IntEnum):
    CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK = 0
    CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES = 1
    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8


class CUjit_option(IntEnum):
    CU_JIT_ERROR_LOG_BUFFER = 5
    CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 6


class CUstream_flags(IntEnum):
    CU_STREAM_NON_BLOCKING = 1


class CUevent_flags(IntEnum):
    CU_EVENT_DEFAULT = 0
    CU_EVENT_DISABLE_TIMING = 2


class CUmemorytype(IntEnum):
    CU_MEMORYTYPE_DEVICE = 2


class CUtensorMapDataType(IntEnum):
    CU_TENSOR_MAP_DATA_TYPE_UINT16 = 1


class CUtensorMapInterleave(IntEnum):
    CU_TENSOR_MAP_INTERLEAVE_NONE = 0


class CUtensorMapSwizzle(IntEnum):
    CU_TENSOR_MAP_SWIZZLE_128B = 3


class CUtensorMapL2promotion(IntEnum):
    CU_TENSOR_MAP_L2_PROMOTION_L2_128B = 2


class CUtensorMapFloatOOBfill(IntEnum):
    CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE = 0


class CUgraphDependencyType(IntEnum):
    CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC = 1


CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC = 1


@dataclass(slots=True)
class CUgraphEdgeData:
    from_port: int = 0
    to_port: int = 0
    type: int = 0


@dataclass(slots=True)
class CUDA_KERNEL_NODE_PARAMS:
    func: Any = None
    gridDimX: int = 0
    gridDimY: int = 0
    gridDimZ: int = 0
    blockDimX: int = 0
    blockDimY: int = 0
    blockDimZ: int = 0
    sharedMemBytes: int = 0
    kernelParams: int = 0


@dataclass(slots=True)
class CUDA_MEMSET_NODE_PARAMS:
    dst: int = 0
    pitch: int = 0
    value: int = 0
    elementSize: int = 0
    width: int = 0
    height: int = 0


@dataclass(slots=True)
class CUDA_MEMCPY3D:
    srcMemoryType: CUmemorytype | None = None
    srcDevice: int = 0
    dstMemoryType: CUmemorytype | None = None
    dstDevice: int = 0
    WidthInBytes: int = 0
    Height: int = 0
    Depth: int = 0


class Refusal(Exception):
    """A call's return code, when it is not success."""

    def __init__(self, code: CUresult, reason: str) -> None:
        super().__init__(reason)
        self.code = code


def require(condition: object, reason: str, code: CUresult = CUresult.CUDA_ERROR_INVALID_VALUE) -> None:
    if not condition:
        raise Refusal(code, reason)
