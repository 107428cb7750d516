"""libamdhip64, under the names of the CUDA calls that it mirrors. No return code goes unchecked."""

import ctypes
import threading
from collections.abc import Callable
from ctypes import c_char_p, c_float, c_int, c_size_t, c_ubyte, c_uint, c_ushort, c_void_p
from typing import TYPE_CHECKING, Any, NamedTuple

from tilewright.runtime.drivers.cuda_hip.api import CallError

MOST_THREADS_ATTRIBUTE = 0

_NO_GPU = "fit an AMD GPU, and check HIP_VISIBLE_DEVICES and that you may use /dev/kfd"
_ADVICE = {
    "hipErrorNoDevice": _NO_GPU,
    "hipErrorInvalidDevice": _NO_GPU,
    "hipErrorOutOfMemory": "use smaller inputs, or free some memory on the GPU",
    "hipErrorInvalidConfiguration": "a launch must have fewer than 2**32 threads, so use smaller inputs",
    "hipErrorIllegalAddress": "this process cannot use the GPU again, so restart it",
}


class Properties(ctypes.Structure):
    """The `hipDeviceProp_t` of HIP 5. Later libraries keep it for the plain `hipGetDeviceProperties`."""

    _fields_ = (
        ("name", ctypes.c_char * 256),
        ("totalGlobalMem", c_size_t),
        ("sharedMemPerBlock", c_size_t),
        ("_before", ctypes.c_char * 124),
        ("gcnArchName", ctypes.c_char * 256),
        ("_after", ctypes.c_char * 140),
    )


class Call(NamedTuple):
    name: str
    parameters: tuple[Any, ...] = ()
    result: Any = None
    """It comes back through a pointer before the parameters."""


_COPY = c_void_p, c_void_p, c_size_t, c_void_p
CALLS = {
    "cuInit": Call("hipInit", (c_uint,)),
    "cuDeviceGetCount": Call("hipGetDeviceCount", (), c_int),
    "cuStreamCreate": Call("hipStreamCreateWithFlags", (c_uint,), c_void_p),
    "cuStreamDestroy": Call("hipStreamDestroy", (c_void_p,)),
    "cuStreamSynchronize": Call("hipStreamSynchronize", (c_void_p,)),
    "cuEventCreate": Call("hipEventCreateWithFlags", (c_uint,), c_void_p),
    "cuEventDestroy": Call("hipEventDestroy", (c_void_p,)),
    "cuEventRecord": Call("hipEventRecord", (c_void_p, c_void_p)),
    "cuEventSynchronize": Call("hipEventSynchronize", (c_void_p,)),
    "cuEventElapsedTime": Call("hipEventElapsedTime", (c_void_p, c_void_p), c_float),
    "cuMemAlloc": Call("hipMalloc", (c_size_t,), c_void_p),
    "cuMemFree": Call("hipFree", (c_void_p,)),
    "cuMemHostAlloc": Call("hipHostMalloc", (c_size_t, c_uint), c_void_p),
    "cuMemFreeHost": Call("hipHostFree", (c_void_p,)),
    "cuMemcpyHtoDAsync": Call("hipMemcpyHtoDAsync", _COPY),
    "cuMemcpyDtoHAsync": Call("hipMemcpyDtoHAsync", _COPY),
    "cuMemcpyDtoDAsync": Call("hipMemcpyDtoDAsync", _COPY),
    "cuMemsetD8Async": Call("hipMemsetD8Async", (c_void_p, c_ubyte, c_size_t, c_void_p)),
    "cuMemsetD16Async": Call("hipMemsetD16Async", (c_void_p, c_ushort, c_size_t, c_void_p)),
    "cuMemsetD32Async": Call("hipMemsetD32Async", (c_void_p, c_int, c_size_t, c_void_p)),
    "cuModuleLoadData": Call("hipModuleLoadData", (c_char_p,), c_void_p),
    "cuModuleUnload": Call("hipModuleUnload", (c_void_p,)),
    "cuModuleGetFunction": Call("hipModuleGetFunction", (c_void_p, c_char_p), c_void_p),
    "cuFuncGetAttribute": Call("hipFuncGetAttribute", (c_uint, c_void_p), c_int),
    "cuLaunchKernel": Call("hipModuleLaunchKernel", (c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p)),
    "properties": Call("hipGetDeviceProperties", (c_int,), Properties),
    "current_device": Call("hipGetDevice", (), c_int),
    "use_device": Call("hipSetDevice", (c_int,)),
}


class _Earlier(threading.local):
    def __init__(self) -> None:
        self.devices: list[int] = []


class Hip:
    """HIP has deprecated contexts for a thread's current device, so a context is a device's index."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library, self._earlier = library, _Earlier()
        library.hipGetErrorName.restype = c_char_p
        for name, call in CALLS.items():
            setattr(self, name, self._checked(call))

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Callable[..., Any]: ...

    def cuDevicePrimaryCtxRetain(self, index: int) -> int:
        return index

    def cuDevicePrimaryCtxRelease(self, index: int) -> None:
        """Nothing was retained."""

    def cuCtxPushCurrent(self, index: int) -> None:
        earlier = self.current_device()
        self.use_device(index)
        self._earlier.devices.append(earlier)

    def cuCtxPopCurrent(self) -> None:
        self.use_device(self._earlier.devices.pop())

    def _checked(self, call: Call) -> Callable[..., Any]:
        library, function = self._library, self._library[call.name]
        function.argtypes = [ctypes.POINTER(call.result)] * bool(call.result) + [*call.parameters]

        def checked(*arguments: Any) -> Any:
            results = [call.result()] if call.result else []
            if status := function(*results, *arguments):
                library.hipGetLastError()  # Cleared, or another library would take it for its own.
                name = library.hipGetErrorName(status).decode()
                advice = f": {_ADVICE[name]}" if name in _ADVICE else ""
                raise CallError(f"{call.name} failed with {name}{advice}", status)
            return getattr(results[0], "value", results[0]) if results else None

        return checked
