"""PTX that the driver has compiled for a device."""

import re
from typing import Any

from tilewright.base.errors import Error
from tilewright.base.kernel_blocks import READS_BLOCK
from tilewright.runtime.drivers.cuda_hip.api import CallError
from tilewright.runtime.drivers.cuda_hip.executable import Function, GpuExecutable

LOG_BYTES = 4096


class CudaExecutable(GpuExecutable):
    def _kernels_in(self, image: bytes) -> list[bytes]:
        return re.findall(rb"\.entry\s+([\w$%]+)", image)

    def _compile(self, image: bytes) -> Any:
        api, log = self.context.api, bytearray(LOG_BYTES)
        option = api.module.CUjit_option
        options = [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
        try:
            module = api.cuModuleLoadDataEx(image + b"\0", len(options), options, [log, LOG_BYTES])
        except CallError as failure:
            details = log.partition(b"\0")[0].decode(errors="replace")
            raise Error(
                f"the CUDA {api.release} driver cannot load the code: {failure}\n{details}".strip()
            ) from None
        return self.context.tie(self, api.cuModuleUnload, module)

    def _function(self, image: bytes, module: Any, name: bytes) -> Function:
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
        return Function(handle, threads, shared_bytes, READS_BLOCK in image, b"griddepcontrol.wait" in image)
