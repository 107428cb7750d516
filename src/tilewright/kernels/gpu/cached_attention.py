"""One token's attention to a decoder's cache.

A workgroup takes a piece of the keys, for heads that share them. Each of its teams of threads takes some of
those keys, with a few elements of the head in each thread. The teams' sums meet in shared memory.
"""

import math
from dataclasses import dataclass
from functools import reduce

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, Shape, ceil_div, maximum, minimum, unravel
from tilewright.ir import primitives as p
from tilewright.ir.tensor import Tensor
from tilewright.kernels.arithmetic import fold_lanes
from tilewright.kernels.attention import larger, shift_for
from tilewright.kernels.builder import Register
from tilewright.kernels.gpu.attention import fast_exp
from tilewright.kernels.gpu.machine import GpuMachine, power_of_two_above
from tilewright.kernels.gpu.reduction import exchanged
from tilewright.kernels.group import Group
from tilewright.kernels.indexing import Guard, below
from tilewright.kernels.knobs import Knobs
from tilewright.kernels.values import Value

F32 = DType.f32
THREADS, LANES, LARGEST_TEAM = 128, 4, 32
MOST_VECTORS = 8
"""Of a thread's sums, and likewise of its queries."""


@dataclass(frozen=True)
class TokenSchedule:
    heads: int
    team: int
    vectors: int
    """Of a head, in each thread."""
    keys: int
    """A team loads so many before it uses the first."""


def schedule_token(group: Group, machine: GpuMachine, knobs: Knobs) -> TokenSchedule:
    queries, keys, *_ = group.tensors[-1].operands
    sharing, size = p.static([queries.shape[2] // keys.shape[1], queries.shape[3]])
    team = min(power_of_two_above(size // LANES), LARGEST_TEAM)
    vectors = -(-size // (team * LANES))
    fitting = [n for n in range(1, MOST_VECTORS // vectors + 1) if sharing % n == 0]
    heads = knobs.choose("heads", max(fitting), fitting)
    return TokenSchedule(heads, team, vectors, knobs.choose("keys", 4 // vectors, [1, 2]))


def generate_token(group: Group, schedule: TokenSchedule) -> None:
    _Workgroup(group, schedule).write()


class _Workgroup:
    def __init__(self, group: Group, schedule: TokenSchedule) -> None:
        self.group, self.schedule, self.result = group, schedule, group.tensors[-1]
        kernel = self.kernel = group.kernel
        self.queries, self.keys, self.values, self.firsts = self.result.operands
        batches, count, heads, size = self.queries.shape
        self.how, self.teams = self.result.op.record, THREADS // schedule.team
        parts = heads // schedule.heads
        self.batch, _, self.piece, part = kernel.grid(batches, count, self.how.pieces, parts)
        self.heads = [part * schedule.heads + n for n in range(schedule.heads)]
        self.shared_head = part // (parts // self.keys.shape[1])
        self.thread, (self.size,) = kernel.thread(THREADS), p.static([size])
        self.slot, self.member = unravel(self.thread, (self.teams, schedule.team))
        self.vectors = [n * schedule.team + self.member for n in range(schedule.vectors)]
        self.peaks, self.sums = (
            [Register(kernel, kernel.constant(start, F32)) for _ in self.heads] for start in (-math.inf, 0)
        )
        zero = kernel.constant(0, F32, LANES)
        self.mixed = [[Register(kernel, zero) for _ in self.vectors] for _ in self.heads]

    def write(self) -> None:
        kernel, total, pieces = self.kernel, self.keys.shape[2], self.how.pieces
        first = kernel.bind(self.group.read(self.firsts, (self.batch,)).apply("max", 0))
        low = minimum(maximum(first, total - self.how.window) if self.how.window else first, total)
        start, end = (
            kernel.bind(kernel.index(low + (total - low) * (self.piece + edge) // pieces), 0, total)
            for edge in (0, 1)
        )
        queries = [self.row(self.queries, (0, head), ()) for head in self.heads]
        step = self.teams * self.schedule.keys
        for turn in kernel.loop(ceil_div(end - start, step)):
            keys = [start + turn * step + n + self.slot for n in range(0, step, self.teams)]
            self.take(queries, keys, end)
        self.finish()

    def row(self, tensor: Tensor, index: Shape, guard: Guard) -> list[Value]:
        """This thread's vectors of it, or zeros."""
        kernel, row = self.kernel, []
        for vector in self.vectors:
            exists = guard + below(vector, self.size // LANES)
            value = self.group.read(tensor, (self.batch, *index, vector * LANES + kernel.lane(LANES)), exists)
            row.append((mask.select(value, 0) if (mask := kernel.mask(exists)) else value).spread(LANES))
        return row

    def take(self, queries: list[list[Value]], keys: list[Dim], end: Dim) -> None:
        k, v = (
            [self.row(cache, (self.shared_head, key), below(key, end)) for key in keys]
            for cache in (self.keys, self.values)
        )
        masks = [self.kernel.mask(below(key, end)) for key in keys]
        for query, peak, total, mixed in zip(queries, self.peaks, self.sums, self.mixed, strict=True):
            scores = [self.dot(query, row) for row in k]
            scores = [mask.select(s, -math.inf) if mask else s for mask, s in zip(masks, scores, strict=True)]
            before = peak.value
            peak.value = after = reduce(larger, scores, before)
            factor, *weights = (fast_exp(each - shift_for(after)) for each in (before, *scores))
            total.value = total.value.fma(factor, reduce(Value.__add__, weights))
            for number, register in enumerate(mixed):
                register.value *= factor
                for weight, row in zip(weights, v, strict=True):
                    register.value = row[number].fma(weight, register.value)

    def dot(self, query: list[Value], key: list[Value]) -> Value:
        total = fold_lanes(Value.__add__, reduce(Value.__add__, map(Value.__mul__, query, key)))
        for bit in range(self.schedule.team.bit_length() - 1):
            total += exchanged(total, 1 << bit)
        return total

    def finish(self) -> None:
        """A team's row for a head holds its sums, then its peak and its total, as the result's row does."""
        kernel, size, count = self.kernel, self.size, len(self.heads)
        stride, lane = size + LANES, kernel.lane(LANES)
        rows = kernel.shared(F32, count * self.teams * stride, "teams' sums")
        for number, (peak, total, mixed) in enumerate(zip(self.peaks, self.sums, self.mixed, strict=True)):
            start = (number * self.teams + self.slot) * stride
            for vector, register in zip(self.vectors, mixed, strict=True):
                rows.store(start + vector * LANES + lane, register.value, below(vector, size // LANES))
            with kernel.when(below(self.member, 1)):
                rows.store(start + size, peak.value)
                rows.store(start + size + 1, total.value)
        kernel.barrier()
        for turn in kernel.loop(ceil_div(count * (size + 2), THREADS)):
            head, column = unravel(turn * THREADS + self.thread, (count + 1, size + 2))
            with kernel.when(below(head, count)):
                starts = [(head * self.teams + team) * stride for team in range(self.teams)]
                peaks = [rows.load(start + size) for start in starts]
                highest, value = reduce(larger, peaks), kernel.constant(0, F32)
                for start, own in zip(starts, peaks, strict=True):
                    value = rows.load(start + column).fma(fast_exp(own - shift_for(highest)), value)
                index = self.batch, 0, self.heads[0] + head, self.piece, column
                self.group.store(self.result, index, kernel.index(column).equals(size).select(highest, value))
