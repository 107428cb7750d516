"""A stretch is a run of primitives with no control op among them. No kernel spans two."""

from collections.abc import Iterator

from xdsl.ir import Block, Operation, SSAValue

from tilewright.graph.matching import is_weight, moves_innermost_axis
from tilewright.ir import primitives as p
from tilewright.ir.dialects.graph import ControlOp, PrimitiveOp
from tilewright.ir.tensor import GraphBuilder, Tensor


def stretches(block: Block) -> Iterator[tuple[list[PrimitiveOp], Operation]]:
    """The block's own, each with the op that ends it."""
    run: list[PrimitiveOp] = []
    for op in list(block.ops):
        if isinstance(op, PrimitiveOp):
            run.append(op)
        elif isinstance(op, ControlOp) or op is block.last_op:
            yield run, op
            run = []


def copy_in_free_operands(block: Block) -> None:
    """Give each stretch its own copy of the constants and views that it reads, so that they still fuse."""
    builder = GraphBuilder(block)
    for run, _ in stretches(block):
        local: dict[SSAValue, SSAValue] = {op.results[0]: op.results[0] for op in run}
        for op in run:
            pending = [value for value in op.operands if value not in local]
            while pending:
                tensor = Tensor(pending[-1], builder)
                if tensor.value in local or not _is_free(tensor):
                    local.setdefault(pending.pop(), tensor.value)
                elif missing := [value for value in tensor.op.operands if value not in local]:
                    pending += missing
                else:
                    block.insert_op_before(
                        copy := tensor.op.clone({v: local[v] for v in tensor.op.operands}), op
                    )
                    local[pending.pop()] = copy.results[0]
            op.operands = [local[value] for value in op.operands]


def _is_free(tensor: Tensor) -> bool:
    if is_weight(tensor):
        return True
    if isinstance(tensor.primitive, p.View):
        return not isinstance(tensor.primitive, p.Concat) and not moves_innermost_axis(tensor)
    return tensor.primitive is not None and not tensor.operands
