"""What an NVIDIA GPU is, and which code it can run."""

import re

from tilewright.base.errors import Error
from tilewright.runtime.drivers.cuda.api import Api
from tilewright.runtime.drivers.cuda_hip.driver import Gpu
from tilewright.runtime.program import Binary

FIRST_SAFE_UNROLLING = 11040
"""Older drivers miscompile some unrolled loops (LLVM bug 48771)."""
FIRST_SM_90A = 12000


class NvidiaGpu(Gpu):
    family = "cuda"
    api: Api

    def __init__(self, api: Api, name: str, index: int, simulated: bool) -> None:
        self.api, self.name, self.index, self.simulated = api, name, index, simulated
        self.handle = api.cuDeviceGet(index)
        self.model = api.cuDeviceGetName(256, self.handle).partition(b"\0")[0].decode(errors="replace")
        self.memory_bytes = api.cuDeviceTotalMem(self.handle)
        read, attribute = api.cuDeviceGetAttribute, api.module.CUdevice_attribute
        self.major: int = read(attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, self.handle)
        self.minor: int = read(attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, self.handle)
        self.multiprocessors: int = read(attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, self.handle)
        self.most_workgroups = read(attribute.CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, self.handle)
        self.shared_bytes = read(attribute.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, self.handle)
        self.architecture = f"sm_{self.major}{self.minor}"
        if self.architecture == "sm_90" and api.version >= FIRST_SM_90A:
            self.architecture = "sm_90a"

    def describe(self) -> str:
        return f"{super().describe()}, CUDA {self.api.release}"

    def check(self, binary: Binary) -> None:
        super().check(binary)
        if self.api.version < FIRST_SAFE_UNROLLING and "no-unroll" not in binary.features:
            raise Error(
                f"the CUDA {self.api.release} driver miscompiles some unrolled loops: "
                "compile with --no-unroll, or upgrade the driver to 11.4 or later"
            )

    def runs(self, architecture: str) -> bool:
        """PTX runs on later GPUs too, but with the suffix `f` only in its family, and with `a` on none."""
        if self.simulated:
            return True
        match = re.fullmatch(r"sm_([0-9]+)([0-9])([af]?)", architecture)
        if match is None:
            return False
        needed, own = (int(match[1]), int(match[2])), (self.major, self.minor)
        if match[3] == "a":
            return needed == own
        return needed <= own and (match[3] != "f" or needed[0] == self.major)
