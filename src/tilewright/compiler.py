"""The passes that take a graph to a program, in named phases."""

from collections.abc import Callable
from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tilewright.base.signature import RANDOM_KEY
from tilewright.graph.expand_transforms import ExpandTransforms
from tilewright.graph.fuse import Fuse
from tilewright.graph.fuse_attention import FuseAttention
from tilewright.graph.inline_depthwise import InlineDepthwise
from tilewright.graph.keep_state import KeepState
from tilewright.graph.lower_cached_attention import ExpandCachedAttention, SplitKeys
from tilewright.graph.lower_dequantize import LowerDequantize
from tilewright.graph.lower_precision import LowerPrecision
from tilewright.graph.merge_short_axes import MergeShortAxes
from tilewright.graph.reduce_thin_products import ReduceThinProducts
from tilewright.graph.share_tables import ShareTables
from tilewright.graph.simplify import Simplify
from tilewright.graph.sink_transposes import SinkTransposes
from tilewright.graph.split_concatenations import SplitConcatenations
from tilewright.graph.split_long_rows import SplitLongRows
from tilewright.graph.split_reductions import SplitReductions
from tilewright.graph.spread_rows import SpreadRows
from tilewright.host.chain_tokens import ChainTokens
from tilewright.host.gpu_to_hal import GpuToHal
from tilewright.host.graph_to_gpu import GraphToGpu
from tilewright.host.plan_arena import PlanArena
from tilewright.host.program import read_program
from tilewright.host.weights import WeightLayout
from tilewright.ir.dialects import hal, tile
from tilewright.ir.dialects.verifier import apply_passes
from tilewright.lowering.add_parts import AddParts
from tilewright.lowering.build_kernels import build_kernels
from tilewright.lowering.encode_weights import EncodeWeights
from tilewright.lowering.generate_kernels import GenerateKernels
from tilewright.lowering.select_schedules import SelectSchedules
from tilewright.lowering.workers import Workers
from tilewright.runtime.program import Part, Program
from tilewright.runtime.variants import joined
from tilewright.settings import Settings
from tilewright.targets import find_target, full_name, variants_of


def passes(settings: Settings, *phases: str) -> list[ModulePass]:
    """Those of the phases that are named, or of all."""
    name, precision = full_name(settings.target, settings.device), settings.precision
    target = find_target(name)
    table: dict[str, list[ModulePass]] = {
        "graph": [
            *[Simplify()] * bool(settings.state),
            KeepState(settings.state),
            ExpandCachedAttention("attend_to_cache" in target.generators, target.multiprocessors),
            Simplify(),
            *([] if "fourier" in target.generators else [ExpandTransforms()]),
            LowerDequantize(),
            SinkTransposes(),
            SplitConcatenations(),
            Simplify(),
            FuseAttention(target.largest_head),
            SplitReductions(target.threads, target.multiprocessors),
            SpreadRows(target.multiprocessors) if target.multiprocessors else SplitLongRows(target.threads),
            MergeShortAxes(),
            *([] if precision is None else [LowerPrecision(precision, target.wants_small_pairs)]),
            *target.layout_passes,
            Simplify(),
            SplitKeys(),
            ReduceThinProducts(),
            *[InlineDepthwise()] * target.has_vectors,
            ShareTables(),
            Fuse(target.stores_codes),
        ],
        "schedules": [
            SelectSchedules(name, settings.tuning),
            EncodeWeights(name),
            *[AddParts(name)] * bool(target.multiprocessors),
        ],
        "kernels": [GenerateKernels(name), *target.kernel_passes],
        "host": [GraphToGpu(), PlanArena()],
        "commands": [ChainTokens(), GpuToHal()],
    }
    return [each for phase in phases or table for each in table[phase]]


def compile_module(
    module: ModuleOp,
    settings: Settings,
    workers: Workers | None = None,
    after_pass: Callable[[ModulePass, ModuleOp], None] | None = None,
) -> Program:
    """For one target it lowers the module in place. Kernels stay in it only if someone is to see them."""
    name = full_name(settings.target, settings.device)
    with workers or Workers() as helpers:
        if len(names := variants_of(name)) == 1 or settings.dump or after_pass:
            return _compile(module, replace(settings, target=name), helpers, after_pass)
        return joined(_variant(module.clone(), replace(settings, target=each), helpers) for each in names)


def _compile(
    module: ModuleOp,
    settings: Settings,
    workers: Workers,
    after_pass: Callable[[ModulePass, ModuleOp], None] | None = None,
) -> Program:
    name, dump, target = settings.target, settings.dump, find_target(settings.target)
    unroll = settings.unroll and target.may_unroll()
    if dump or after_pass:
        if dump:
            dump.mkdir(parents=True, exist_ok=True)
            (dump / "00-import.mlir").write_text(f"{module!s}\n", "utf-8")
        for number, stage in enumerate(passes(settings), 1):
            apply_passes(module, [stage])
            if after_pass:
                after_pass(stage, module)
            if dump:
                (dump / f"{number:02}-{stage.name}.mlir").write_text(f"{module!s}\n", "utf-8")
        images = [target.assemble(op, unroll, dump) for op in tile.code_of(module)]
    else:
        apply_passes(module, passes(settings, "graph", "schedules"))
        images = list(build_kernels(module, name, unroll, workers))
        apply_passes(module, passes(settings, "host", "commands"))
    program = read_program(module, name, target.binary(tuple(images), unroll))
    inputs = {name: type for name, type in program.inputs.items() if name != RANDOM_KEY}
    return replace(program, inputs=inputs, is_random=RANDOM_KEY in program.inputs, seed=settings.seed)


def _variant(module: ModuleOp, settings: Settings, workers: Workers) -> tuple[Program, list[Part]]:
    program = _compile(module, settings, workers)
    return program, WeightLayout(next(op for op in module.ops if isinstance(op, hal.ProgramOp))).parts()
