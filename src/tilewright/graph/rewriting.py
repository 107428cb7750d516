"""What graph passes share: one sweep over the ops, in order, and the removal of what is unused."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation
from xdsl.passes import ModulePass

from tilewright.base.symbolic import Expr, Variable, variables
from tilewright.ir import primitives as p
from tilewright.ir.dialects.graph import (
    PRIMITIVE_OPS,
    BindOp,
    ControlOp,
    ModelOp,
    PrimitiveOp,
    RecordOp,
    ops_of,
    tensor_type,
)
from tilewright.ir.tensor import GraphBuilder, Tensor

Rule = Callable[[Tensor], Tensor | None]
"""Builds and returns what should stand for a tensor, or returns None."""


def graph_blocks(module: ModuleOp) -> list[Block]:
    """Those of models, branches and loops. An outer one comes before those inside it."""
    blocks = [model.body for model in ops_of(module, ModelOp)]
    for block in blocks:
        blocks += [
            region.block
            for op in block.ops
            if op.regions and isinstance(op, ControlOp)
            for region in op.regions
        ]
    return blocks


def results_of(module: ModuleOp, kind: type[p.Primitive]) -> list[Tensor]:
    ops = ((op, block) for block in graph_blocks(module) for op in block.ops if isinstance(op, PrimitiveOp))
    return [Tensor(op.results[0], GraphBuilder(block)) for op, block in ops if isinstance(op.record, kind)]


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
    remove_unused(module)


@dataclass(frozen=True)
class RulePass(ModulePass):
    @abstractmethod
    def rule(self, tensor: Tensor, /) -> Tensor | None:
        """A `Rule`."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        rewrite(op, self.rule)


def remove_unused(module: ModuleOp) -> None:
    """An op that binds a symbol stays for as long as a later one mentions that."""
    for block in reversed(graph_blocks(module)):
        ops = list(block.ops)
        others = (op for op in ops if op.__class__ not in PRIMITIVE_OPS)
        binders: dict[Operation, frozenset[Variable]]
        binders = {op: variables(*op.symbols) for op in others if isinstance(op, ControlOp)}
        unmentioned = set[Variable]().union(*binders.values())
        for op in reversed(ops):
            is_used = any([r.first_use for r in op.results]) or not (op.results or isinstance(op, BindOp))
            if not is_used and unmentioned.issuperset(binders.get(op) or ()):
                block.erase_op(op)
            elif unmentioned:
                unmentioned.difference_update(*map(_symbols_in, op.walk()))


def _symbols_in(op: Operation) -> frozenset[Variable]:
    fields = vars(op.record).values() if isinstance(op, RecordOp) and op.record else ()
    values = [value for field in fields for value in (field if isinstance(field, tuple) else [field])]
    values += [size for result in op.results for size in tensor_type(result).shape]
    direct = variables(*(value for value in values if isinstance(value, Expr)))
    return direct | variables(*(ceiling for variable in direct for ceiling in variable.ceilings))


def in_one_stretch(first: Tensor, last: Tensor) -> bool:
    """Whether nothing but primitives lies between the two."""
    op: Operation | None = first.op
    while isinstance(op, PrimitiveOp) and op is not last.op:
        op = op.next_op
    return op is last.op
