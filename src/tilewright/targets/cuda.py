"""NVIDIA GPUs from Ampere on, through LLVM's NVPTX."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from tilewright.base.dtypes import DType
from tilewright.base.kernel_blocks import READS_BLOCK
from tilewright.base.symbolic import Dim
from tilewright.ir import tile
from tilewright.kernels.gpu.machine import GpuMachine, MatrixInstruction
from tilewright.runtime.drivers.cuda import driver_miscompiles_unrolled_loops
from tilewright.runtime.program import Binary
from tilewright.targets.gpu import GpuTarget, row_of
from tilewright.targets.llvm.backend import optimised, target_machine
from tilewright.targets.llvm.cuda_emitter import CudaEmitter
from tilewright.targets.llvm.hopper_emitter import HopperEmitter

KIB = 1024
FIRST_DEPENDENT_LAUNCH = 90


def _mma(name: str, operand: DType) -> MatrixInstruction:
    """Two m16n8 instructions side by side. A fragment is four words, each from its own 8-row matrix."""
    in_word = 4 // operand.size

    def words(thread: Dim, order: Sequence[tuple[int, int]]) -> list[tuple[Dim, Dim]]:
        return [
            (8 * half + thread // 4, (4 * deep + thread % 4) * in_word + n)
            for half, deep in order
            for n in range(in_word)
        ]

    return MatrixInstruction(
        name,
        operand,
        DType.f32,
        threads=32,
        rows=16,
        columns=16,
        depth=8 * in_word,
        left=lambda thread: words(thread, [(0, 0), (1, 0), (0, 1), (1, 1)]),
        right=lambda thread: words(thread, [(0, 0), (0, 1), (1, 0), (1, 1)]),
        result=lambda thread: [
            (n // 2 % 2 * 8 + thread // 4, n // 4 * 8 + thread % 4 * 2 + n % 2) for n in range(8)
        ],
        loads_matrices=True,
    )


TENSOR_CORES = (
    _mma("mma.m16n8k16.row.col.f32.f32", DType.f16),
    _mma("mma.m16n8k16.row.col.bf16", DType.bf16),
    _mma("mma.m16n8k8.row.col.tf32", DType.f32),
)

_ARCHITECTURES = {
    # the first PTX version that has it, a workgroup's shared memory in KiB, typical multiprocessors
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
        waits = int(self.architecture[3:].rstrip("a")) >= FIRST_DEPENDENT_LAUNCH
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


def cuda_target(architecture: str) -> CudaTarget:
    version, shared, multiprocessors = row_of(_ARCHITECTURES, architecture)
    machine = GpuMachine(
        32,
        shared * KIB,
        multiprocessors,
        TENSOR_CORES,
        copies_async=True,
        warpgroups=architecture == "sm_90a",
    )
    return CudaTarget(architecture, machine, version)
