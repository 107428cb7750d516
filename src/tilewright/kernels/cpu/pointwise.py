"""Groups without an anchor: every element of the result is computed on its own."""

from dataclasses import dataclass

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Shape, at_most, ceil_div, evaluate, product, ravel, substitute, unravel
from tilewright.kernels.cpu.loops import choose_grain, rows_of_workgroup, share, vector_axes
from tilewright.kernels.cpu.machine import CpuMachine
from tilewright.kernels.cpu.squares import rows_of_square
from tilewright.kernels.elements import Elements
from tilewright.kernels.group import Group
from tilewright.kernels.indexing import Guard, below
from tilewright.kernels.knobs import Knobs
from tilewright.kernels.strides import is_plain, probe, stride

MAX_INTERLEAVED = 4


@dataclass(frozen=True)
class PointwiseSchedule:
    lanes: int
    grain: int
    first_vector_axis: int
    interleaves: bool = False
    """Vectors run along the axes before a short last one, and are shuffled together to be stored."""
    square_axis: int | None = None
    """Operands that are contiguous along this outer axis are loaded in squares, and transposed."""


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
    axis, square = vector_axes(shape, lanes, elements.scattered), None
    if lanes > 1 and not elements.serial_axes and elements.result.dtype is not DType.bool:
        axis, square = _square_axes(elements, lanes) or (axis, None)
    return PointwiseSchedule(lanes, choose_grain(knobs), axis, square_axis=square)


def _square_axes(elements: Elements, lanes: int) -> tuple[int, int] | None:
    """The first of the vector axes and an outer one, if squares of those turn gathers into plain loads."""
    shape, costs = elements.shape, dict[tuple[int, int], tuple[int, int]]()
    probes = [probe(f"axis{axis}", size) for axis, size in enumerate(shape)]
    for first in (
        axis for axis in range(1, len(shape)) if not at_most(product(shape[axis:]), lanes // 2 - 1)
    ):
        position = probe("position", product(shape[first:]))
        index = (*(each.expr for each in probes[:first]), *unravel(position.expr, shape[first:]))
        offsets = [
            n for n, _ in elements.group.loads(elements.source, index) if not is_plain(stride(n, position))
        ]
        if not (scattered := elements.scattered(index, position)):
            return None
        for across in (axis for axis in range(first) if not at_most(shape[axis], lanes // 2 - 1)):
            if turned := sum(stride(n, probes[across]) == 1 for n in offsets):
                costs[first, across] = scattered - turned, sum(stride(n, position) is None for n in offsets)
    return min(costs, key=costs.__getitem__, default=None)


def generate_pointwise(group: Group, schedule: PointwiseSchedule) -> None:
    kernel, elements, lanes = group.kernel, Elements.of(group), schedule.lanes
    outer, inner = elements.shape[: schedule.first_vector_axis], elements.shape[schedule.first_vector_axis :]
    if schedule.square_axis is not None:
        return _write_squares(elements, outer, inner, schedule.square_axis, schedule)
    inner = inner[:-1] if schedule.interleaves else inner
    size, each = product(inner), max(schedule.grain // elements.work // lanes, 1) * lanes
    pieces = 1 if at_most(size, each) else ceil_div(size, each)
    for row, piece in rows_of_workgroup(kernel, product(outer), size * elements.work, schedule.grain, pieces):
        first, count = share(size, each, piece)
        for position, guard in kernel.vector_loop(count, lanes, whole=size % lanes == 0):
            index = unravel(row, outer) + unravel(first + position, inner)
            _interleave(group, index, guard, lanes) if schedule.interleaves else elements.write(index, guard)


def _write_squares(
    elements: Elements, outer: Shape, inner: Shape, axis: int, schedule: PointwiseSchedule
) -> None:
    """A workgroup takes some strips of rows, each a few squares long."""
    kernel, lanes, size = elements.kernel, schedule.lanes, product(inner)
    others, squares = outer[:axis] + outer[axis + 1 :], max(4 * schedule.grain // lanes**2, 1)
    across = -(-size // lanes) if isinstance(size, int) and size < squares * lanes else squares
    each, height = across * lanes, squares // across * lanes
    number, piece, block = kernel.grid(product(others), ceil_div(size, each), ceil_div(outer[axis], height))
    first, count = share(size, each, piece)
    start, down = share(outer[axis], height, block)
    rest = unravel(number, others)
    for vector, strip in kernel.loops((ceil_div(count, lanes), ceil_div(down, lanes))):
        position, (top, rows) = first + vector * lanes + kernel.lane(lanes), share(down, lanes, strip)
        guard = below(position, size) if size % lanes != 0 else ()
        for row in rows_of_square(elements.group, lanes if outer[axis] % lanes == 0 else rows, lanes):
            elements.write((*rest[:axis], start + top + row, *rest[axis:], *unravel(position, inner)), guard)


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
