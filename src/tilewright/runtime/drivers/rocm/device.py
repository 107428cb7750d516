"""An AMD GPU as a device: its code objects, and its 8-byte fills."""

import re
from typing import Any

from tilewright.base.errors import Error
from tilewright.base.symbolic import at_most, minimum
from tilewright.runtime.drivers.cuda_hip.device import GpuDevice
from tilewright.runtime.drivers.cuda_hip.executable import Function, GpuExecutable
from tilewright.runtime.drivers.cuda_hip.operations import Memcpy, Memset, Operation
from tilewright.runtime.drivers.cuda_hip.script import Script
from tilewright.runtime.drivers.rocm.api import MOST_THREADS_ATTRIBUTE
from tilewright.runtime.program import Fill

ADDRESS_BITS = 48


class RocmExecutable(GpuExecutable):
    def _kernels_in(self, image: bytes) -> list[bytes]:
        """Each has a descriptor, whose symbol ends in `.kd`."""
        return re.findall(rb"(\w+)\.kd\b", image)

    def _compile(self, image: bytes) -> Any:
        api = self.context.api
        try:
            module = api.cuModuleLoadData(image)
        except Error as failure:
            raise Error(f"{failure}: the code object has version 5, which may need a newer ROCm") from None
        # HIP may read the image for as long as the module is loaded.
        return self.context.tie(self, lambda held: api.cuModuleUnload(held[0]), (module, image))[0]

    def _function(self, image: bytes, module: Any, name: bytes) -> Function:
        api = self.context.api
        handle = api.cuModuleGetFunction(module, name)
        threads = api.cuFuncGetAttribute(MOST_THREADS_ATTRIBUTE, handle)
        return Function(handle, threads, self.context.gpu.shared_bytes)


class RocmScript(Script):
    def _uneven_fill(self, fill: Fill, low: int, high: int) -> list[Operation]:
        """HIP has no strided fill of words, so the value is written once and doubled."""
        first, one, total = self._place(fill.target), self._size(1), 8 * fill.count
        filled = (1 << bits for bits in range(3, ADDRESS_BITS) if not at_most(total, 1 << bits))
        copies = (
            Memcpy(first, self._place(fill.target, n), self._size(minimum(n, total - n))) for n in filled
        )
        return [Memset(first, one, low, 4), Memset(self._place(fill.target, 4), one, high, 4), *copies]


class RocmDevice(GpuDevice):
    executable, script = RocmExecutable, RocmScript
