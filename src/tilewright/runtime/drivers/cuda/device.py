"""An NVIDIA GPU as a device."""

from typing import Any

from tilewright.runtime.drivers.cuda.arrays import CudaArray, Rearranger
from tilewright.runtime.drivers.cuda.executable import CudaExecutable
from tilewright.runtime.drivers.cuda.replay import CudaReplay
from tilewright.runtime.drivers.cuda.script import CudaScript
from tilewright.runtime.drivers.cuda_hip.device import GpuDevice
from tilewright.runtime.drivers.cuda_hip.driver import Gpu


class CudaDevice(GpuDevice):
    executable, script, replay = CudaExecutable, CudaScript, CudaReplay

    def __init__(self, gpu: Gpu) -> None:
        super().__init__(gpu)
        self._rearranger = Rearranger(self._memory)

    def borrow(self, tensor: Any) -> CudaArray:
        return self._rearranger.borrow(tensor)
