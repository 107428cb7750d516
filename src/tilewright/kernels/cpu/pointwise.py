"""Groups without an anchor: every element of the result is computed on its own."""

from dataclasses import dataclass

from tilewright.base.symbolic import at_most, ceil_div, product, unravel
from tilewright.kernels.cpu.loops import ELEMENTS_PER_WORKGROUP, rows_of_workgroup, share, vector_axes
from tilewright.kernels.cpu.machine import CpuMachine
from tilewright.kernels.group import Group


@dataclass(frozen=True)
class PointwiseSchedule:
    lanes: int
    first_vector_axis: int


def schedule_pointwise(group: Group, machine: CpuMachine) -> PointwiseSchedule:
    result = group.domain
    lanes = machine.lanes(result.dtype)
    axis = vector_axes(result.shape, lanes, lambda index, at: group.scattered_reads(result, index, at))
    return PointwiseSchedule(lanes, axis)


def generate_pointwise(group: Group, schedule: PointwiseSchedule) -> None:
    kernel, result = group.kernel, group.domain
    outer, inner = result.shape[: schedule.first_vector_axis], result.shape[schedule.first_vector_axis :]
    size = product(inner)
    pieces = 1 if at_most(size, ELEMENTS_PER_WORKGROUP) else ceil_div(size, ELEMENTS_PER_WORKGROUP)
    for row, piece in rows_of_workgroup(kernel, product(outer), size, pieces):
        first, count = share(size, ELEMENTS_PER_WORKGROUP, piece)
        for position, guard in kernel.vector_loop(count, schedule.lanes, whole=size % schedule.lanes == 0):
            group.write_element(unravel(row, outer) + unravel(first + position, inner), guard)
