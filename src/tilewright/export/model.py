"""Compile a model into one object file: its kernels, and its host program or what interprets that."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from xdsl.backend.llvm.convert import convert_module
from xdsl.context import Context
from xdsl.dialects.builtin import MemRefType, ModuleOp

from tilewright.base.dtypes import Array
from tilewright.base.settings import Settings
from tilewright.base.signature import RANDOM_KEY, Requirement, State, TensorType
from tilewright.base.symbolic import Variable
from tilewright.compiler import passes
from tilewright.host.chain_tokens import ChainTokens
from tilewright.host.gpu_to_llvm import GpuToLlvm
from tilewright.host.program import read_program
from tilewright.host.signature import callers_types, input_symbols, room_symbols
from tilewright.host.weights import WeightLayout
from tilewright.ir import hal, tile
from tilewright.ir.graph import ops_of
from tilewright.ir.verifier import apply_passes
from tilewright.runtime.drivers.cpu import interpreter
from tilewright.runtime.program import Program
from tilewright.targets import find_target
from tilewright.targets.cpu import CpuTarget
from tilewright.targets.llvm.backend import optimised, target_machine

MARK = "Written by tilewright export"
"""Every exported file holds this, and export replaces no file that does not."""


@dataclass(frozen=True)
class Kernel:
    name: str
    launch: tile.Launch
    buffers: int
    image: int = 0
    """For a GPU, which of the object's images holds it."""


@dataclass(frozen=True, eq=False)
class ExportedModel:
    name: str
    target: str
    driver: str
    triple: str
    """Of the processor that runs the object."""
    features: tuple[str, ...]
    """Those that its kernels need of that processor."""
    inputs: Sequence[tuple[str, TensorType]]
    outputs: Sequence[tuple[str, TensorType]]
    symbols: Sequence[Variable]
    rooms: Sequence[Variable]
    state: Sequence[State]
    requirements: Sequence[Requirement]
    is_random: bool
    kernels: Sequence[Kernel]
    code: bytes
    weights: Array
    host: Program | None
    """For a CPU. The host program of a GPU is in the code."""

    @property
    def runs_on_host(self) -> bool:
        return bool(self.features)

    @property
    def session_inputs(self) -> dict[int, tuple[str, TensorType]]:
        """By their positions among all inputs."""
        return {n: each for n, each in enumerate(self.inputs) if all(s.input != n for s in self.state)}

    @property
    def session_outputs(self) -> dict[int, tuple[str, TensorType]]:
        return {n: each for n, each in enumerate(self.outputs) if all(s.output != n for s in self.state)}

    @property
    def session_symbols(self) -> list[Variable]:
        """Those that are a whole size of a session's input. Its state decides the others."""
        sizes = {size for _, type in self.session_inputs.values() for size in type.shape}
        return [each for each in self.symbols if each.expr in sizes]

    def identity(self) -> bytes:
        digest = hashlib.sha256(self.code)
        digest.update(self.weights.data)
        return digest.digest()


def compile_for_export(module: ModuleOp, name: str, settings: Settings) -> ExportedModel:
    """Lowers the module in place. The target must be a full name."""
    target, context = find_target(settings.target), Context()
    on_cpu, host, images = isinstance(target, CpuTarget), None, list[bytes]()
    apply_passes(module, passes(settings, "graph", "schedules", "kernels", "host"))
    apply_passes(module, passes(settings, "commands") if on_cpu else [ChainTokens(serial=True)])
    (program,) = ops_of(module, hal.ProgramOp)
    signature, code = program.record, tile.code_of(module)
    kernels = [
        Kernel(op.record.name, op.record, sum(isinstance(t, MemRefType) for t in op.body.arg_types), number)
        for number, op in enumerate(code)
        if isinstance(op, tile.KernelOp)
    ]
    if isinstance(target, CpuTarget):
        machine, features = target.llvm_machine(), target.features
        host = read_program(module, settings.target, target.binary((), settings.unroll))
        weights, parts = host.weights, [optimised(target.emit(code), machine)]
        parts += [_parsed(interpreter.build_module(target.triple), machine)]
    else:
        machine, features = target_machine(llvm.get_process_triple(), "", ""), ()
        weights, images = (
            WeightLayout(program).packed(),
            [target.assemble(op, settings.unroll) for op in code],
        )
        GpuToLlvm().apply(context, module)
        parts = [_parsed(convert_module(module, fallback_target_triple=None), machine)]
    parts += [_parsed(_constants(images), machine)]

    names, types = signature.interface.inputs, callers_types(signature)
    inputs = [each for each in zip(names, types, strict=False) if each[0] != RANDOM_KEY]
    return ExportedModel(
        name,
        settings.target,
        target.driver,
        machine.triple,
        features,
        inputs,
        list(zip(signature.interface.outputs, types[len(names) :], strict=True)),
        input_symbols(signature),
        room_symbols(signature),
        signature.interface.state,
        signature.interface.requirements,
        RANDOM_KEY in names,
        sorted(kernels, key=lambda kernel: kernel.name),
        machine.emit_object(_linked(parts, f"tw_{name}__")),
        weights,
        host,
    )


def _constants(images: Sequence[bytes]) -> Any:
    """The wrappers know their own kernels, so the handle that the host program passes them is null."""
    module = ir.Module()
    contents = {f"image_{number}": image + b"\0" for number, image in enumerate(images)}
    for name, data in {**contents, "mark": MARK.encode(), f"{tile.KERNEL_MODULE}_module": bytes(8)}.items():
        value = ir.Constant(ir.ArrayType(ir.IntType(8), len(data)), bytearray(data))
        variable = ir.GlobalVariable(module, value.type, name)
        variable.initializer, variable.global_constant, variable.align = value, True, 16
    return module


def _parsed(module: Any, machine: Any) -> Any:
    parsed = llvm.parse_assembly(str(module))
    parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
    parsed.verify()
    return parsed


def _linked(parts: Sequence[Any], prefix: str) -> Any:
    """Every symbol but the C library's takes the prefix, so that several models link into one program."""
    module, *others = parts
    for other in others:
        module.link_in(other)
    for value in [*module.functions, *module.global_variables]:
        is_ours = not value.is_declaration or value.name.startswith(("mgpu", "tilewright"))
        if is_ours and value.linkage == llvm.Linkage.external:
            value.name, value.visibility = prefix + value.name, "hidden"
    return module
