"""The generators for GPUs. A product is taken by warps or by warpgroups, whichever is faster."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from tilewright.base.symbolic import estimate
from tilewright.ir.dialects.graph import Packing
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.generators import ELEMENT_KINDS, Generator, Generators
from tilewright.kernels.gpu import warpgroup_contraction as warpgroups
from tilewright.kernels.gpu.attention import generate_attention, schedule_attention
from tilewright.kernels.gpu.boxes import Unmappable
from tilewright.kernels.gpu.cached_attention import generate_token, schedule_token
from tilewright.kernels.gpu.contraction import generate_contraction
from tilewright.kernels.gpu.contraction_schedule import (
    instruction_for,
    packing_for,
    predicted_time,
    schedule_contraction,
    stream_time,
)
from tilewright.kernels.gpu.forest import generate_forest, schedule_forest
from tilewright.kernels.gpu.machine import GpuMachine
from tilewright.kernels.gpu.parts import SUM_OF_PARTS
from tilewright.kernels.gpu.pointwise import generate_pointwise, schedule_pointwise
from tilewright.kernels.gpu.query_attention import generate_queries, schedule_queries
from tilewright.kernels.gpu.reduction import generate_reduction, schedule_reduction
from tilewright.kernels.gpu.scaled_groups import generate_groups, scaled_unit, schedule_groups
from tilewright.kernels.gpu.scans import generate_scan, schedule_scan, suits_scan
from tilewright.kernels.gpu.sorting import (
    generate_merge,
    generate_sort,
    schedule_merge,
    schedule_sort,
    suits_sort,
)
from tilewright.kernels.gpu.streams import HEIGHTS, generate_stream, schedule_stream, streamed_rows
from tilewright.kernels.gpu.warpgroup_attention import (
    generate_warpgroup_attention,
    relative_time,
    schedule_warpgroup_attention,
)
from tilewright.kernels.group import Group
from tilewright.kernels.knobs import Knobs


@dataclass(frozen=True)
class _Choice:
    schedule: Any
    generator: Callable[[Group, Any], None]
    time: float = 1
    reason: str = ""
    packing: Packing = field(default_factory=Packing)

    def __str__(self) -> str:
        return f"{self.schedule}; no warpgroups, since {self.reason}" if self.reason else str(self.schedule)


def _choose_contraction(group: Group, machine: GpuMachine, knobs: Knobs) -> _Choice:
    product = Contraction(group.anchors[0])
    wanted = streamed_rows(product)
    # A variant for few rows is written with the typical sizes of all calls, so it stands on its knob alone.
    is_offered = wanted or knobs.given.get("streamed_rows")
    if is_offered and (rows := knobs.choose("streamed_rows", wanted, [0, *HEIGHTS])):
        stream = schedule_stream(group, machine, rows)
        packing = packing_for(instruction_for(product, machine))
        return _Choice(stream, generate_stream, stream_time(product, stream, machine), packing=packing)
    if scaled_unit(product, machine):
        groups = schedule_groups(group, machine, knobs)
        return _Choice(groups, generate_groups, predicted_time(product, groups.tiling, machine))

    def by_warps(knobs: Knobs) -> _Choice:
        schedule = schedule_contraction(group, machine, knobs)
        time = predicted_time(product, schedule.tiling, machine)
        return _Choice(schedule, generate_contraction, time, packing=schedule.packing)

    def by_warpgroups(knobs: Knobs) -> _Choice:
        schedule = warpgroups.schedule_warpgroups(group, machine, knobs)
        return _Choice(schedule, warpgroups.generate_warpgroups, schedule.time)

    return _either(machine, knobs, by_warps, by_warpgroups)


def _choose_attention(group: Group, machine: GpuMachine, knobs: Knobs) -> _Choice:
    # A variant for one query is written with the typical sizes of all calls, so it stands on its knob alone.
    is_single = estimate(Contraction(group.anchors[-1]).rows) == 1
    if (is_single or knobs.given.get("by_query")) and knobs.switch("by_query", is_single):
        return _Choice(schedule_queries(group), generate_queries)

    def by_warps(knobs: Knobs) -> _Choice:
        return _Choice(schedule_attention(group, machine, knobs), generate_attention)

    def by_warpgroups(knobs: Knobs) -> _Choice:
        schedule = schedule_warpgroup_attention(group, machine, knobs)
        return _Choice(schedule, generate_warpgroup_attention, relative_time(group))

    return _either(machine, knobs, by_warps, by_warpgroups)


def _either(
    machine: GpuMachine,
    knobs: Knobs,
    by_warps: Callable[[Knobs], _Choice],
    by_warpgroups: Callable[[Knobs], _Choice],
) -> _Choice:
    if not machine.warpgroups:
        return by_warps(knobs)
    try:
        is_faster = by_warpgroups(Knobs()).time < by_warps(Knobs()).time
    except Unmappable as obstacle:
        return replace(by_warps(knobs), reason=str(obstacle))
    if knobs.switch("warpgroups", is_faster):
        return by_warpgroups(knobs)
    reason = "tuning chose so" if is_faster else "their blocks are too large for these sizes"
    return replace(by_warps(knobs), reason=reason)


def _write(group: Group, choice: _Choice) -> None:
    choice.generator(group, choice.schedule)


def _time(group: Group, choice: _Choice, machine: GpuMachine) -> float:
    return choice.time * max(estimate(Contraction(group.anchors[0]).depth), 1)


_ELEMENTS = Generator("elements", schedule_pointwise, generate_pointwise)

GENERATORS: Generators = {
    **dict.fromkeys(ELEMENT_KINDS, (_ELEMENTS,)),
    "scan": [Generator("teams", schedule_scan, generate_scan, suits=suits_scan), _ELEMENTS],
    "sort": [Generator("bitonic", schedule_sort, generate_sort, suits=suits_sort), _ELEMENTS],
    "merge": [Generator("ranks", schedule_merge, generate_merge)],
    "reduce": [Generator("rows", schedule_reduction, generate_reduction)],
    "contract": [
        Generator("tiles", _choose_contraction, _write, _time, packing=lambda each: each.packing),
        SUM_OF_PARTS,
    ],
    "attend": [Generator("online softmax", _choose_attention, _write, _time)],
    "attend_to_cache": [Generator("one token", schedule_token, generate_token)],
    "forest": [Generator("walks", schedule_forest, generate_forest)],
}
