"""NVIDIA GPUs through the CUDA driver API, and the simulator through the same code: docs/gpu-internals.md."""

from tilewright.base.errors import Error
from tilewright.runtime.drivers.cuda.driver import CUDA, SIMULATOR
from tilewright.runtime.drivers.cuda.gpu import FIRST_SAFE_UNROLLING, NvidiaGpu
from tilewright.runtime.drivers.names import parse_device


def installed_gpu(device: str = "cuda") -> NvidiaGpu:
    kind, index = parse_device(device)
    if kind not in (CUDA.kind, SIMULATOR.kind):
        raise Error(f"the device {device!r} cannot run CUDA code: use 'cuda' or 'cuda-sim'")
    try:
        return (CUDA if kind == CUDA.kind else SIMULATOR).find(index)
    except Error as reason:
        raise Error(f"{reason}. To compile without a GPU, name its architecture: cuda:sm_80") from None


def driver_miscompiles_unrolled_loops() -> bool:
    try:
        return CUDA.connect().version < FIRST_SAFE_UNROLLING
    except Error:
        return False
