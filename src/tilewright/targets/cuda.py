"""NVIDIA GPUs from Turing on, through LLVM's NVPTX."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from tilewright.base.kernel_blocks import READS_BLOCK
from tilewright.ir.dialects import tile
from tilewright.kernels.gpu.machine import GpuMachine
from tilewright.runtime.drivers.cuda import driver_miscompiles_unrolled_loops
from tilewright.runtime.program import Binary
from tilewright.targets.gpu import GpuTarget
from tilewright.targets.llvm.backend import optimised, target_machine
from tilewright.targets.llvm.cuda_emitter import CudaEmitter
from tilewright.targets.llvm.hopper_emitter import HopperEmitter
from tilewright.targets.nvidia_chips import find_chip
from tilewright.targets.tensor_cores import tensor_cores

KIB = 1024
FIRST_DEPENDENT_LAUNCH = 90


@dataclass(frozen=True)
class CudaTarget(GpuTarget):
    ptx_version: int
    waits: bool
    """Whether its kernels may be launched while the one before them runs."""
    driver = "cuda"

    def may_unroll(self) -> bool:
        """Drivers before CUDA 11.4 miscompile some loops that they unroll (LLVM bug 48771)."""
        return not driver_miscompiles_unrolled_loops()

    def assemble(self, op: tile.KernelOp | tile.FunctionOp, unroll: bool, dump: Path | None = None) -> bytes:
        _use_short_shared_pointers()
        machine = target_machine("nvptx64-nvidia-cuda", self.architecture, f"+ptx{self.ptx_version}")
        emitter = (HopperEmitter if self.machine.warpgroups else CudaEmitter)(self.waits)
        emitter.add(self.checked(op))
        text = emitter.text()
        ptx = str(machine.emit_assembly(optimised(text, machine, unroll, llvm.create_context()))).encode()
        if self.waits:  # ptxas would move a load that is marked read-only before the wait.
            ptx = ptx.replace(b"ld.global.nc.", b"ld.global.")
        ptx += (READS_BLOCK + b"\n") * emitter.reads_block
        if dump:
            (dump / f"{op.record.name}.ll").write_text(str(optimised(text, machine, unroll)), "utf-8")
            (dump / f"{op.record.name}.ptx").write_bytes(ptx)
        return ptx

    def binary(self, images: tuple[bytes, ...], unroll: bool) -> Binary:
        return Binary(self.driver, self.architecture, () if unroll else ("no-unroll",), images)


@cache
def _use_short_shared_pointers() -> None:
    llvm.set_option("tilewright", "--nvptx-short-ptr")


def cuda_target(name: str) -> CudaTarget:
    chip = find_chip(name)
    machine = GpuMachine(
        32,
        chip.shared * KIB,
        chip.sms,
        tensor_cores(chip.generation),
        copies_async=chip.generation >= 80,
        warpgroups=chip.architecture == "sm_90a",
    )
    return CudaTarget(chip.architecture, machine, chip.ptx_version, chip.generation >= FIRST_DEPENDENT_LAUNCH)
