"""Online softmax of single queries, whose keys are shared out among a workgroup's teams of threads.

Each thread of a team holds a few elements of a head. The teams' sums meet in shared memory.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, Shape, ceil_div, unravel
from tilewright.ir.tensor import Tensor
from tilewright.kernels.arithmetic import fold_lanes
from tilewright.kernels.attention import larger, shift_for
from tilewright.kernels.builder import Register
from tilewright.kernels.gpu.attention import fast_exp
from tilewright.kernels.gpu.teams import across_team
from tilewright.kernels.group import Group
from tilewright.kernels.indexing import Guard, below
from tilewright.kernels.sums import settled
from tilewright.kernels.values import Value

F32 = DType.f32
LARGEST_TEAM = 32
PADDING = 4

Row = list[Value]
"""A thread's vectors of one query, key or value."""


@dataclass(frozen=True)
class TeamSchedule:
    queries: int
    """That share their keys."""
    threads: int
    team: int
    vectors: int
    lanes: int
    keys: int
    """A team loads so many before it uses the first."""

    @property
    def teams(self) -> int:
        return self.threads // self.team


class KeyTeams:
    def __init__(self, group: Group, schedule: TeamSchedule, is_long: bool) -> None:
        """Long sums keep what each addition rounds off."""
        self.group, self.schedule = group, schedule
        kernel = self.kernel = group.kernel
        self.thread, lane = kernel.thread(schedule.threads), kernel.lane(schedule.lanes)
        self.slot, self.member = unravel(self.thread, (schedule.teams, schedule.team))
        self.columns = [
            (n * schedule.team + self.member) * schedule.lanes + lane for n in range(schedule.vectors)
        ]
        starts = [*[kernel.constant(0, F32, schedule.lanes)] * schedule.vectors, kernel.constant(0, F32)]
        self.peaks = [Register(kernel, kernel.constant(-math.inf, F32)) for _ in range(schedule.queries)]
        self.sums = [[Register(kernel, each) for each in starts] for _ in self.peaks]
        """For each query, its mixed values and then its weights."""
        self.rests = {
            each: Register(kernel, kernel.constant(0, F32, each.value.lanes))
            for sums in self.sums
            for each in sums
            if is_long
        }

    def row(self, tensor: Tensor, index: Callable[[Dim], Shape], size: Dim, guard: Guard = ()) -> Row:
        """Zeros where it does not exist."""
        row = []
        for column in self.columns:
            exists = guard + below(column, size)
            value = self.group.read(tensor, index(column), exists)
            value = self.kernel.masked(exists, value, 0)
            row.append(value.spread(self.schedule.lanes))
        return row

    def turns(self, start: Dim, end: Dim) -> Iterator[list[tuple[Dim, Guard]]]:
        """This team's keys."""
        teams = self.schedule.teams
        for turn in self.kernel.loop(ceil_div(end - start, step := teams * self.schedule.keys)):
            keys = (start + turn * step + n + self.slot for n in range(0, step, teams))
            yield [(key, below(key, end)) for key in keys]

    def dot(self, query: Row, key: Row) -> Value:
        total = fold_lanes(Value.__add__, reduce(Value.__add__, map(Value.__mul__, query, key)))
        return across_team(Value.__add__, total, self.schedule.team)

    def take(self, query: int, scores: Sequence[tuple[Value, Guard]], values: Sequence[Row]) -> None:
        masked = [self.kernel.masked(exists, score, -math.inf) for score, exists in scores]
        before = self.peaks[query].value
        self.peaks[query].value = after = reduce(larger, masked, before)
        factor, *weights = (fast_exp(each - shift_for(after)) for each in (before, *masked))
        for number, register in enumerate(self.sums[query]):
            part = self.rests.get(register, register).value * factor
            for weight, row in zip(weights, values, strict=True):
                part = row[number].fma(weight, part) if number < len(row) else part + weight
            if register in self.rests:
                part, self.rests[register].value = settled(register.value * factor, part)
            register.value = part

    def joined(self, width: Dim) -> Iterator[tuple[Dim, Dim, Value, Value, Value]]:
        """For a thread: a query, a column, the value mixed there, the peak and the sum of the weights."""
        kernel, schedule = self.kernel, self.schedule
        size = schedule.team * schedule.vectors * schedule.lanes
        stride = size + PADDING
        rows = kernel.shared(F32, schedule.queries * schedule.teams * stride, "teams' sums")
        for number, (peak, (*mixed, weights)) in enumerate(zip(self.peaks, self.sums, strict=True)):
            start = (number * schedule.teams + self.slot) * stride
            for column, register in zip(self.columns, mixed, strict=True):
                for first in range(0, schedule.lanes, PADDING):
                    place = start + kernel.split_uniform(column)[0] + first + kernel.lane(PADDING)
                    rows.store(place, register.value.shuffle(range(first, first + PADDING)))
            with kernel.when(below(self.member, 1)):
                rows.store(start + size, peak.value)
                rows.store(start + size + 1, weights.value)
        kernel.barrier()
        for turn in kernel.loop(ceil_div(schedule.queries * size, schedule.threads)):
            query, column = unravel(turn * schedule.threads + self.thread, (schedule.queries + 1, size))
            with kernel.when(below(query, schedule.queries) + below(column, width)):
                query, column = kernel.narrowed(query, schedule.queries), kernel.narrowed(column, width)
                starts = [(query * schedule.teams + team) * stride for team in range(schedule.teams)]
                peaks = [rows.load(start + size) for start in starts]
                highest = reduce(larger, peaks)
                value = total = kernel.constant(0, F32)
                for start, own in zip(starts, peaks, strict=True):
                    factor = fast_exp(own - shift_for(highest))
                    value = rows.load(start + column).fma(factor, value)
                    total = rows.load(start + size + 1).fma(factor, total)
                yield query, column, value, highest, total
