"""Find AMD GPUs, and say which code each can run."""

import ctypes
import os
from ctypes.util import find_library
from pathlib import Path

from tilewright.base.errors import Error
from tilewright.runtime import hal
from tilewright.runtime.drivers.cuda_hip.driver import Gpu, GpuDriver
from tilewright.runtime.drivers.names import device_name, parse_device
from tilewright.runtime.drivers.rocm.api import Hip


class AmdGpu(Gpu):
    family = "rocm"

    def __init__(self, api: Hip, index: int) -> None:
        properties = api.properties(index)
        self.api, self.index, self.handle = api, index, index
        self.name = device_name("rocm", index)
        self.model = properties.name.decode(errors="replace")
        self.memory_bytes, self.shared_bytes = properties.totalGlobalMem, properties.sharedMemPerBlock
        self.most_workgroups = 2**31 - 1
        # Modes follow the name, as in `gfx90a:sramecc+:xnack-`. Our code runs in any of them.
        self.architecture = properties.gcnArchName.decode().partition(":")[0]

    def runs(self, architecture: str) -> bool:
        return architecture == self.architecture


class RocmDriver(GpuDriver[AmdGpu]):
    kind = family = "rocm"

    def load_library(self) -> ctypes.CDLL:
        own = rocm_folder() / "lib" / "libamdhip64.so"
        try:
            return ctypes.CDLL(str(own) if own.exists() else find_library("amdhip64") or own.name)
        except OSError as failure:
            raise Error(f"AMD GPUs need HIP's library ({failure}): install ROCm, or set ROCM_PATH") from None

    def installed_architecture(self, device: str) -> str:
        kind, index = parse_device(device)
        if kind != "rocm":
            raise Error(f"the device {device!r} cannot run ROCm code: use 'rocm'")
        try:
            return self.find(index).architecture
        except Error as reason:
            raise Error(f"{reason}. To compile without a GPU, name its architecture: rocm:gfx942") from None

    def open(self, index: int, threads: int | None) -> hal.Device:
        from tilewright.runtime.drivers.rocm.device import RocmDevice  # Running on a CPU need not load it.

        return RocmDevice(self.find(index))

    def _gpus(self) -> list[AmdGpu]:
        api = Hip(self.load_library())
        try:
            api.cuInit(0)
            return [AmdGpu(api, index) for index in range(api.cuDeviceGetCount())]
        except Error as reason:
            raise Error(f"there is no usable AMD GPU: {reason}") from None


def rocm_folder() -> Path:
    return Path(os.environ.get("ROCM_PATH") or "/opt/rocm")


ROCM = RocmDriver()
