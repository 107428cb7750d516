"""Decide each fusion's form, generator and knobs, from a tuning database or the machine's model."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tilewright.graph.fuse import fusions_of, reformed
from tilewright.graph.rewriting import remove_unused
from tilewright.ir.bodies import Body
from tilewright.ir.dialects.graph import FusedOp, Schedule
from tilewright.ir.tensor import GraphBuilder, Tensor
from tilewright.kernels.generators import Form
from tilewright.kernels.knobs import Knobs
from tilewright.lowering.selection import Selection, product_among, written
from tilewright.lowering.tuning_keys import tuning_key
from tilewright.lowering.variants import variants
from tilewright.targets import find_target

EVERY_KEY = "*"
"""In `tuning`, it stands for each fusion that has no entry of its own."""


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
                schedule, packing = written(decision, knobs), decision.generator.packing(decision.schedule)
                schedules = (schedule,) if given or decision.form else variants(selection, schedule)
                known[key] = decision.form, packing, schedules
            form, packing, schedules = known[key]
            parts = reformed(fused, form) if form else [fused]
            main = product_among(parts) if form else fused
            main.record = replace(main.record, schedules=schedules, packing=packing)
            for part in parts:
                if part is not main:
                    select(part, {})

        for fused, key in zip(fusions, keys, strict=True):
            select(fused, self.tuning.get(key, self.tuning.get(EVERY_KEY, {})))
        remove_unused(op)
