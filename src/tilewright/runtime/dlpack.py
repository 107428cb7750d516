"""View other libraries' tensors: as NumPy arrays on the host, whatever their type, or where they lie."""

import ctypes
import math
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from tilewright.base.dtypes import BY_NUMPY_NAME, Array, DType

CUDA, EXTENSION, CUDA_MANAGED = 2, 12, 13
_HOST_KINDS = (1, 3, 11)
"""dlpack.h's `DLDeviceType` for ordinary memory, and for memory that CUDA or ROCm has pinned."""
_UNSIGNED = 1
_BEYOND_NUMPY = {
    (4, 16): DType.bf16,
    (10, 8): DType.f8e4m3fn,
    (11, 8): DType.f8e4m3fnuz,
    (12, 8): DType.f8e5m2,
    (13, 8): DType.f8e5m2fnuz,
    (14, 8): DType.f8e8m0fnu,
}
"""By `DLDataTypeCode` and bits."""
_TYPE_NAMES = {0: "int{}", _UNSIGNED: "uint{}", 2: "float{}", 6: "bool"}
_VERSIONED = b"dltensor_versioned"
_FLAGS_OFFSET, _TENSOR_OFFSET = 24, 32
"""In `DLManagedTensorVersioned`. A `DLManagedTensor` starts with its tensor."""
_READ_ONLY, _IS_COPIED = 1, 2

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


def _open(capsule: Any) -> tuple[_DLTensor, int]:
    """The tensor in a capsule, and its flags."""
    name = _capsule_name(capsule)
    start = _capsule_pointer(capsule, name)
    if name == b"dltensor":
        return _DLTensor.from_address(start), 0
    if name != _VERSIONED or ctypes.c_uint32.from_address(start).value != 1:
        raise BufferError("its capsule is of an unknown kind or version")
    flags = ctypes.c_uint64.from_address(start + _FLAGS_OFFSET).value
    return _DLTensor.from_address(start + _TENSOR_OFFSET), flags


class _Relabelled:
    """Exports a type that NumPy would refuse as unsigned integers."""

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor
        self.dtype: DType | None = None

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.tensor.__dlpack__(**options)
        described, _ = _open(capsule)
        if dtype := _BEYOND_NUMPY.get((described.code, described.bits)):
            described.code, self.dtype = _UNSIGNED, dtype
        return capsule


def from_dlpack(tensor: Any) -> Array:
    exporter = _Relabelled(tensor)
    array = np.from_dlpack(exporter)
    return array.view(exporter.dtype.numpy) if exporter.dtype else array


def is_on_host(tensor: Any) -> bool:
    return not hasattr(tensor, "__dlpack_device__") or tensor.__dlpack_device__()[0] in _HOST_KINDS


def on_another_device(tensor: Any, device: str) -> BufferError:
    kind, index = tensor.__dlpack_device__()
    place = f"'cuda:{index}'" if kind in (CUDA, CUDA_MANAGED) else f"a device of DLPack type {int(kind)}"
    return BufferError(f"it is on {place}, but the model runs on {device!r}: move it there, or to the host")


@dataclass(frozen=True)
class View:
    """A tensor in memory that the host may be unable to read. Strides are in bytes."""

    address: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    writeable: bool
    owner: object

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_contiguous(self) -> bool:
        return self._phantom().flags.c_contiguous

    def overlaps(self, other: "View") -> bool:
        return bool(np.shares_memory(self._phantom(), other._phantom()))

    def _phantom(self) -> Array:
        """An array for NumPy to reason about. Reading its elements would crash the process."""
        data = (self.address or self.dtype.itemsize, True)  # Only an empty tensor has no address.
        layout = {"shape": self.shape, "strides": self.strides, "typestr": f"|V{self.dtype.itemsize}"}
        return np.asarray(SimpleNamespace(__array_interface__={"version": 3, "data": data, **layout}))


def row_major(shape: tuple[int, ...], item_bytes: int) -> tuple[int, ...]:
    return tuple(item_bytes * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def device_view(tensor: Any, stream: int) -> View:
    """The tensor's library makes `stream` wait for the work that it has queued."""
    try:
        capsule = tensor.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # The protocol's way to reach a library from before version 1.0.
        capsule = tensor.__dlpack__(stream=stream)
    described, flags = _open(capsule)
    name = _TYPE_NAMES.get(described.code, "").format(described.bits)
    known = _BEYOND_NUMPY.get((described.code, described.bits)) or BY_NUMPY_NAME.get(name)
    dtype = known and known.numpy
    if dtype is None or described.lanes != 1 or described.bits != 8 * dtype.itemsize:
        raise BufferError(f"its element type (code {described.code}, {described.bits} bits) is not supported")
    address, shape = described.data + described.byte_offset, tuple(described.shape[: described.rank])
    if address % dtype.itemsize:
        raise BufferError("its elements are not aligned to their size: copy it")
    strides = row_major(shape, dtype.itemsize)
    if described.strides:
        strides = tuple(dtype.itemsize * stride for stride in described.strides[: described.rank])
    # A capsule that was never renamed releases the tensor when it is collected.
    return View(address, dtype, shape, strides, not flags & (_READ_ONLY | _IS_COPIED), capsule)
