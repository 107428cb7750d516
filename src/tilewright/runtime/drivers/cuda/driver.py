"""The two kinds of device, which differ in what answers the driver API."""

import importlib
from collections.abc import Callable
from typing import Any

from tilewright.base.errors import Error
from tilewright.runtime import hal
from tilewright.runtime.drivers.cuda.api import Api
from tilewright.runtime.drivers.cuda.gpu import NvidiaGpu
from tilewright.runtime.drivers.cuda_hip.driver import GpuDriver
from tilewright.runtime.drivers.names import device_name


class CudaDriver(GpuDriver[NvidiaGpu]):
    family = "cuda"

    def __init__(self, kind: str, load_module: Callable[[], Any], simulated: bool = False) -> None:
        self.kind, self._load_module, self._simulated = kind, load_module, simulated

    def connect(self) -> Api:
        return Api(self._load_module())

    def open(self, index: int, threads: int | None) -> hal.Device:
        from tilewright.runtime.drivers.cuda.device import CudaDevice  # Running on a CPU need not load it.

        return CudaDevice(self.find(index))

    def _gpus(self) -> list[NvidiaGpu]:
        api = self.connect()
        api.cuInit(0)
        names = [device_name(self.kind, index) for index in range(api.cuDeviceGetCount())]
        if not names:
            raise Error("there is no NVIDIA GPU: check CUDA_VISIBLE_DEVICES, or run on the device 'cuda-sim'")
        return [NvidiaGpu(api, name, index, self._simulated) for index, name in enumerate(names)]


def _bindings() -> Any:
    try:
        return importlib.import_module("cuda.bindings.driver")
    except ImportError:
        raise Error("NVIDIA GPUs need the package cuda-bindings: pip install 'tilewright[cuda]'") from None


def _stand_in() -> Any:
    from tilewright.simulator.driver_api import SIMULATED

    return SIMULATED


CUDA = CudaDriver("cuda", _bindings)
SIMULATOR = CudaDriver("cuda-sim", _stand_in, simulated=True)
