"""Pick the generator and the schedule for a fused group."""

from collections.abc import Callable
from typing import Any

from tilewright.kernels.contraction import Contraction
from tilewright.kernels.gpu.attention import generate_attention, schedule_attention
from tilewright.kernels.gpu.contraction import generate_contraction
from tilewright.kernels.gpu.contraction_schedule import depth_splits, predicted_time, schedule_contraction
from tilewright.kernels.gpu.machine import GpuMachine
from tilewright.kernels.gpu.pointwise import generate_pointwise, schedule_pointwise
from tilewright.kernels.gpu.reduction import generate_reduction, schedule_reduction
from tilewright.kernels.group import Group
from tilewright.kernels.knobs import Knobs


def _generator(
    group: Group,
) -> tuple[Callable[[Group, GpuMachine, Knobs], Any], Callable[[Group, Any], None]]:
    match group.kind:
        case "attend":
            return schedule_attention, generate_attention
        case "contract":
            return schedule_contraction, generate_contraction
        case "reduce":
            return schedule_reduction, generate_reduction
    return schedule_pointwise, generate_pointwise


def generate(group: Group, machine: GpuMachine, knobs: Knobs) -> object:
    """Write the group's kernel, and return its schedule."""
    scheduler, generator = _generator(group)
    generator(group, schedule := scheduler(group, machine, knobs))
    return schedule


def decide(group: Group, machine: GpuMachine, knobs: Knobs) -> tuple[object, float]:
    if group.kind != "contract":
        return _generator(group)[0](group, machine, knobs), 1
    product = Contraction(group.anchors[0])
    splits, schedule = depth_splits(product, machine, knobs), schedule_contraction(group, machine, knobs)
    return (f"{splits} splits", schedule), predicted_time(product, schedule.tiling, machine, splits)
