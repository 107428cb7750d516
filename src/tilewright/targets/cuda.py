"""NVIDIA GPUs from Turing on, through LLVM's NVPTX."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from tilewright.base.kernel_blocks import READS_BLOCK
from tilewright.ir import tile
from tilewright.kernels.gpu.machine import GpuMachine
from tilewright.runtime.drivers.cuda import driver_miscompiles_unrolled_loops
from tilewright.runtime.program import Binary
from tilewright.targets.gpu import GpuTarget, row_of
from tilewright.targets.llvm.backend import optimised, target_machine
from tilewright.targets.llvm.cuda_emitter import CudaEmitter
from tilewright.targets.llvm.hopper_emitter import HopperEmitter
from tilewright.targets.tensor_cores import tensor_cores

KIB = 1024
FIRST_DEPENDENT_LAUNCH = 90


_ARCHITECTURES = {
    # the first PTX version that has it, a workgroup's shared memory in KiB, typical multiprocessors
    "sm_75": (65, 64, 40),
    "sm_80": (70, 163, 108),
    "sm_86": (71, 99, 82),
    "sm_87": (74, 163, 16),
    "sm_89": (78, 99, 128),
    "sm_90": (78, 227, 132),
    "sm_90a": (80, 227, 132),
    "sm_100": (86, 227, 148),
    "sm_103": (88, 227, 148),
    "sm_120": (87, 99, 170),
    "sm_121": (88, 99, 48),
}


@dataclass(frozen=True)
class CudaTarget(GpuTarget):
    ptx_version: int
    driver = "cuda"

    def may_unroll(self) -> bool:
        """Drivers before CUDA 11.4 miscompile some loops that they unroll (LLVM bug 48771)."""
        return not driver_miscompiles_unrolled_loops()

    def assemble(self, op: tile.KernelOp | tile.FunctionOp, unroll: bool, dump: Path | None = None) -> bytes:
        _use_short_shared_pointers()
        machine = target_machine("nvptx64-nvidia-cuda", self.architecture, f"+ptx{self.ptx_version}")
        waits = generation(self.architecture) >= FIRST_DEPENDENT_LAUNCH
        emitter = (HopperEmitter if self.machine.warpgroups else CudaEmitter)(waits)
        emitter.add(self.checked(op))
        text = emitter.text()
        ptx = str(machine.emit_assembly(optimised(text, machine, unroll, llvm.create_context()))).encode()
        if waits:  # ptxas would move a load that is marked read-only before the wait.
            ptx = ptx.replace(b"ld.global.nc.", b"ld.global.")
        ptx += (READS_BLOCK + b"\n") * emitter.reads_block
        if dump:
            (dump / f"{op.record.name}.ll").write_text(str(optimised(text, machine, unroll)))
            (dump / f"{op.record.name}.ptx").write_bytes(ptx)
        return ptx

    def binary(self, images: tuple[bytes, ...], unroll: bool) -> Binary:
        return Binary(self.driver, self.architecture, () if unroll else ("no-unroll",), images)


@cache
def _use_short_shared_pointers() -> None:
    llvm.set_option("tilewright", "--nvptx-short-ptr")


def generation(architecture: str) -> int:
    return int(architecture.removeprefix("sm_").rstrip("a"))


def cuda_target(architecture: str) -> CudaTarget:
    version, shared, multiprocessors = row_of(_ARCHITECTURES, architecture)
    machine = GpuMachine(
        32,
        shared * KIB,
        multiprocessors,
        tensor_cores(generation(architecture)),
        copies_async=generation(architecture) >= 80,
        warpgroups=architecture == "sm_90a",
    )
    return CudaTarget(architecture, machine, version)
