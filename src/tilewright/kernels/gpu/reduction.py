"""Chains of reductions over the same axes, and depthwise windows. A team of threads takes each row."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial, reduce

from tilewright.base.symbolic import Dim, Shape, bounds, ceil_div, estimate, minimum, product, unravel
from tilewright.ir import primitives as p
from tilewright.ir.tensor import Tensor
from tilewright.kernels import arithmetic
from tilewright.kernels.builder import Register
from tilewright.kernels.evaluation import accumulated
from tilewright.kernels.gpu.long_sums import RUN, is_long, runs_of
from tilewright.kernels.gpu.machine import GpuMachine, power_of_two_above, vector_width
from tilewright.kernels.gpu.teams import across_team
from tilewright.kernels.group import Group
from tilewright.kernels.indexing import Guard, below
from tilewright.kernels.knobs import Knobs
from tilewright.kernels.rows import Rows
from tilewright.kernels.values import Value

MAX_THREADS = 256
MAX_UNROLLED = 25
"""Steps of all of a thread's passes together. Unrolled passes keep the row in registers between them."""
SHORT_ROW = 64
"""A row across the vectors that is no longer than this, such as a window, is left to one thread."""


@dataclass(frozen=True)
class ReductionSchedule:
    lanes: int
    """They lie along a row if rows are innermost, and otherwise across neighbouring rows."""
    team: int
    threads: int
    subgroup: int


def schedule_reduction(group: Group, machine: GpuMachine, knobs: Knobs) -> ReductionSchedule:
    rows, dtype = Rows(group), group.anchors[0].dtype.computed_as
    size, count = max(estimate(product(rows.reduced)), 1), max(estimate(product(rows.kept)), 1)
    busy_threads = 2 * MAX_THREADS * machine.multiprocessors
    # Threads that would be idle cost nothing, so few rows get enough for the longest that they may be.
    longest = int(max(min(bounds(product(rows.reduced))[1], busy_threads), size))
    teams = [1 << bits for bits in range(MAX_THREADS.bit_length()) if 1 << bits < 2 * longest]
    if rows.innermost:
        lanes = vector_width(rows.reduced[-1] if rows.reduced else 1, dtype)
        wanted = max(size // lanes // 4, min(longest // lanes, busy_threads // count))
        team = knobs.choose("team", min(power_of_two_above(wanted), MAX_THREADS), teams)
        return ReductionSchedule(lanes, team, team if team > machine.subgroup else 128, machine.subgroup)
    lanes = vector_width(rows.kept[-1], dtype)
    wanted = 1 if longest <= SHORT_ROW else min(longest // 4, busy_threads * lanes // count)
    team = knobs.choose("team", min(power_of_two_above(wanted), MAX_THREADS // 4), teams[:7])
    return ReductionSchedule(lanes, team, max(128, 4 * team), machine.subgroup)


def generate_reduction(group: Group, schedule: ReductionSchedule) -> None:
    _Team(group, schedule).write()


class _Team:
    """Threads past the last row repeat it, since all must reach the barriers, and store nothing."""

    def __init__(self, group: Group, schedule: ReductionSchedule) -> None:
        self.group, self.schedule = group, schedule
        kernel, rows = self.kernel, self.rows = group.kernel, Rows(group)
        across, self.along = (1, schedule.lanes) if rows.innermost else (schedule.lanes, 1)
        count, slots = product(rows.kept) // across, schedule.threads // schedule.team
        (block,) = kernel.grid(ceil_div(count, slots))
        self.thread = kernel.thread(schedule.threads)
        if rows.innermost:
            (slot, self.member), self.spacing = unravel(self.thread, (slots, schedule.team)), 1
        else:
            (self.member, slot), self.spacing = unravel(self.thread, (schedule.team, slots)), slots
        self.exists = below(block * slots + slot, count)
        number = kernel.bind(kernel.index(minimum(block * slots + slot, count - 1)), 0, count - 1)
        self.row = unravel(number * across + kernel.lane(across), rows.kept)

    def write(self) -> None:
        kernel, group, rows = self.kernel, self.group, self.rows
        results = rows.index(self.row, (0,) * len(rows.reduced))
        for anchor in group.anchors:
            group.provide(anchor, results, self.reduce(anchor))
            for tensor in rows.row_values_after(anchor):
                group.provide(tensor, results, group.read(tensor, results))
        with kernel.when(self.exists):
            with kernel.when(below(self.member, 1)):
                group.finish(dict.fromkeys(group.anchors, results))
            for index, guard in self.elements() if rows.full_results else ():
                group.finish(dict.fromkeys(rows.full_values, index), guard)

    def elements(self, long_sum: Register | None = None) -> Iterator[tuple[Shape, Guard]]:
        kernel, rows, team = self.kernel, self.rows, self.schedule.team
        vectors = product(rows.reduced) // self.along
        turns = ceil_div(vectors, team)
        passes = len(self.group.anchors) + bool(rows.full_results)
        steps: Iterable[Dim]
        if isinstance(turns, int) and turns * passes <= MAX_UNROLLED:
            steps = range(turns)
        elif long_sum:
            runs = runs_of(kernel, turns, RUN, [long_sum])
            steps = (run.step(turn) for run in runs for turn in kernel.loop(run.count))
        else:
            steps = kernel.loop(turns)
        for step in steps:
            vector = step * team + self.member
            element = unravel(vector * self.along + kernel.lane(self.along), rows.reduced)
            yield rows.index(self.row, element), below(vector, vectors)

    def reduce(self, anchor: Tensor) -> Value:
        kernel, reduction, (source,) = self.kernel, anchor.primitive, anchor.operands
        assert isinstance(reduction, p.Reduce)
        identity = reduction.identity(anchor.dtype)
        total = Register(kernel, kernel.constant(identity, anchor.dtype.computed_as, self.schedule.lanes))
        in_runs = reduction.kind == "add" and is_long(product(self.rows.reduced), anchor.dtype.computed_as)
        for index, guard in self.elements(total if in_runs else None):
            before, mask = total.value, kernel.mask(guard)
            after = accumulated(self.group, reduction.kind, before, source, index, guard)
            total.value = mask.select(after, before) if mask else after
        own = arithmetic.combine_lanes(reduction.kind, total.value) if self.rows.innermost else total.value
        return self.combine(reduction.kind, own)

    def combine(self, kind: str, value: Value) -> Value:
        """Every member gets the team's result, with the same bits."""
        kernel, combine = self.kernel, partial(arithmetic.elementwise, kind)
        together = max(min(self.schedule.team, self.schedule.subgroup // self.spacing), 1)
        value = across_team(combine, value, together, self.spacing)
        distance, end = self.spacing * together, self.spacing * self.schedule.team
        if distance == end:
            return value
        lanes, lane = value.lanes, kernel.lane(value.lanes)
        partials = kernel.shared(value.dtype, self.schedule.threads * lanes, "partial results")
        partials.store(self.thread * lanes + lane, value)
        kernel.barrier()
        places = [(start + self.thread % distance) * lanes + lane for start in range(0, end, distance)]
        return reduce(combine, map(partials.load, places))
