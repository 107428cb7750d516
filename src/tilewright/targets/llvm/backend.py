"""Optimise LLVM IR and turn it into machine code."""

from functools import cache
from typing import Any

import llvmlite.binding as llvm

from tilewright.targets.llvm.no_unroll import mark_loops


@cache
def target_machine(triple: str, cpu: str, features: str) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(cpu, features, opt=2, reloc="pic", codemodel="small")


def optimised(text: str, machine: Any, unroll: bool = True) -> Any:
    """Generators have already tiled, unrolled and vectorised, so LLVM is asked to do none of those.

    Without `unroll`, whatever takes the code next is told not to unroll either.
    """
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_unrolling = options.loop_interleaving = False
    options.loop_vectorization = options.slp_vectorization = False
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    return module if unroll else mark_loops(module)
