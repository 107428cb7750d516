"""AMD GPUs, through LLVM's AMDGPU and `ld.lld`."""

import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tilewright.base.dtypes import DType
from tilewright.base.errors import Error
from tilewright.ir import tile
from tilewright.kernels.gpu.machine import GpuMachine, MatrixInstruction
from tilewright.runtime.drivers.rocm.driver import rocm_folder
from tilewright.runtime.program import Binary
from tilewright.targets.gpu import GpuTarget, row_of
from tilewright.targets.llvm.backend import object_code, target_machine
from tilewright.targets.llvm.rocm_emitter import RocmEmitter

SHARED_BYTES = 64 << 10
MODULE_FLAGS = '!llvm.module.flags = !{!0}\n!0 = !{i32 1, !"amdhsa_code_object_version", i32 500}'
_LINKER_ADVICE = "install lld 22 (Debian's lld-22), or set ROCM_PATH to a ROCm that has one"


def _mfma(name: str, operand: DType) -> MatrixInstruction:
    """The emitter swaps the operands, so that a thread's results lie along a row rather than a column."""
    return MatrixInstruction(
        name,
        operand,
        DType.f32,
        threads=64,
        rows=16,
        columns=16,
        depth=16,
        left=(layout := lambda thread: [(thread % 16, thread // 16 * 4 + n) for n in range(4)]),
        right=layout,
        result=layout,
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


_MFMA = _mfma("mfma.f32.16x16x16f16", DType.f16), _mfma("mfma.f32.16x16x16bf16.1k", DType.bf16)
_WMMA = (
    _wmma("wmma.f32.16x16x16.f16.v8f32.v16f16", DType.f16),
    _wmma("wmma.f32.16x16x16.bf16.v8f32.v16i16", DType.bf16),
)
_ARCHITECTURES = {
    "gfx90a": (GpuMachine(64, SHARED_BYTES, 104, _MFMA), ""),
    "gfx942": (GpuMachine(64, SHARED_BYTES, 304, _MFMA), ""),
    "gfx1100": (GpuMachine(32, SHARED_BYTES, 96, _WMMA), "+cumode,+wavefrontsize32"),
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
    return RocmTarget(architecture, *row_of(_ARCHITECTURES, architecture))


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
