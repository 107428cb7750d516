"""Compile a model into one object file: its kernels, and its host program or what interprets that."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import llvmlite.binding as llvm
from xdsl.backend.llvm.convert import convert_module
from xdsl.context import Context
from xdsl.dialects.builtin import MemRefType, ModuleOp

from tilewright.base.dtypes import Array
from tilewright.base.errors import Error
from tilewright.base.llvm_text import LlvmText
from tilewright.base.signature import RANDOM_KEY
from tilewright.compiler import passes
from tilewright.export.model import MARK, ExportedModel, Kernel, variant_prefix
from tilewright.host.chain_tokens import ChainTokens
from tilewright.host.gpu_to_llvm import GpuToLlvm
from tilewright.host.program import read_program
from tilewright.host.signature import callers_types, input_symbols, room_symbols
from tilewright.host.weights import WeightLayout
from tilewright.ir.dialects import hal, tile
from tilewright.ir.dialects.graph import ops_of
from tilewright.ir.dialects.verifier import apply_passes
from tilewright.runtime.drivers.cpu import interpreter
from tilewright.runtime.program import Part, Program
from tilewright.runtime.variants import joined
from tilewright.settings import Settings
from tilewright.targets import find_target, variants_of
from tilewright.targets.cpu import CpuTarget
from tilewright.targets.llvm.backend import optimised, target_machine


def compile_for_export(module: ModuleOp, name: str, settings: Settings) -> ExportedModel:
    """It may lower the module in place. The target must be a full name."""
    targets = {each: find_target(each) for each in variants_of(settings.target)}
    processors = {each: target for each, target in targets.items() if isinstance(target, CpuTarget)}
    lowered = _for_processors(module, settings, processors) if processors else _for_gpu(module, settings)
    signature, machine = lowered.signature, lowered.machine
    names, types = signature.interface.inputs, callers_types(signature)
    return ExportedModel(
        name,
        settings.target,
        next(iter(targets.values())).driver,
        machine.triple,
        [each for each in zip(names, types, strict=False) if each[0] != RANDOM_KEY],
        list(zip(signature.interface.outputs, types[len(names) :], strict=True)),
        input_symbols(signature),
        room_symbols(signature),
        signature.interface.state,
        signature.interface.requirements,
        RANDOM_KEY in names,
        sorted(lowered.kernels, key=lambda kernel: kernel.name),
        machine.emit_object(_linked(lowered.code, f"tw_{name}__")),
        lowered.weights,
        lowered.host,
    )


class _Lowered(NamedTuple):
    signature: hal.Signature
    kernels: list[Kernel]
    machine: Any
    code: list[Any]
    """Modules of LLVM."""
    weights: Array
    host: Program | None = None


def _for_gpu(module: ModuleOp, settings: Settings) -> _Lowered:
    target, machine = find_target(settings.target), target_machine(llvm.get_process_triple(), "", "")
    apply_passes(
        module, [*passes(settings, "graph", "schedules", "kernels", "host"), ChainTokens(serial=True)]
    )
    (program,) = ops_of(module, hal.ProgramOp)
    signature, kernels, weights = program.record, _kernels(module), WeightLayout(program).packed()
    images = [target.assemble(op, settings.unroll) for op in tile.code_of(module)]
    GpuToLlvm().apply(Context(), module)
    code = [
        _parsed(each, machine)
        for each in (convert_module(module, fallback_target_triple=None), _constants(images))
    ]
    return _Lowered(signature, kernels, machine, code, weights)


def _for_processors(module: ModuleOp, settings: Settings, targets: Mapping[str, CpuTarget]) -> _Lowered:
    """Each kernel names its own processor. The rest of the object uses only what all of them have."""
    best, *others = targets.values()
    if any(each.triple != best.triple for each in others):
        raise Error(
            f"cannot export for {settings.target}: a C library is for x86-64 or for Arm, so export for each"
        )
    shared = tuple(name for name in best.features if all(name in each.features for each in others))
    machine = (replace(best, baseline="", features=shared) if others else best).llvm_machine()
    signatures, kernels, code = list[hal.Signature](), list[Kernel](), list[Any]()

    def lower(name: str, module: ModuleOp) -> tuple[Program, Sequence[Part]]:
        apply_passes(module, passes(replace(settings, target=name)))
        (program,) = ops_of(module, hal.ProgramOp)
        code.append(_processor_code(module, targets[name], variant_prefix(len(code))))
        signatures.append(program.record)
        kernels.extend(_kernels(module))
        return read_program(module, name, targets[name].binary((), settings.unroll)), WeightLayout(
            program
        ).parts()

    host = (
        joined(lower(name, module.clone()) for name in targets)
        if others
        else lower(settings.target, module)[0]
    )
    code += [_parsed(each, machine) for each in (interpreter.build_module(best.triple), _constants([]))]
    return _Lowered(_common(signatures), kernels, machine, code, host.weights, host)


def _common(signatures: Sequence[hal.Signature]) -> hal.Signature:
    """C checks a run's sizes in one way for all processors."""
    first = signatures[0]

    def early(signature: hal.Signature) -> object:
        known = {each.name for each in input_symbols(signature)}
        return signature.interface.state, [each for each in callers_types(signature) if each.symbols <= known]

    if any(early(each) != early(first) for each in signatures):
        raise Error("the model's sizes come out differently on these processors: export it for one at a time")
    requirements = dict.fromkeys(rule for each in signatures for rule in each.interface.requirements)
    return replace(first, interface=replace(first.interface, requirements=tuple(requirements)))


def _kernels(module: ModuleOp) -> list[Kernel]:
    return [
        Kernel(op.record.name, op.record, sum(isinstance(t, MemRefType) for t in op.body.arg_types), number)
        for number, op in enumerate(tile.code_of(module))
        if isinstance(op, tile.KernelOp)
    ]


def _processor_code(module: ModuleOp, target: CpuTarget, prefix: str) -> Any:
    features = ",".join(f"+{name}" for name in target.features)
    attributes = f'"target-cpu"="{target.baseline}" "target-features"="{features}"'
    text = re.sub(
        r"^(define .*)\{$", rf"\1{attributes} {{", target.emit(tile.code_of(module)), flags=re.MULTILINE
    )
    code = optimised(text, target.llvm_machine())
    for value in [*code.functions, *code.global_variables]:
        if not value.is_declaration:
            value.name = prefix + value.name
    return code


def _constants(images: Sequence[bytes]) -> str:
    """The wrappers know their own kernels, so the handle that the host program passes them is null."""
    module = LlvmText()
    contents = {f"image_{number}": image + b"\0" for number, image in enumerate(images)}
    for name, data in {**contents, "mark": MARK.encode(), f"{tile.KERNEL_MODULE}_module": bytes(8)}.items():
        module.data(name, data)
    return module.text()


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
