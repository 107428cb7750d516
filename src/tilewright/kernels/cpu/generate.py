"""Pick the generator and the schedule for a fused group."""

from tilewright.kernels.contraction import Contraction
from tilewright.kernels.cpu.attention import generate_attention, schedule_attention
from tilewright.kernels.cpu.contraction import generate_contraction
from tilewright.kernels.cpu.contraction_schedule import schedule_contraction
from tilewright.kernels.cpu.machine import CpuMachine
from tilewright.kernels.cpu.pointwise import generate_pointwise, schedule_pointwise
from tilewright.kernels.cpu.reduction import generate_reduction, schedule_reduction
from tilewright.kernels.cpu.window import generate_window, is_window, schedule_window
from tilewright.kernels.cpu.winograd import generate_winograd, schedule_winograd
from tilewright.kernels.group import Group


def generate(group: Group, machine: CpuMachine) -> object:
    """Write the group's kernel, and return its schedule."""
    if not group.anchors:
        generate_pointwise(group, pointwise := schedule_pointwise(group, machine))
        return pointwise
    if group.kind == "attend":
        generate_attention(group, attention := schedule_attention(group, machine))
        return attention
    if group.kind == "winograd":
        generate_winograd(group, winograd := schedule_winograd(group.anchors[0], machine))
        return winograd
    if group.kind == "contract":
        generate_contraction(group, tiling := schedule_contraction(Contraction(group.anchors[0]), machine))
        return tiling
    if is_window(group):
        generate_window(group, window := schedule_window(group, machine))
        return window
    generate_reduction(group, reduction := schedule_reduction(group, machine))
    return reduction
