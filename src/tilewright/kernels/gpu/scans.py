"""A scan in which a team of threads takes each row, a stretch at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

from tilewright.base.symbolic import Dim, at_most, bounds, ceil_div, estimate, product
from tilewright.graph.spread_rows import WIDE
from tilewright.ir import primitives as p
from tilewright.kernels import arithmetic
from tilewright.kernels.builder import KernelBuilder
from tilewright.kernels.elements import Elements
from tilewright.kernels.gpu.machine import GpuMachine, power_of_two_above, vector_width
from tilewright.kernels.gpu.reduction import MAX_THREADS
from tilewright.kernels.gpu.teams import exchanged, seat_in_team
from tilewright.kernels.group import Group
from tilewright.kernels.indexing import below
from tilewright.kernels.knobs import Knobs
from tilewright.kernels.sums import Totals
from tilewright.kernels.values import Value

SHARE = 4
"""The neighbouring elements that a thread takes of each stretch."""
SHORT_ROW = 16
"""A row that is no longer is left to one thread."""


@dataclass(frozen=True)
class ScanSchedule:
    lanes: int
    team: int
    threads: int
    subgroup: int


def suits_scan(group: Group, machine: GpuMachine) -> bool:
    (result,) = group.outputs
    scan: p.Scan = result.op.record
    is_wide = estimate(product(result.shape[scan.axis + 1 :])) >= WIDE
    return scan.may_regroup(result.dtype) and not is_wide and not at_most(result.shape[scan.axis], SHORT_ROW)


def schedule_scan(group: Group, machine: GpuMachine, knobs: Knobs) -> ScanSchedule:
    (result,) = group.outputs
    length, *inner = result.shape[result.op.record.axis :]
    lanes = min(vector_width(length, result.dtype), SHARE) if product(inner) == 1 else 1
    most = power_of_two_above(ceil_div(int(min(bounds(length)[1], SHARE * MAX_THREADS)), SHARE))
    team = knobs.choose("team", most, (1 << bits for bits in range(most.bit_length())))
    return ScanSchedule(lanes, team, team if team > machine.subgroup else 128, machine.subgroup)


def generate_scan(group: Group, schedule: ScanSchedule) -> None:
    kernel, rows, lanes, team = group.kernel, Elements.of(group), schedule.lanes, schedule.team
    scan: p.Scan = rows.result.op.record
    length = rows.result.shape[scan.axis]
    row, exists, _, member = seat_in_team(kernel, rows.shape, team, schedule.threads)
    dtype, combine = rows.result.dtype, partial(arithmetic.elementwise, scan.kind)
    identity = kernel.constant(p.Reduce(scan.kind, ()).identity(dtype), dtype.computed_as)
    stretches = ceil_div(length, team * SHARE)
    earlier = Totals(kernel, scan.kind, identity, 1, stretches)
    for stretch in kernel.loop(stretches):
        vectors = [(stretch * team + member) * (SHARE // lanes) + n for n in range(SHARE // lanes)]
        places = [
            (rows.along(row, (each * lanes + kernel.lane(lanes),)), below(each, length // lanes))
            for each in vectors
        ]
        terms = []
        for index, guard in places:
            value, mask = group.read(rows.source, index, guard).spread(lanes), kernel.mask(guard)
            value = mask.select(value, identity) if mask else value
            terms += [value.shuffle([lane]) for lane in range(lanes)]
        own = list(accumulate(terms, combine))
        before, total = _scan_of_totals(kernel, schedule, member, combine, identity, own[-1])
        before = combine(earlier.values()[0], before)
        for number, (index, guard) in enumerate(places):
            vector = _vector(kernel, own[number * lanes : (number + 1) * lanes])
            group.store(rows.result, index, combine(before.spread(lanes), vector), guard + exists)
        earlier.parts[0].value = combine(earlier.parts[0].value, total)
        earlier.step()


def _vector(kernel: KernelBuilder, scalars: list[Value]) -> Value:
    vector = scalars[0].spread(len(scalars))
    for lane, scalar in enumerate(scalars[1:], 1):
        vector = kernel.index(kernel.lane(len(scalars))).equals(lane).select(scalar, vector)
    return vector


def _scan_of_totals(
    kernel: KernelBuilder,
    schedule: ScanSchedule,
    member: Dim,
    combine: Callable[[Value, Value], Value],
    identity: Value,
    total: Value,
) -> tuple[Value, Value]:
    """The totals of the members before this one combined, and those of all."""
    before, subgroup = identity, min(schedule.team, schedule.subgroup)
    for bit in range(subgroup.bit_length() - 1):
        other, is_first = exchanged(total, 1 << bit), (kernel.index(member) & 1 << bit).equals(0)
        before, total = is_first.select(before, combine(other, before)), combine(total, other)
    if subgroup == schedule.team:
        return before, total
    totals = kernel.shared(total.dtype, schedule.team // subgroup, "totals of subgroups")
    with kernel.when(below(member % subgroup, 1)):
        totals.store(member // subgroup, total)
    kernel.barrier()
    running, start = list(accumulate(map(totals.load, range(schedule.team // subgroup)), combine)), identity
    kernel.barrier()
    for number, value in enumerate(running[:-1]):
        start = (kernel.index(member // subgroup) > number).select(value, start)
    return combine(start, before), running[-1]
