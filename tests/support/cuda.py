"""Simulated CUDA devices of a test's own, and tensors on them as another library would export them."""

import ctypes
from dataclasses import replace

import numpy as np
from support.runtime_kernels import cuda_binary

from tilewright.runtime import drivers
from tilewright.runtime.drivers.cuda.driver import CudaDriver
from tilewright.runtime.model import Model

EXTENSION_DEVICE = 12

_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def plug_in(monkeypatch, api, kind="cuda-sim"):
    """Put `api` behind a device. Behind `cuda`, the driver takes it for hardware."""
    monkeypatch.setitem(drivers.DRIVERS, kind, CudaDriver(kind, lambda: api, simulated=kind == "cuda-sim"))
    return api


def on_gpu(program, device="cuda-sim", **binary):
    return Model(replace(program, binary=replace(cuda_binary(), **binary)), device)


class DeviceTensor:
    """`select(base)`, on the device. Its contents arrive only on a stream that `__dlpack__` is told of."""

    def __init__(self, api, base, select=lambda array: array):
        self.api, self.address = api, api.memory.allocate(max(base.nbytes, 1))
        self.base = api.memory.view(self.address, base.nbytes).view(base.dtype).reshape(base.shape)
        self.array = select(self.base.view())
        self._pending = base.copy()

    def __dlpack_device__(self):
        return EXTENSION_DEVICE, 0

    def __dlpack__(self, *, stream, max_version):
        if self._pending is not None:
            (waiting,) = [handle for handle in self.api.live if int(handle) == stream]
            contents, self._pending = self._pending, None
            waiting.queue.append(lambda: np.copyto(self.base, contents))
        capsule = self.array.__dlpack__(max_version=max_version)
        data = ctypes.c_size_t.from_address(_pointer(capsule, b"dltensor_versioned") + 32)
        data.value += self.address - self.base.ctypes.data
        return capsule
