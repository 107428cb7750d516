"""Groups without an anchor: every element of the result is computed on its own."""

from dataclasses import dataclass

from tilewright.base.symbolic import Shape, at_most, ceil_div, evaluate, product, ravel, substitute, unravel
from tilewright.kernels.cpu.loops import choose_grain, rows_of_workgroup, share, vector_axes
from tilewright.kernels.cpu.machine import CpuMachine
from tilewright.kernels.elements import Elements
from tilewright.kernels.group import Group, probe
from tilewright.kernels.indexing import Guard
from tilewright.kernels.knobs import Knobs

MAX_INTERLEAVED = 4


@dataclass(frozen=True)
class PointwiseSchedule:
    lanes: int
    grain: int
    first_vector_axis: int
    interleaves: bool = False
    """Vectors run along the axes before a short last one, and are shuffled together to be stored."""


def schedule_pointwise(group: Group, machine: CpuMachine, knobs: Knobs) -> PointwiseSchedule:
    elements = Elements.of(group)
    shape = elements.shape
    lanes = (
        machine.choose_lanes(elements.result.dtype, knobs)
        if elements.vectorises and product(shape) != 1
        else 1
    )
    if (
        elements.source == elements.result
        and len(shape) > 1
        and shape[-2] != 1
        and shape[-1] in range(2, MAX_INTERLEAVED + 1)
    ):
        *_, across, last = probes = [probe(f"axis{axis}", size) for axis, size in enumerate(shape)]
        index = tuple(each.expr for each in probes)
        if group.scattered_reads(elements.source, index, across) < group.scattered_reads(
            elements.source, index, last
        ):
            return PointwiseSchedule(lanes, choose_grain(knobs), len(shape) - 2, interleaves=True)
    return PointwiseSchedule(lanes, choose_grain(knobs), vector_axes(shape, lanes, elements.scattered))


def generate_pointwise(group: Group, schedule: PointwiseSchedule) -> None:
    kernel, elements, lanes = group.kernel, Elements.of(group), schedule.lanes
    outer, inner = elements.shape[: schedule.first_vector_axis], elements.shape[schedule.first_vector_axis :]
    inner = inner[:-1] if schedule.interleaves else inner
    size, each = product(inner), max(schedule.grain // elements.work // lanes, 1) * lanes
    pieces = 1 if at_most(size, each) else ceil_div(size, each)
    for row, piece in rows_of_workgroup(kernel, product(outer), size * elements.work, schedule.grain, pieces):
        first, count = share(size, each, piece)
        for position, guard in kernel.vector_loop(count, lanes, whole=size % lanes == 0):
            index = unravel(row, outer) + unravel(first + position, inner)
            _interleave(group, index, guard, lanes) if schedule.interleaves else elements.write(index, guard)


def _interleave(group: Group, index: Shape, guard: Guard, lanes: int) -> None:
    ((result, buffer),), kernel = group.outputs.items(), group.kernel
    count, lane = evaluate(result.shape[-1], {}), kernel.lane(lanes)
    first, *others = (group.read(result, (*index, n), guard).spread(lanes) for n in range(count))
    start = substitute(ravel((*index, 0), result.shape), {"%lane": 0})
    for part in range(count):
        elements = range(part * lanes, (part + 1) * lanes)
        value = first.shuffle([n % count * lanes + n // count for n in elements], *others)
        inside = tuple(
            substitute(condition, {"%lane": (part * lanes + lane) // count}) for condition in guard
        )
        buffer.store(start + part * lanes + lane, value, tuple(c for c in inside if not at_most(0, c)))
