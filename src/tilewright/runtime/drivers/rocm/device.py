"""Where an AMD GPU differs from the CUDA device: its code objects, and its 8-byte fills."""

import re
from collections.abc import Iterable
from typing import Any

from tilewright.base.errors import Error
from tilewright.base.symbolic import at_most, minimum
from tilewright.runtime.drivers.cuda.device import GpuDevice
from tilewright.runtime.drivers.cuda.executable import CudaExecutable, Function
from tilewright.runtime.drivers.cuda.operations import Memcpy, Memset, Operation
from tilewright.runtime.drivers.cuda.script import Script
from tilewright.runtime.drivers.rocm.api import MOST_THREADS_ATTRIBUTE
from tilewright.runtime.program import Binary, Fill

ADDRESS_BITS = 48


class RocmExecutable(CudaExecutable):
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

    def _function(self, module: Any, name: bytes) -> Function:
        api = self.context.api
        handle = api.cuModuleGetFunction(module, name)
        threads = api.cuFuncGetAttribute(MOST_THREADS_ATTRIBUTE, handle)
        return Function(handle, threads, self.context.gpu.shared_bytes)


class RocmScript(Script):
    def _memsets(self, fill: Fill) -> list[Operation]:
        """HIP has no strided fill of words, so a pattern with unequal halves is written once and doubled."""
        high, low = divmod(fill.pattern % 256**fill.width, 2**32)
        if fill.width < 8 or high == low:
            return super()._memsets(fill)
        first, one, total = self._place(fill.target), self._size(1), 8 * fill.count
        filled = (1 << bits for bits in range(3, ADDRESS_BITS) if not at_most(total, 1 << bits))
        copies = (
            Memcpy(first, self._place(fill.target, n), self._size(minimum(n, total - n))) for n in filled
        )
        return [Memset(first, one, low, 4), Memset(self._place(fill.target, 4), one, high, 4), *copies]


class RocmDevice(GpuDevice):
    script = RocmScript

    def load(self, binary: Binary, kernels: Iterable[str]) -> RocmExecutable:
        self._context.gpu.check(binary)
        return RocmExecutable(self._context, binary.images, kernels)
