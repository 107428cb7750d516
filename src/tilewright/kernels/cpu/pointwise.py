"""Groups without an anchor: every element of the result is computed on its own."""

from dataclasses import dataclass

from tilewright.base.symbolic import at_most, ceil_div, product, unravel
from tilewright.kernels.cpu.loops import ELEMENTS_PER_WORKGROUP, rows_of_workgroup, share, vector_axes
from tilewright.kernels.cpu.machine import CpuMachine
from tilewright.kernels.elements import Elements
from tilewright.kernels.group import Group


@dataclass(frozen=True)
class PointwiseSchedule:
    lanes: int
    first_vector_axis: int


def schedule_pointwise(group: Group, machine: CpuMachine) -> PointwiseSchedule:
    elements = Elements.of(group)
    lanes = (
        machine.lanes(elements.result.dtype) if elements.vectorises and product(elements.shape) != 1 else 1
    )
    return PointwiseSchedule(lanes, vector_axes(elements.shape, lanes, elements.scattered))


def generate_pointwise(group: Group, schedule: PointwiseSchedule) -> None:
    kernel, elements, lanes = group.kernel, Elements.of(group), schedule.lanes
    outer, inner = elements.shape[: schedule.first_vector_axis], elements.shape[schedule.first_vector_axis :]
    size, each = product(inner), max(ELEMENTS_PER_WORKGROUP // elements.work // lanes, 1) * lanes
    pieces = 1 if at_most(size, each) else ceil_div(size, each)
    for row, piece in rows_of_workgroup(kernel, product(outer), size * elements.work, pieces):
        first, count = share(size, each, piece)
        for position, guard in kernel.vector_loop(count, lanes, whole=size % lanes == 0):
            elements.write(unravel(row, outer) + unravel(first + position, inner), guard)
