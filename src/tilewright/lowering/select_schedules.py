"""Decide each fusion's form, generator and knobs, from a tuning database or the machine's model."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tilewright.base.symbolic import Dim, estimate, substitute, variables
from tilewright.graph.fuse import fusions_of, reformed
from tilewright.graph.rewriting import remove_unused
from tilewright.ir import primitives as p
from tilewright.ir.bodies import Body
from tilewright.ir.graph import FusedOp, Knob, Schedule
from tilewright.ir.tensor import GraphBuilder, Tensor
from tilewright.ir.weights import Weight
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.generators import Form, Generator
from tilewright.kernels.group import Group
from tilewright.kernels.knobs import Knobs
from tilewright.lowering.tuning_keys import tuning_key
from tilewright.targets import find_target
from tilewright.targets.target import Target

EVERY_KEY = "*"
"""In `tuning`, it stands for each fusion that has no entry of its own."""
SMALL_SIZES = (64, 32, 16, 8, 4, 2, 1)
VARIANT_RATIO = 8
"""A variant for few rows is made where the typical sizes give this many times as many."""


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
        group, machine = self._group(None), self.target.machine
        is_product = self.body.fusion.kind == "contract"
        form = self.target.choose_form(Contraction(group.anchors[0]), knobs) if is_product else None
        group = self._group(form)
        generator = next(each for each in self.target.generators[group.kind] if each.suits(group, machine))
        return Decision(form, generator, generator.schedule(group, machine, knobs), group)

    def variants(self, schedule: Schedule) -> tuple[Schedule, ...]:
        """Another schedule for calls with few rows, where the target gains by one."""
        if self.body.fusion.kind != "contract" or not self.target.few_rows:
            return (schedule,)
        rows = Contraction(self._group(None).anchors[0]).rows
        size = next((n for n in SMALL_SIZES if estimate(_typically(rows, n)) <= self.target.few_rows), 1)
        few, many = max(estimate(_typically(rows, size)), 1), estimate(rows)
        if many < VARIANT_RATIO * max(few, self.target.few_rows):
            return (schedule,)
        body, knobs = self.body.with_sizes(lambda each: _typically(each, size)), Knobs()
        small = Selection(body, self.constants, self.target).decide(knobs)
        if (other := _written(small, knobs)) == schedule:
            return (schedule,)
        limit = math.isqrt(few * many)
        return replace(other, guard=limit - rows), replace(schedule, guard=rows - limit - 1)

    def _group(self, form: Form | None) -> Group:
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
            self._groups[form] = self.target.group(_product_among(reformed(fused, form)) if form else fused)
        return self._groups[form]


def constants_of(fused: FusedOp) -> tuple[int, ...]:
    builder = GraphBuilder(fused.parent)
    return tuple(n for n, operand in enumerate(fused.operands) if Tensor(operand, builder).is_constant)


@dataclass(frozen=True)
class SelectSchedules(ModulePass):
    name = "graph-select-schedules"

    target: str = "cpu"
    tuning: Mapping[str, Mapping[str, int]] = field(default_factory=dict)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target, fusions = find_target(self.target), fusions_of(op)
        keys = [tuning_key(each, target.identity) if self.tuning else "" for each in fusions]
        known: dict[object, tuple[Form | None, Any, tuple[Schedule, ...]]] = {}

        def select(fused: FusedOp, given: Mapping[str, int]) -> None:
            body, constants = Body.of(fused), constants_of(fused)
            if (key := (body, constants, *given.items())) not in known:
                selection, knobs = Selection(body, constants, target), Knobs(given)
                decision = selection.decide(knobs)
                schedule, packing = _written(decision, knobs), decision.generator.packing(decision.schedule)
                known[key] = decision.form, packing, (schedule,) if given else selection.variants(schedule)
            form, packing, schedules = known[key]
            parts = reformed(fused, form) if form else [fused]
            main = _product_among(parts) if form else fused
            main.record = replace(main.record, schedules=schedules, packing=packing)
            for part in parts:
                if part is not main:
                    select(part, {})

        for fused, key in zip(fusions, keys, strict=True):
            select(fused, self.tuning.get(key, self.tuning.get(EVERY_KEY, {})))
        remove_unused(op)


def _written(decision: Decision, knobs: Knobs) -> Schedule:
    return Schedule(decision.generator.name, tuple(Knob(*item) for item in knobs.chosen.items()))


def _product_among(fusions: list[FusedOp]) -> FusedOp:
    return next(each for each in fusions if each.record.kind in ("contract", "winograd"))


def _typically(value: Dim, size: int) -> Dim:
    names = {each.name: each.typically(size) for each in variables(value)}
    return substitute(value, names)
