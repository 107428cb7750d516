"""Put the product of its parts before each fusion that has a variant which sums them.

The parts read the weights as they have been encoded for the whole, so that none is stored twice.
"""

from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from tilewright.graph.fuse import fusions_of
from tilewright.ir.bodies import Body
from tilewright.ir.dialects.graph import Fusion, Schedule, YieldOp
from tilewright.ir.primitives import Contract
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.gpu.parts import SUM_OF_PARTS, shape_of_parts
from tilewright.kernels.group import anchors_of
from tilewright.targets import find_target


def parts_of(whole: Body, splits: int, most_rows: int) -> tuple[Body, list[int]]:
    """With the numbers of the whole's operands that it takes."""
    fused = whole.fused([])
    product, block = Contraction(anchors_of(fused)[0]), fused.body
    product.result.builder.position = end = block.last_op
    assert end is not None
    (_, rows, columns), depth = shape_of_parts(product, splits, most_rows), product.depth // splits
    left = product.left.reshape((product.rows, *product.depth_shape)).slice(0, 0, rows)
    left = left.reshape((rows, splits, depth)).move_axis(1, 0)
    parts = left.apply(
        Contract(1, product.dtype, product.tf32), product.right.reshape((splits, depth, columns))
    )
    Rewriter.replace_op(end, YieldOp.of(operands=[parts.value]))
    for op in reversed(list(block.ops)[:-1]):
        if not op.results[0].uses:
            block.erase_op(op)
    operands = [number for number, argument in enumerate(block.args) if argument.uses]
    for argument in [each for each in block.args if not each.uses]:
        block.erase_arg(argument)
    fused.record = Fusion("contract", ("contract",))
    return Body.of(fused), operands


@dataclass(frozen=True)
class AddParts(ModulePass):
    name = "graph-add-parts"

    target: str = "cuda:sm_80"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = find_target(self.target)
        for fused in fusions_of(op):
            for schedule in (each for each in fused.record.schedules if each.generator == SUM_OF_PARTS.name):
                splits, most_rows, *knobs = schedule.knobs
                body, numbers = parts_of(Body.of(fused), splits.value, most_rows.value)
                parts = body.fused([fused.operands[number] for number in numbers])
                group = target.group(parts)
                generator = next(
                    each for each in target.generators["contract"] if each.suits(group, target.machine)
                )
                parts.record = replace(
                    parts.record, schedules=(Schedule(generator.name, tuple(knobs), schedule.guard),)
                )
                parts.nodes = anchors_of(fused)[0].op.nodes
                Rewriter.insert_op(parts, InsertPoint.before(fused))
                fused.body.insert_arg(parts.results[0].type, len(fused.body.args))
                fused.operands = [*fused.operands, *parts.results]
