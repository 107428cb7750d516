"""Optimise LLVM IR and turn it into machine code."""

from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from tilewright.runtime.drivers.cpu.processor import KEEPS_X18
from tilewright.targets.llvm.no_unroll import mark_loops


@cache
def target_machine(triple: str, cpu: str, features: str) -> Any:
    """Arm code keeps off x18, so that it also runs on macOS."""
    if triple.startswith("aarch64"):
        features = ",".join(filter(None, [features, "+reserve-x18"]))
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(cpu, features, opt=2, reloc="pic", codemodel="small")


def optimised(text: str, machine: Any, unroll: bool = True, context: Any = None) -> Any:
    """Generators have already tiled, unrolled and vectorised, so LLVM is asked to do none of those.

    A CPU's code only gets the simplifications within each function: the rest took a third of the time, and
    made no model faster. A GPU's back end adds passes of its own to the whole pipeline, and needs them.
    Without `unroll`, whatever takes the code next is told not to unroll either. A context keeps every
    constant and type that it has seen, so give a new one unless the module is to be linked with others.
    """
    module = _parsed(text, context)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    is_gpu = machine.triple.startswith(("nvptx", "amdgcn"))
    options = llvm.create_pipeline_tuning_options(speed_level=2 if is_gpu else 1)
    options.loop_unrolling = options.loop_interleaving = False
    options.loop_vectorization = options.slp_vectorization = False
    builder = llvm.create_pass_builder(machine, options)
    passes = builder.getModulePassManager() if is_gpu else builder.getFunctionPassManager()
    try:
        for part in [module] if is_gpu else [each for each in module.functions if not each.is_declaration]:
            passes.run(part, builder)
    finally:
        # llvmlite's own `close` finds the empty `_dispose` of another base class first.
        llvm.NewPassManager._dispose(passes)
        passes.detach()
    return module if unroll else _parsed(mark_loops(str(module)), context)


def object_code(text: str, machine: Any, unroll: bool, listings: Path | None = None) -> bytes:
    """`listings` is a path to which suffixes are added. Emitting changes a module, so they get their own."""
    if machine.triple.startswith("aarch64"):
        text = f'source_filename = "{KEEPS_X18}"\n{text}'
    if listings:
        listings.with_suffix(".ll").write_text(str(module := optimised(text, machine, unroll)), "utf-8")
        listings.with_suffix(".s").write_text(machine.emit_assembly(module), "utf-8")
    return bytes(machine.emit_object(optimised(text, machine, unroll, llvm.create_context())))


def _parsed(text: str, context: Any) -> Any:
    module = llvm.parse_assembly(text, context)
    # A context frees its modules. The cycle collector may finalise it first, so they must not do so too.
    module._owned = context is not None
    return module
