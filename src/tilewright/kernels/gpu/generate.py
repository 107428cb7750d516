"""Pick the generator and the schedule for a fused group."""

from tilewright.kernels.gpu.attention import generate_attention, schedule_attention
from tilewright.kernels.gpu.contraction import generate_contraction
from tilewright.kernels.gpu.contraction_schedule import schedule_contraction
from tilewright.kernels.gpu.machine import GpuMachine
from tilewright.kernels.gpu.pointwise import generate_pointwise, schedule_pointwise
from tilewright.kernels.gpu.reduction import generate_reduction, schedule_reduction
from tilewright.kernels.group import Group


def generate(group: Group, machine: GpuMachine) -> object:
    """Write the group's kernel, and return its schedule."""
    if not group.anchors:
        generate_pointwise(group, pointwise := schedule_pointwise(group))
        return pointwise
    if group.kind == "attend":
        generate_attention(group, attention := schedule_attention(group, machine))
        return attention
    if group.kind == "contract":
        generate_contraction(group, tiling := schedule_contraction(group, machine))
        return tiling
    generate_reduction(group, reduction := schedule_reduction(group, machine), machine)
    return reduction
