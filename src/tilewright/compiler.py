"""The passes that take a graph to a program, in order."""

from collections.abc import Sequence
from pathlib import Path

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tilewright.graph.fuse import Fuse
from tilewright.graph.simplify import Simplify
from tilewright.graph.sink_transposes import SinkTransposes
from tilewright.host.chain_tokens import ChainTokens
from tilewright.host.generate_kernels import GenerateKernels, kernel_code
from tilewright.host.gpu_to_hal import GpuToHal
from tilewright.host.graph_to_gpu import GraphToGpu
from tilewright.host.pack_weights import PackWeights
from tilewright.host.plan_arena import PlanArena
from tilewright.host.program import read_program
from tilewright.host.repeat_dispatches import RepeatDispatches
from tilewright.runtime.program import Program
from tilewright.targets import find_target


def pipeline(target: str) -> Sequence[ModulePass]:
    return [
        Simplify(),
        SinkTransposes(),
        Simplify(),
        PackWeights(target),
        Fuse(),
        GenerateKernels(target),
        GraphToGpu(),
        PlanArena(),
        ChainTokens(),
        GpuToHal(),
    ]


def compile_module(
    module: ModuleOp, target: str, dump: Path | None = None, repeats: int | None = None
) -> Program:
    """Lowers the module in place. With `dump`, the IR after each stage is written to that folder.

    With `repeats`, each dispatch is issued that many times, and the program is fit only for timing.
    """
    backend, context = find_target(target), Context()
    stages = [*pipeline(target), *([] if repeats is None else [RepeatDispatches(repeats)])]
    if dump:
        dump.mkdir(parents=True, exist_ok=True)
        (dump / "00-import.mlir").write_text(f"{module!s}\n")
    for number, stage in enumerate(stages, 1):
        stage.apply(context, module)
        if dump:
            (dump / f"{number:02}-{stage.name}.mlir").write_text(f"{module!s}\n")
    return read_program(module, target, backend.build(kernel_code(module), dump))
