"""What graph passes share: one sweep over the ops, in order, and the removal of what is unused."""

from collections.abc import Callable, Iterator

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from tilewright.ir import primitives as p
from tilewright.ir.graph import ModelOp, PrimitiveOp, ops_of
from tilewright.ir.tensor import GraphBuilder, Tensor

Rule = Callable[[Tensor], Tensor | None]
"""Builds and returns what should stand for a tensor, or returns None."""


def graph_blocks(module: ModuleOp) -> Iterator[Block]:
    return (model.body for model in ops_of(module, ModelOp))


def rewrite(module: ModuleOp, rule: Rule) -> None:
    """Ops that the rule builds are offered to it in their turn, so it must not undo its own work."""
    for block in graph_blocks(module):
        builder = GraphBuilder(block)
        op = block.first_op
        while op is not None:
            previous, following = op.prev_op, op.next_op
            if isinstance(op, PrimitiveOp):
                builder.position, builder.nodes = op, op.nodes
                if replacement := rule(Tensor(op.results[0], builder)):
                    assert replacement.value.type == op.results[0].type, f"{op} became {replacement.type}"
                    op.results[0].replace_all_uses_with(replacement.value)
                    block.erase_op(op)
                    following = previous.next_op if previous else block.first_op
            op = following
        remove_unused(block)


def remove_unused(block: Block) -> None:
    for op in reversed(block.ops):
        if op.results and not any(result.uses for result in op.results):
            block.erase_op(op)


def long_axes(tensor: Tensor) -> list[int]:
    return [axis for axis, size in enumerate(tensor.shape) if size != 1]


def moves_innermost_axis(tensor: Tensor) -> bool:
    """Whether it is a transpose that scatters neighbouring elements."""
    if not isinstance(tensor.primitive, p.Transpose):
        return False
    order = [tensor.primitive.permutation[axis] for axis in long_axes(tensor)]
    return bool(order) and order[-1] != max(order)


def scalar_value(tensor: Tensor) -> float | None:
    """The number that fills the tensor, if it is plainly a single constant."""
    while isinstance(tensor.primitive, p.Broadcast | p.Reshape):
        (tensor,) = tensor.operands
    if not isinstance(literal := tensor.primitive, p.Literal) or not literal.data:
        return None
    size = tensor.dtype.size
    number: float = literal.array.item(0)
    return number if literal.data == literal.data[:size] * (len(literal.data) // size) else None
