"""x86-64 and Arm processors, through LLVM."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, ClassVar

import llvmlite.binding as llvm

from tilewright.base.dtypes import DType
from tilewright.base.errors import Error
from tilewright.graph.fuse_attention import MAX_HEAD
from tilewright.ir import tile
from tilewright.ir.primitives import Winograd
from tilewright.ir.tensor import Tensor
from tilewright.kernels.contraction import Contraction, knobs_of
from tilewright.kernels.cpu.contraction_schedule import choose_tile
from tilewright.kernels.cpu.generate import decide, generate
from tilewright.kernels.cpu.machine import CpuMachine, Dot
from tilewright.kernels.cpu.winograd_schedule import schedule_winograd, winograd_size
from tilewright.kernels.group import Group
from tilewright.kernels.knobs import Knobs
from tilewright.runtime.drivers.cpu.cores import usable_cores
from tilewright.runtime.program import Binary
from tilewright.targets.kernel_cache import cached
from tilewright.targets.llvm.backend import optimised, target_machine
from tilewright.targets.llvm.cpu_emitter import CpuEmitter
from tilewright.targets.llvm.parallel import Machine, Workers, object_code

KIB = 1024
OPS_PER_OBJECT = 12_000
"""Objects compile in parallel. This is some seconds of LLVM's time, which pays for starting a process."""


