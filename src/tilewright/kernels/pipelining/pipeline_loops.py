"""Lower each `tile.pipeline` to plain loops, with versioned arrays, barriers and waits."""

from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from tilewright.base.pipelines import PipelinedLoop
from tilewright.ir.dialects import tile
from tilewright.kernels.pipelining.emission import Emitter
from tilewright.kernels.pipelining.plan import Plan
from tilewright.kernels.pipelining.reading import Reader, needs_closing_barrier
from tilewright.kernels.pipelining.roles import split_roles


@dataclass(frozen=True)
class PipelineLoops(ModulePass):
    name = "tile-pipeline"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for each in op.ops:
            if isinstance(each, ModuleOp):
                self.apply(ctx, each)
            elif isinstance(each, tile.KernelOp | tile.FunctionOp):
                lowered = split_roles(each) + _lower_within(each)
                loops = [loop for loop in lowered if loop.depth and loop.count]
                if loops and isinstance(each, tile.KernelOp):
                    each.record = replace(each.record, pipelines=tuple(loops))


def _lower_within(parent: Operation) -> list[PipelinedLoop]:
    """Innermost first. A pipeline that stands directly in another is lowered as a part of it."""
    loops = []
    for op in [op for region in parent.regions for block in region.blocks for op in block.ops if op.regions]:
        loops += _lower_within(op)
        if isinstance(op, tile.PipelineOp) and not isinstance(parent, tile.PipelineOp):
            reader = Reader()
            plan = Plan(reader.loop(op), needs_closing_barrier(op))
            Rewriter.inline_block(Emitter(plan, reader).emit(), InsertPoint.before(op))
            Rewriter.erase_op(op)
            loops.append(plan.description)
    return loops
