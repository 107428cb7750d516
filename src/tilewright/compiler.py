"""The passes that take a graph to a program, in order."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tilewright.base.settings import Settings
from tilewright.base.signature import RANDOM_KEY
from tilewright.graph.fuse import Fuse
from tilewright.graph.fuse_attention import FuseAttention
from tilewright.graph.keep_state import KeepState
from tilewright.graph.lower_precision import LowerPrecision
from tilewright.graph.narrow_weights import NarrowWeights
from tilewright.graph.reduce_thin_products import ReduceThinProducts
from tilewright.graph.share_tables import ShareTables
from tilewright.graph.simplify import Simplify
from tilewright.graph.sink_transposes import SinkTransposes
from tilewright.graph.split_concatenations import SplitConcatenations
from tilewright.graph.split_reductions import SplitReductions
from tilewright.host.apply_tuning import ApplyTuning
from tilewright.host.chain_tokens import ChainTokens
from tilewright.host.choose_winograd import ChooseWinograd
from tilewright.host.generate_kernels import GenerateKernels, kernel_code
from tilewright.host.gpu_to_hal import GpuToHal
from tilewright.host.graph_to_gpu import GraphToGpu
from tilewright.host.pack_weights import PackWeights
from tilewright.host.plan_arena import PlanArena
from tilewright.host.prepare_dots import PrepareDots
from tilewright.host.program import read_program
from tilewright.host.repeat_dispatches import RepeatDispatches
from tilewright.host.split_contractions import SplitContractions
from tilewright.kernels.pipelining import PipelineLoops
from tilewright.kernels.plan_shared import PlanShared
from tilewright.runtime.program import Program
from tilewright.targets import find_target, full_name


def graph_passes(target: str, precision: str | None) -> Sequence[ModulePass]:
    """Those that no tuning changes."""
    return [
        Simplify(),
        SinkTransposes(),
        *([PrepareDots(target)] if target.startswith("cpu") else []),
        SplitConcatenations(),
        SplitReductions(),
        Simplify(),
        FuseAttention(find_target(target).largest_head),
        *([] if precision is None else [LowerPrecision(str(precision).strip().lower())]),
        ReduceThinProducts(),
    ]


def pipeline(
    target: str, precision: str | None = None, tuning: Mapping[str, Mapping[str, int]] | None = None
) -> Sequence[ModulePass]:
    on_gpu = not target.startswith("cpu")
    return [
        *graph_passes(target, precision),
        *([ApplyTuning(target, tuning)] if tuning else []),
        ShareTables(),
        *(
            [SplitContractions(target)]
            if on_gpu
            else [ChooseWinograd(target), NarrowWeights(), PackWeights(target)]
        ),
        Fuse(),
        GenerateKernels(target, tuning or {}),
        *([PipelineLoops(), PlanShared()] if on_gpu else []),
        GraphToGpu(),
        PlanArena(),
        ChainTokens(),
        GpuToHal(),
    ]


def compile_module(
    module: ModuleOp, settings: Settings, after_pass: Callable[[ModulePass, ModuleOp], None] | None = None
) -> Program:
    """Lowers the module in place."""
    target, dump = full_name(settings.target, settings.device), settings.dump
    backend, context = find_target(target), Context()
    repeat = [] if settings.repeats is None else [RepeatDispatches(settings.repeats)]
    state = [Simplify(), KeepState(settings.state)] if settings.state else []
    stages = [*state, *pipeline(target, settings.precision, settings.tuning), *repeat]
    if dump:
        dump.mkdir(parents=True, exist_ok=True)
        (dump / "00-import.mlir").write_text(f"{module!s}\n")
    for number, stage in enumerate(stages, 1):
        stage.apply(context, module)
        if after_pass:
            after_pass(stage, module)
        if dump:
            (dump / f"{number:02}-{stage.name}.mlir").write_text(f"{module!s}\n")
    program = read_program(module, target, backend.build(kernel_code(module), dump, settings.unroll))
    inputs = {name: type for name, type in program.inputs.items() if name != RANDOM_KEY}
    return replace(program, inputs=inputs, is_random=RANDOM_KEY in program.inputs, seed=settings.seed)
