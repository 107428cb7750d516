"""View other libraries' tensors as NumPy arrays, bfloat16 included."""

import ctypes
from typing import Any

import numpy as np

from tilewright.base.dtypes import Array, DType

_UNSIGNED, _BFLOAT = 1, 4
_TYPE_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}
"""Where `dl_tensor.dtype.code` lies in dlpack.h's `DLManagedTensor` and `DLManagedTensorVersioned`."""

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Relabelled:
    """NumPy refuses bfloat16, so this exports it as unsigned integers."""

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor
        self.is_bfloat = False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.tensor.__dlpack__(**options)
        name = _capsule_name(capsule)
        code = ctypes.c_uint8.from_address(_capsule_pointer(capsule, name) + _TYPE_CODE_OFFSETS[name])
        if code.value == _BFLOAT:
            code.value, self.is_bfloat = _UNSIGNED, True
        return capsule


def from_dlpack(tensor: Any) -> Array:
    exporter = _Relabelled(tensor)
    array = np.from_dlpack(exporter)
    return array.view(DType.bf16.numpy) if exporter.is_bfloat else array
