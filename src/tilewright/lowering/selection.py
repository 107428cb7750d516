"""Decide one fusion's form, generator and knobs."""

from collections.abc import Collection
from typing import Any, NamedTuple

from tilewright.graph.fuse import reformed
from tilewright.ir import primitives as p
from tilewright.ir.bodies import Body
from tilewright.ir.dialects.graph import FusedOp, Knob, Schedule
from tilewright.ir.tensor import GraphBuilder
from tilewright.ir.weights import Weight
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.generators import Form, Generator
from tilewright.kernels.group import Group
from tilewright.kernels.knobs import Knobs
from tilewright.targets.target import Target


class Decision(NamedTuple):
    form: Form | None
    generator: Generator
    schedule: Any
    group: Group


class Selection:
    """Decides for a fusion whose operands at the positions `constants` are weights. It writes nothing."""

    def __init__(self, body: Body, constants: Collection[int], target: Target) -> None:
        self.body, self.constants, self.target = body, constants, target
        self._groups: dict[Form | None, Group] = {}

    def decide(self, knobs: Knobs) -> Decision:
        group, machine = self.group(), self.target.machine
        is_product = self.body.fusion.kind == "contract"
        form = self.target.choose_form(Contraction(group.anchors[0]), knobs) if is_product else None
        group = self.group(form)
        generator = next(each for each in self.target.generators[group.kind] if each.suits(group, machine))
        return Decision(form, generator, generator.schedule(group, machine, knobs), group)

    def group(self, form: Form | None = None) -> Group:
        if form not in self._groups:
            builder = GraphBuilder()
            operands = [
                builder.apply(p.Constant(type, Weight("", NotImplemented)))
                if n in self.constants
                else builder.input(type)
                for n, type in enumerate(self.body.arguments)
            ]
            fused = self.body.fused([operand.value for operand in operands])
            builder.finish([], [("", result) for result in builder.add(fused)])
            self._groups[form] = self.target.group(product_among(reformed(fused, form)) if form else fused)
        return self._groups[form]


def written(decision: Decision, knobs: Knobs) -> Schedule:
    return Schedule(decision.generator.name, tuple(Knob(*item) for item in knobs.chosen.items()))


def product_among(fusions: list[FusedOp]) -> FusedOp:
    return next(each for each in fusions if each.record.kind in ("contract", "winograd"))
