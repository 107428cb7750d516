"""AMD GPUs, through LLVM's AMDGPU and `ld.lld`."""

import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tilewright.base.dtypes import DType
from tilewright.base.errors import Error
from tilewright.ir.dialects import tile
from tilewright.kernels.gpu.machine import GpuMachine, Layout, MatrixInstruction
from tilewright.runtime.drivers.rocm.driver import rocm_folder
from tilewright.runtime.program import Binary
from tilewright.targets.gpu import GpuTarget
from tilewright.targets.llvm.backend import object_code, target_machine
from tilewright.targets.llvm.rocm_emitter import RocmEmitter

SHARED_BYTES = 64 << 10
MODULE_FLAGS = '!llvm.module.flags = !{!0}\n!0 = !{i32 1, !"amdhsa_code_object_version", i32 500}'
_LINKER_ADVICE = "install lld 22 (Debian's lld-22), or set ROCM_PATH to a ROCm that has one"


def _dealt(name: str, operand: DType, threads: int, depth: int) -> MatrixInstruction:
    """Each 16 threads hold a part of the depth, and of the results.

    The emitter swaps the operands, so that a thread's results lie along a row rather than a column.
    """

    def layout(width: int) -> Layout:
        own = 16 * width // threads
        return lambda thread: [(thread % 16, thread // 16 * own + n) for n in range(own)]

    return MatrixInstruction(
        name,
        operand,
        DType.f32,
        threads=threads,
        rows=16,
        columns=16,
        depth=depth,
        left=layout(depth),
        right=layout(depth),
        result=layout(16),
    )


def _wmma(name: str, operand: DType) -> MatrixInstruction:
    """Swapped too. The halves of a wave hold alternate results, so the columns are dealt out to match."""
    return MatrixInstruction(
        name,
        operand,
        DType.f32,
        threads=32,
        rows=16,
        columns=16,
        depth=16,
        left=lambda thread: [(thread % 16, n) for n in range(16)],
        right=lambda thread: [(thread % 2 * 8 + thread % 16 // 2, n) for n in range(16)],
        result=lambda thread: [(thread % 16, thread // 16 * 8 + n) for n in range(8)],
    )


_CDNA2 = (
    _dealt("mfma.f32.16x16x16f16", DType.f16, 64, 16),
    _dealt("mfma.f32.16x16x16bf16.1k", DType.bf16, 64, 16),
)
_CDNA4 = (
    _dealt("mfma.f32.16x16x32.f16", DType.f16, 64, 32),
    _dealt("mfma.f32.16x16x32.bf16", DType.bf16, 64, 32),
)
_RDNA3 = (
    _wmma("wmma.f32.16x16x16.f16.v8f32.v16f16", DType.f16),
    _wmma("wmma.f32.16x16x16.bf16.v8f32.v16i16", DType.bf16),
)
_RDNA4 = (
    _dealt("wmma.f32.16x16x16.f16.v8f32.v8f16", DType.f16, 32, 16),
    _dealt("wmma.f32.16x16x16.bf16.v8f32.v8i16", DType.bf16, 32, 16),
)
_CHIPS = {
    # typical compute units, and matrix instructions
    "gfx90a": (104, _CDNA2),
    "gfx942": (304, _CDNA2),
    "gfx950": (256, _CDNA4),
    "gfx1100": (96, _RDNA3),
    "gfx1101": (60, _RDNA3),
    "gfx1102": (32, _RDNA3),
    "gfx1103": (12, _RDNA3),
    "gfx1150": (16, _RDNA3),
    "gfx1151": (40, _RDNA3),
    "gfx1200": (32, _RDNA4),
    "gfx1201": (64, _RDNA4),
}


@dataclass(frozen=True)
class RocmTarget(GpuTarget):
    features: str
    driver = "rocm"

    def assemble(self, op: tile.KernelOp | tile.FunctionOp, unroll: bool, dump: Path | None = None) -> bytes:
        (emitter := RocmEmitter()).add(self.checked(op))
        image = self.code_object(f"{emitter.text()}\n{MODULE_FLAGS}", unroll, dump and dump / op.record.name)
        if dump:
            (dump / f"{op.record.name}.hsaco").write_bytes(image)
        return image

    def binary(self, images: tuple[bytes, ...], unroll: bool) -> Binary:
        return Binary(self.driver, self.architecture, (), images)

    def code_object(self, text: str, unroll: bool = True, listings: Path | None = None) -> bytes:
        if (linker := find_linker()) is None:
            raise Error(f"compiling for ROCm needs the linker ld.lld: {_LINKER_ADVICE}")
        machine = target_machine("amdgcn-amd-amdhsa", self.architecture, self.features)
        return _linked(linker, object_code(text, machine, unroll, listings))


def rocm_target(architecture: str) -> RocmTarget:
    if architecture not in _CHIPS:
        raise Error(f"unknown architecture '{architecture}'; use one of {', '.join(_CHIPS)}")
    units, instructions = _CHIPS[architecture]
    machine = GpuMachine(instructions[0].threads, SHARED_BYTES, units, instructions)
    return RocmTarget(architecture, machine, "+cumode,+wavefrontsize32" if machine.subgroup == 32 else "")


def find_linker() -> str | None:
    """A plain `ld.lld` comes last, since it may be too old."""
    names = "ld.lld-22", rocm_folder() / "llvm" / "bin" / "ld.lld", "ld.lld"
    return next(filter(None, (shutil.which(str(name)) for name in names)), None)


def _linked(linker: str, relocatable: bytes) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernels.o").write_bytes(relocatable)
        command = [os.path.abspath(linker), "-shared", "--no-undefined", "kernels.o", "-o", "kernels.hsaco"]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if result.returncode:
            reason = result.stderr.strip()
            raise Error(
                f"{linker} could not link the kernels ({reason}), and may be too old: {_LINKER_ADVICE}"
            )
        return Path(folder, "kernels.hsaco").read_bytes()
