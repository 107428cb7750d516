"""A libcuda.so that hands each call to the simulator, so that C code can run PTX without a GPU."""

import ctypes
from ctypes import c_int32, c_uint64

from support.exports import command

from tilewright.simulator.driver_api import DriverApi

CALLS = {
    # A parameter is a word, an integer of 32, 16 or 8 bits, a handle, text, or an attribute of a device
    # or a function. A capital is the address of the result.
    "cuInit": "i",
    "cuDriverGetVersion": "I",
    "cuGetErrorString": "",
    "cuDeviceGet": "Ii",
    "cuDeviceGetAttribute": "Idh",
    "cuDevicePrimaryCtxRetain": "Wh",
    "cuDevicePrimaryCtxRelease_v2": "h",
    "cuCtxPushCurrent_v2": "h",
    "cuCtxPopCurrent_v2": "W",
    "cuStreamCreate": "Wi",
    "cuStreamDestroy_v2": "h",
    "cuStreamSynchronize": "h",
    "cuModuleLoadData": "Wt",
    "cuModuleUnload": "h",
    "cuModuleGetFunction": "Wht",
    "cuFuncGetAttribute": "Ifh",
    "cuFuncSetAttribute": "hfi",
    "cuMemAlloc_v2": "Ww",
    "cuMemFree_v2": "w",
    "cuMemcpyHtoDAsync_v2": "wwwh",
    "cuMemcpyDtoHAsync_v2": "wwwh",
    "cuMemcpyDtoDAsync_v2": "wwwh",
    "cuMemsetD8Async": "wbwh",
    "cuMemsetD16Async": "wswh",
    "cuMemsetD32Async": "wiwh",
    "cuTensorMapEncodeTiled": "wiiwwwwwiiii",
    "cuLaunchKernel": "hiiiiiiihww",
}
_Answer = ctypes.CFUNCTYPE(c_int32, ctypes.c_char_p, ctypes.POINTER(c_uint64))


class SimulatedLibcuda:
    def __init__(self, folder):
        lines = ["int (*answer)(const char *, long *);"]
        for name, kinds in CALLS.items():
            words = [f"a{n}" for n in range(len(kinds) or 2)]
            call = f'answer("{name}", (long[]){{{", ".join(words)}}})'
            lines.append(f"int {name}({', '.join(f'long {each}' for each in words)}) {{ return {call}; }}")
        folder.mkdir(parents=True)
        (folder / "libcuda.c").write_text("\n".join(lines))
        command("cc", "-shared", "-fPIC", "libcuda.c", "-o", "libcuda.so", cwd=folder)
        self.path, self.api, self.handles, self.calls = folder / "libcuda.so", DriverApi(), [None], []
        self.callback, self.reason = _Answer(self.answer), ctypes.create_string_buffer(512)
        slot = ctypes.c_void_p.in_dll(ctypes.CDLL(self.path), "answer")
        slot.value = ctypes.cast(self.callback, ctypes.c_void_p).value

    def answer(self, symbol, words):
        kinds, name = CALLS[symbol.decode()], symbol.decode().removesuffix("_v2")
        if name == "cuGetErrorString":
            c_uint64.from_address(words[1]).value = ctypes.addressof(self.reason)
            return 0
        try:
            arguments = [self.decoded(kind, words[n]) for n, kind in enumerate(kinds) if kind.islower()]
            self.calls.append((name, *arguments))
            status, *results = getattr(self, name, getattr(self.api, name, None))(*arguments)
        except Exception as fault:  # ctypes would only print it.
            self.reason.value = repr(fault).encode()[:500]
            return 999
        if status:
            self.reason.value = self.api.cuGetErrorString(status)[1][:500]
        elif results:
            if not isinstance(value := results[0], int):
                self.handles.append(value)
                value = len(self.handles) - 1
            (c_int32 if kinds[0] == "I" else c_uint64).from_address(words[0]).value = value
        return int(status)

    def decoded(self, kind, word):
        if kind == "t":
            return ctypes.string_at(word)
        number = word % (1 << {"w": 64, "s": 16, "b": 8}.get(kind, 32))
        api = self.api
        convert = {"h": self.handles.__getitem__, "d": api.CUdevice_attribute, "f": api.CUfunction_attribute}
        return convert.get(kind, int)(number)

    def cuModuleLoadData(self, image):
        return self.api.cuModuleLoadDataEx(image + b"\0", 0, [], [])

    def cuMemcpyHtoDAsync(self, target, source, size, stream):
        """The simulator copies only pinned memory. CUDA stages other memory, and may wait to do so."""
        status = self.api.cuStreamSynchronize(stream)
        ctypes.memmove(self.api.memory.view(target, size).ctypes.data, source, size)
        return status

    def cuMemcpyDtoHAsync(self, target, source, size, stream):
        status = self.api.cuStreamSynchronize(stream)
        ctypes.memmove(target, self.api.memory.view(source, size).ctypes.data, size)
        return status