@dataclass(frozen=True)
class CpuTarget:
    """Code uses only `features`, which are checked when it is loaded. `tuning` only orders instructions."""

    triple: str
    baseline: str
    features: tuple[str, ...]
    machine: CpuMachine
    tuning: str = "generic"
    installed_cores: int | None = None
    """Of this machine. They name it in a tuning database, however many of them a process may use."""
    narrows_indices: ClassVar[bool] = False
    largest_head: ClassVar[int] = MAX_HEAD

    def depth_splits(self, contraction: Contraction) -> int:
        return 1

    @property
    def identity(self) -> str:
        machine = self.machine
        vectors = f"{8 * machine.vector_bytes}-bit {self.features[-1]}"
        cores = self.installed_cores or machine.cores
        return f"cpu {self.tuning}, {vectors}, {machine.l2_bytes // KIB} KiB L2, {cores} cores"

    @property
    def dot(self) -> Dot | None:
        return self.machine.dot

    def packing(self, contraction: Tensor) -> tuple[int, int]:
        if isinstance(contraction.primitive, Winograd):
            return schedule_winograd(contraction, self.machine, knobs_of(contraction)).tile.columns, 1
        tile = choose_tile(Contraction(contraction), self.machine, knobs_of(contraction))
        return tile.columns, tile.interleave

    def winograd_size(self, convolution: Contraction) -> int:
        return winograd_size(convolution, self.machine, knobs_of(convolution.result))

    def with_dot(self, feature: str, dot: Dot) -> "CpuTarget":
        return replace(self, features=(*self.features, feature), machine=replace(self.machine, dot=dot))

    def generate(self, group: Group, knobs: Knobs) -> object:
        return generate(group, self.machine, knobs)

    def decide(self, group: Group, knobs: Knobs) -> tuple[object, float]:
        return decide(group, self.machine, knobs)

    @property
    def llvm_names(self) -> Machine:
        return self.triple, self.baseline, ",".join(f"+{name}" for name in self.features)

    def llvm_machine(self) -> Any:
        return target_machine(*self.llvm_names)

    def build(
        self, code: Sequence[tile.KernelOp | tile.FunctionOp], dump: Path | None, unroll: bool
    ) -> Binary:
        machine = self.llvm_machine()
        if dump:
            for op in code:
                module = optimised(self.emit([op]), machine, unroll)
                (dump / f"{op.record.name}.ll").write_text(str(module))
                (dump / f"{op.record.name}.s").write_text(machine.emit_assembly(module))
        sizes = list(accumulate(sum(1 for _ in op.walk()) for op in code))
        count = max(sum(sizes[-1:]) // OPS_PER_OBJECT, 1)
        numbered = zip(code, ((size - 1) * count // sizes[-1] for size in sizes), strict=True)
        texts = [self.emit([op for op, _ in part]) for _, part in groupby(numbered, itemgetter(1))]
        workers = min(len(texts), usable_cores())
        processes = Workers()
        compile = processes.object_code if workers > 1 else object_code

        def image(text: str) -> bytes:
            return cached((self.llvm_names, unroll, text), partial(compile, text, self.llvm_names, unroll))

        with ThreadPoolExecutor(max(workers, 1)) as pool, closing(processes):
            return Binary(
                "cpu", self.triple, self.features, tuple((pool.map if workers > 1 else map)(image, texts))
            )

    def emit(self, code: Sequence[tile.KernelOp | tile.FunctionOp]) -> str:
        emitter = CpuEmitter(self.machine, self.features, self.tuning)
        for op in code:
            emitter.add(op)
        return emitter.text()


_X86, _ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
AVX2 = CpuTarget(
    _X86,
    "x86-64-v3",
    ("avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe"),
    CpuMachine(32, 16, 512 * KIB, 8, Dot("x86.avx2.pmadd.wd", DType.i16, DType.i16, accumulates=False)),
)
AVX512 = CpuTarget(
    _X86,
    "x86-64-v4",
    (*AVX2.features, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"),
    CpuMachine(
        64, 32, 1024 * KIB, 8, Dot("x86.avx512.pmaddw.d.512", DType.i16, DType.i16, accumulates=False)
    ),
)
NEON = CpuTarget(_ARM, "generic", ("neon",), CpuMachine(16, 32, 1024 * KIB, 8))
AVX2_VNNI = AVX2.with_dot("avxvnni", Dot("x86.avx512.vpdpbusd.256", DType.u8, DType.i8))
AVX512_VNNI = AVX512.with_dot("avx512vnni", Dot("x86.avx512.vpdpbusd.512", DType.u8, DType.i8))
NEON_DOT = NEON.with_dot("dotprod", Dot("aarch64.neon.sdot.v4i32.v16i8", DType.i8, DType.i8))

_PROCESSORS = {
    name: replace(family, tuning=name)
    for family, names in [
        (AVX2, "x86-64-v3 haswell broadwell skylake znver1 znver2 znver3"),
        (AVX2_VNNI, "alderlake raptorlake meteorlake"),
        (AVX512, "x86-64-v4 skylake-avx512"),
        (AVX512_VNNI, "cascadelake icelake-server sapphirerapids emeraldrapids graniterapids znver4 znver5"),
        (NEON, "cortex-a53 cortex-a72"),
        (NEON_DOT, "cortex-a76 cortex-a78 neoverse-n1 neoverse-n2 neoverse-v1 neoverse-v2"),
    ]
    for name in names.split()
}


def cpu_target(name: str) -> CpuTarget:
    """A processor by LLVM's name for it, or with no name this machine's."""
    if not name:
        return _host_target()
    if name not in _PROCESSORS:
        raise Error(f"unknown processor '{name}'; use one of {', '.join(_PROCESSORS)}")
    return _PROCESSORS[name]


def _host_target() -> CpuTarget:
    triple, present = llvm.get_process_triple(), llvm.get_host_cpu_features()
    families = (
        [NEON_DOT, NEON]
        if triple.startswith(("aarch64", "arm64"))
        else [AVX512_VNNI, AVX512, AVX2_VNNI, AVX2]
    )
    family = next((f for f in families if f is NEON or all(map(present.get, f.features))), None)
    if family is None:
        raise Error(
            "this processor is not supported: Tilewright needs x86-64 with AVX2 and FMA, or 64-bit Arm"
        )
    machine = replace(family.machine, cores=usable_cores())
    level2 = Path("/sys/devices/system/cpu/cpu0/cache/index2/size")
    if level2.exists():
        machine = replace(machine, l2_bytes=int(level2.read_text().strip().removesuffix("K")) * KIB)
    return replace(
        family,
        triple=triple,
        machine=machine,
        tuning=llvm.get_host_cpu_name(),
        installed_cores=os.cpu_count(),
    )
