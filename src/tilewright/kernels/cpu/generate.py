"""Pick the generator and the schedule for a fused group."""

from collections.abc import Callable
from typing import Any

from tilewright.kernels.contraction import Contraction
from tilewright.kernels.cpu.attention import generate_attention, schedule_attention
from tilewright.kernels.cpu.contraction import generate_contraction
from tilewright.kernels.cpu.contraction_schedule import predicted_cycles, schedule_contraction
from tilewright.kernels.cpu.machine import CpuMachine
from tilewright.kernels.cpu.pointwise import generate_pointwise, schedule_pointwise
from tilewright.kernels.cpu.reduction import generate_reduction, schedule_reduction
from tilewright.kernels.cpu.row_products import generate_row_product, is_row_product, schedule_row_product
from tilewright.kernels.cpu.window import generate_window, is_window, schedule_window
from tilewright.kernels.cpu.winograd import generate_winograd
from tilewright.kernels.cpu.winograd_schedule import (
    plan_winograd,
    schedule_winograd,
    winograd_cycles,
    winograd_size,
)
from tilewright.kernels.group import Group
from tilewright.kernels.knobs import Knobs

Scheduler = Callable[[Group, CpuMachine, Knobs], Any]


def _generator(group: Group, machine: CpuMachine) -> tuple[Scheduler, Callable[[Group, Any], None]]:
    match group.kind:
        case "attend":
            return schedule_attention, generate_attention
        case "winograd":
            return lambda g, machine, knobs: schedule_winograd(
                g.anchors[0], machine, knobs
            ), generate_winograd
        case "contract" if is_row_product(group, machine):
            return schedule_row_product, generate_row_product
        case "contract":
            return lambda g, machine, knobs: schedule_contraction(
                Contraction(g.anchors[0]), machine, knobs
            ), generate_contraction
        case "reduce":
            return (
                (schedule_window, generate_window)
                if is_window(group)
                else (schedule_reduction, generate_reduction)
            )
    return schedule_pointwise, generate_pointwise


def generate(group: Group, machine: CpuMachine, knobs: Knobs) -> object:
    """Write the group's kernel, and return its schedule."""
    scheduler, generator = _generator(group, machine)
    generator(group, schedule := scheduler(group, machine, knobs))
    return schedule


def decide(group: Group, machine: CpuMachine, knobs: Knobs) -> tuple[object, float]:
    if group.kind != "contract" or is_row_product(group, machine):
        return _generator(group, machine)[0](group, machine, knobs), 1
    product = Contraction(group.anchors[0])
    if size := winograd_size(product, machine, knobs):
        plan = plan_winograd(product.result.shape, product.depth_shape[-1], size, machine, knobs)
        return (f"F({size}, 3)", plan), winograd_cycles(product, size, plan, machine) / machine.cores
    schedule = schedule_contraction(product, machine, knobs)
    return schedule, predicted_cycles(product, schedule, machine)
