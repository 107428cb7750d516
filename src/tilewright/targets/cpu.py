"""x86-64 and Arm processors, through LLVM."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
from xdsl.passes import ModulePass

from tilewright.base.errors import Error
from tilewright.ir.dialects import tile
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.cpu.generate import GENERATORS
from tilewright.kernels.cpu.instructions import INSTRUCTIONS
from tilewright.kernels.cpu.machine import CpuMachine
from tilewright.kernels.cpu.prepare_dots import PrepareDots
from tilewright.kernels.cpu.winograd_schedule import choose_winograd
from tilewright.kernels.generators import Form
from tilewright.kernels.knobs import Knobs
from tilewright.processes.cores import usable_cores
from tilewright.runtime.drivers.cpu.processor import host_features, host_triple
from tilewright.runtime.program import Binary
from tilewright.system import HOST
from tilewright.targets.llvm.backend import object_code, target_machine
from tilewright.targets.llvm.cpu_emitter import CpuEmitter
from tilewright.targets.llvm.old_x86_emitter import OldX86Emitter
from tilewright.targets.target import Target

KIB = 1024


@dataclass(frozen=True)
class CpuTarget(Target):
    """Code uses only `features`, which are checked when it is loaded. `tuning` only orders instructions."""

    triple: str
    baseline: str
    features: tuple[str, ...]
    machine: CpuMachine
    family: str
    """The feature that names its vectors in a tuning database."""
    tuning: str = "generic"
    installed_cores: int | None = None
    """Of this machine. They name it in a tuning database, however many of them a process may use."""
    driver = "cpu"
    generators = GENERATORS
    has_vectors = narrows_weights = True

    @property
    def identity(self) -> str:
        machine = self.machine
        vectors = f"{8 * machine.vector_bytes}-bit {self.family}"
        cores = self.installed_cores or machine.cores
        return f"cpu {self.tuning}, {vectors}, {machine.l2_bytes // KIB} KiB L2, {cores} cores"

    @property
    def layout_passes(self) -> Sequence[ModulePass]:
        return [PrepareDots(each.name) for each in self.machine.instructions if each.left.size == 1][:1]

    @property
    def wants_small_pairs(self) -> bool:
        return any(each.pairs for each in self.machine.instructions)

    @property
    def threads(self) -> int:
        return self.machine.cores

    def choose_form(self, product: Contraction, knobs: Knobs) -> Form | None:
        return choose_winograd(product, self.machine, knobs)

    def with_instruction(self, name: str, *features: str) -> "CpuTarget":
        """It is preferred to those that the target has."""
        machine = replace(self.machine, instructions=(INSTRUCTIONS[name], *self.machine.instructions))
        return replace(self, features=(*self.features, *features), machine=machine)

    def llvm_machine(self) -> Any:
        return target_machine(self.triple, self.baseline, ",".join(f"+{name}" for name in self.features))

    def assemble(self, op: tile.KernelOp | tile.FunctionOp, unroll: bool, dump: Path | None = None) -> bytes:
        return object_code(self.emit([op]), self.llvm_machine(), unroll, dump and dump / op.record.name)

    def binary(self, images: tuple[bytes, ...], unroll: bool) -> Binary:
        return Binary(self.driver, self.triple, self.features, images)

    def emit(self, code: Sequence[tile.KernelOp | tile.FunctionOp]) -> str:
        emitter = (CpuEmitter if self.machine.fuses else OldX86Emitter)(
            self.machine, self.features, self.tuning
        )
        for op in code:
            emitter.add(op)
        return emitter.text()


_X86, _ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
_V2 = "sse2", "sse3", "ssse3", "sse4.1", "sse4.2", "popcnt"
_V3 = "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe"
_V4 = *_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"
_AVX2 = CpuTarget(_X86, "x86-64-v3", _V3, CpuMachine(32, 16, 512 * KIB, 8), "movbe")
_AVX512 = CpuTarget(_X86, "x86-64-v4", _V4, CpuMachine(64, 32, 1024 * KIB, 8, permutes=True), "avx512vl")
NEON = CpuTarget(_ARM, "generic", ("neon",), CpuMachine(16, 32, 1024 * KIB, 8, by_element=True), "neon")
_SSE2 = CpuTarget(_X86, "x86-64", ("sse2",), CpuMachine(16, 16, 256 * KIB, 8, fuses=False), "sse2")
SSE2 = _SSE2.with_instruction("pmaddwd128")
SSE4 = replace(SSE2, baseline="x86-64-v2", features=_V2, family="sse4.2")
AVX = CpuTarget(_X86, "x86-64-v2", (*_V2, "avx"), replace(_SSE2.machine, vector_bytes=32), "avx")
AVX2 = _AVX2.with_instruction("pmaddwd256").with_instruction("pmaddubsw256")
AVX512 = _AVX512.with_instruction("pmaddwd512").with_instruction("pmaddubsw512")
AVX2_VNNI = replace(_AVX2, family="avxvnni").with_instruction("vpdpbusd", "avxvnni")
AVX512_VNNI = replace(_AVX512, family="avx512vnni").with_instruction("vpdpbusd", "avx512vnni")
AVX512_BF16 = AVX512_VNNI.with_instruction("vdpbf16ps", "avx512bf16")
AMX = AVX512_BF16.with_instruction("tdpbusd", "amx-tile", "amx-int8").with_instruction(
    "tdpbf16ps", "amx-bf16"
)
NEON_DOT = replace(NEON, family="dotprod").with_instruction("sdot", "dotprod")
NEON_MATRICES = NEON_DOT.with_instruction("smmla", "i8mm").with_instruction("bfmmla", "bf16")

_X86_FAMILIES = AMX, AVX512_BF16, AVX512_VNNI, AVX512, AVX2_VNNI, AVX2, AVX, SSE4, SSE2
_ARM_FAMILIES = NEON_MATRICES, NEON_DOT, NEON
"""Best first."""

_PROCESSORS = {
    name: replace(family, tuning=name)
    for family, names in [
        (SSE2, "x86-64"),
        (SSE4, "x86-64-v2 nehalem westmere silvermont goldmont tremont"),
        (AVX, "sandybridge ivybridge"),
        (AVX2, "x86-64-v3 haswell broadwell skylake znver1 znver2 znver3"),
        (AVX2_VNNI, "alderlake raptorlake meteorlake"),
        (AVX512, "x86-64-v4 skylake-avx512"),
        (AVX512_VNNI, "cascadelake icelake-server"),
        (AVX512_BF16, "znver4 znver5"),
        (AMX, "sapphirerapids emeraldrapids graniterapids"),
        (NEON, "cortex-a53 cortex-a72"),
        (NEON_DOT, "cortex-a76 cortex-a78 neoverse-n1 apple-m1"),
        (NEON_MATRICES, "neoverse-n2 neoverse-v1 neoverse-v2 apple-m2 apple-m3 apple-m4"),
    ]
    for name in names.split()
}


def cpu_target(name: str) -> CpuTarget:
    """A processor by LLVM's name for it, or with no name this machine's."""
    return _named(name) if name else _host_target()


def best_first(names: Sequence[str]) -> list[str]:
    """Of processors that need the same features only the first is kept, as no other could be chosen."""
    first = {_named(name).features: name for name in reversed(names)}
    return [first[each.features] for each in _X86_FAMILIES + _ARM_FAMILIES if each.features in first]


def _named(name: str) -> CpuTarget:
    if planned := re.fullmatch(r"([^,]*?) *, *cores *= *([1-9][0-9]{0,3})", name):
        target = _named(planned[1])
        return replace(target, machine=replace(target.machine, cores=int(planned[2])))
    if name not in _PROCESSORS:
        raise Error(
            f"unknown processor '{name}'; use one of {', '.join(_PROCESSORS)}, perhaps with ',cores=N'"
        )
    return _PROCESSORS[name]


def _host_target() -> CpuTarget:
    triple, present = host_triple(), host_features()
    families = _ARM_FAMILIES if triple.startswith(("aarch64", "arm64")) else _X86_FAMILIES
    family = next((each for each in families if present.issuperset(each.features)), families[-1])
    machine = replace(family.machine, cores=usable_cores())
    machine = replace(machine, l2_bytes=HOST.level2_bytes() or machine.l2_bytes)
    return replace(
        family,
        triple=triple,
        machine=machine,
        tuning=llvm.get_host_cpu_name(),
        installed_cores=os.cpu_count(),
    )
