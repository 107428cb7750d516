"""A fusion as plain data: equal for fusions that can share a kernel, and fit to send to another process."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, NamedTuple

from xdsl.ir import Block, Region, SSAValue

from tilewright.base.signature import TensorType
from tilewright.base.symbolic import Dim, Expr, Variable, variables
from tilewright.ir import primitives as p
from tilewright.ir.dialects.attributes import GraphTensor
from tilewright.ir.dialects.graph import (
    OP_OF_PRIMITIVE,
    FusedOp,
    Fusion,
    PrimitiveOp,
    YieldOp,
    tensor_type,
    yielded,
)


class Step(NamedTuple):
    """An op whose operands are earlier steps. An argument has no primitive."""

    type: TensorType
    primitive: p.Primitive | None = None
    operands: tuple[int, ...] = ()


@dataclass(frozen=True)
class Body:
    fusion: Fusion
    steps: tuple[Step, ...]
    results: tuple[int, ...]

    @staticmethod
    def of(fused: FusedOp) -> Body:
        ops = [op for op in fused.body.ops if isinstance(op, PrimitiveOp)]
        numbers = {value: n for n, value in enumerate([*fused.body.args, *(op.results[0] for op in ops)])}
        steps = [Step(tensor_type(argument)) for argument in fused.body.args]
        steps += [
            Step(tensor_type(op.results[0]), op.record, tuple(numbers[v] for v in op.operands)) for op in ops
        ]
        return Body(fused.record, tuple(steps), tuple(numbers[value] for value in yielded(fused.body)))

    @property
    def arguments(self) -> list[TensorType]:
        return [step.type for step in self.steps if step.primitive is None]

    def fused(self, operands: list[SSAValue]) -> FusedOp:
        block = Block(arg_types=map(GraphTensor, self.arguments))
        values = list[SSAValue](block.args)
        for type, primitive, read in self.steps[len(values) :]:
            assert primitive is not None
            op = OP_OF_PRIMITIVE[primitive.__class__].of(
                primitive, [values[n] for n in read], [GraphTensor(type)]
            )
            block.add_op(op)
            values += op.results
        block.add_op(YieldOp.of(operands=[values[number] for number in self.results]))
        return FusedOp.of(self.fusion, operands, [values[n].type for n in self.results], (), [Region(block)])

    def symbols(self) -> list[Variable]:
        found: list[Dim] = []
        self.with_sizes(lambda size: found.append(size) or size)  # type: ignore[func-returns-value]
        return sorted(variables(*found))

    def with_sizes(self, change: Callable[[Dim], Dim]) -> Body:
        def changed(value: Any) -> Any:
            if is_dataclass(value) and not isinstance(value, type):
                return replace(
                    value, **{each.name: changed(getattr(value, each.name)) for each in fields(value)}
                )
            if isinstance(value, tuple):
                return getattr(value, "_make", tuple)(map(changed, value))
            return change(value) if isinstance(value, Expr) else value

        return replace(self, steps=changed(self.steps))
