"""PTX that the driver has compiled for a device."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from tilewright.base.errors import Error
from tilewright.base.kernel_blocks import READS_BLOCK
from tilewright.runtime import hal
from tilewright.runtime.drivers.cuda.api import CudaError
from tilewright.runtime.drivers.cuda.context import Context

LOG_BYTES = 4096


class Function(NamedTuple):
    handle: Any
    most_threads: int
    most_shared_bytes: int
    reads_block: bool = False
    waits: bool = False
    """Whether it waits for the kernel before it, and so may be launched while that runs."""


class CudaExecutable(hal.Executable):
    """Only the images that hold a wanted kernel are compiled."""

    def __init__(self, context: Context, images: Iterable[bytes], kernels: Iterable[str]) -> None:
        self.context = context
        self.functions: dict[str, Function] = {}
        wanted = {name.encode() for name in kernels}
        with context:
            for image in images:
                if held := wanted.intersection(self._kernels_in(image)):
                    module = self._compile(image)
                    for name in held:
                        self.functions[name.decode()] = self._function(module, name)._replace(
                            reads_block=READS_BLOCK in image, waits=b"griddepcontrol.wait" in image
                        )
                    wanted -= held
        if wanted:
            raise Error(f"the code has no kernel {min(wanted).decode()!r}: compile the model again")

    def _kernels_in(self, image: bytes) -> list[bytes]:
        return re.findall(rb"\.entry\s+([\w$%]+)", image)

    def _compile(self, image: bytes) -> Any:
        api, log = self.context.api, bytearray(LOG_BYTES)
        option = api.module.CUjit_option
        options = [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
        try:
            module = api.cuModuleLoadDataEx(image + b"\0", len(options), options, [log, LOG_BYTES])
        except CudaError as failure:
            details = log.partition(b"\0")[0].decode(errors="replace")
            raise Error(
                f"the CUDA {api.release} driver cannot load the code: {failure}\n{details}".strip()
            ) from None
        return self.context.tie(self, api.cuModuleUnload, module)

    def _function(self, module: Any, name: bytes) -> Function:
        api = self.context.api
        attribute = api.module.CUfunction_attribute
        handle = api.cuModuleGetFunction(module, name)
        static_bytes = api.cuFuncGetAttribute(attribute.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, handle)
        shared_bytes = self.context.gpu.shared_bytes - static_bytes
        # Beyond 48 KB a kernel must opt in. This sets a limit only: each launch says what it uses.
        api.cuFuncSetAttribute(
            handle, attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes
        )
        threads = api.cuFuncGetAttribute(attribute.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, handle)
        return Function(handle, threads, shared_bytes)
