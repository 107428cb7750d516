"""Name kernels in a way that holds from model to model, and give contractions their tuned knobs.

A contraction is tuned before its layout is chosen, since that is among its knobs. Its epilogue is no part
of its name.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block
from xdsl.passes import ModulePass

from tilewright.graph.fuse_attention import score_chain
from tilewright.graph.rewriting import rewrite
from tilewright.ir import primitives as p
from tilewright.ir.graph import RecordOp, tensor_type
from tilewright.ir.tensor import Tensor
from tilewright.targets import find_target


@dataclass(frozen=True)
class ApplyTuning(ModulePass):
    name = "graph-apply-tuning"

    target: str = "cpu"
    tuning: Mapping[str, Mapping[str, int]] = field(default_factory=dict)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        identity = find_target(self.target).identity

        def rule(tensor: Tensor) -> None:
            if isinstance(product := tensor.primitive, p.Contract):
                knobs = self.tuning.get(contraction_key(tensor, identity), {})
                tensor.op.record = replace(
                    product, knobs=tuple(p.Knob(*item) for item in sorted(knobs.items()))
                )

        rewrite(op, rule)


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def contraction_key(result: Tensor, target_identity: str) -> str:
    product = result.primitive
    assert isinstance(product, p.Contract)
    operands = result.operands
    if isinstance(product, p.Attend):
        operands = [*score_chain(operands[0])[0].operands, operands[1]]
    return _digest(target_identity, result.op.name, str(result.type), product.tf32, *map(_layout, operands))


def _layout(operand: Tensor) -> tuple[object, ...]:
    views: list[object] = [str(operand.type)]
    while isinstance(operand.primitive, p.View):
        views.append(operand.primitive)
        operand = operand.operands[0]
    return *views, isinstance(operand.primitive, p.Constant | p.Literal)


def structure(body: Block) -> tuple[object, ...]:
    """Equal for groups that can share a kernel."""
    numbers = {value: n for n, value in enumerate([*body.args, *(r for op in body.ops for r in op.results)])}
    ops = [(op.record, *map(numbers.get, op.operands)) for op in body.ops if isinstance(op, RecordOp)]
    return (*map(tensor_type, body.args), *ops)


def group_key(body: Block, target_identity: str) -> str:
    """For a group without a contraction."""
    return _digest(target_identity, structure(body))
