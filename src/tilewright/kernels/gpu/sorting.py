"""Sort short rows by a bitonic network in shared memory, and merge sorted runs by rank."""

from dataclasses import dataclass

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, Shape, at_most, bounds, ceil_div, unravel
from tilewright.graph.spread_rows import PIECES
from tilewright.ir import primitives as p
from tilewright.kernels.builder import KernelBuilder, Register
from tilewright.kernels.elements import Elements
from tilewright.kernels.gpu.machine import GpuMachine, power_of_two_above
from tilewright.kernels.gpu.teams import seat_in_team
from tilewright.kernels.group import Group
from tilewright.kernels.indexing import below
from tilewright.kernels.knobs import Knobs
from tilewright.kernels.values import Value

THREADS = 256


@dataclass(frozen=True)
class SortSchedule:
    capacity: int
    """The power of two that a row fits in."""
    team: int
    threads: int


@dataclass(frozen=True)
class MergeSchedule:
    threads: int


def suits_sort(group: Group, machine: GpuMachine) -> bool:
    return at_most(Elements.of(group).source.shape[-1], PIECES[0])


def schedule_sort(group: Group, machine: GpuMachine, knobs: Knobs) -> SortSchedule:
    capacity = max(power_of_two_above(Elements.of(group).source.shape[-1]), 2)
    team = min(capacity // 2, THREADS)
    return SortSchedule(capacity, team, max(team, THREADS // 2))


def generate_sort(group: Group, schedule: SortSchedule) -> None:
    """Every comparison puts the lesser first, so the places past the row's end need never be touched.

    Positions break ties, which makes the order stable.
    """
    kernel, rows, capacity, team = group.kernel, Elements.of(group), schedule.capacity, schedule.team
    length, slots = rows.source.shape[-1], schedule.threads // team
    row, exists, slot, member = seat_in_team(kernel, rows.shape, team, schedule.threads)
    dtype = rows.source.dtype if rows.source.dtype.size >= 4 else DType.i32
    keys = kernel.shared(dtype, slots * capacity, "keys")
    positions = kernel.shared(DType.i32, slots * capacity, "positions")
    start, own = slot * capacity, range(0, capacity, team)
    for place in (first + member for first in own):
        with kernel.when(below(place, length)):
            key = group.read(rows.source, rows.along(row, (kernel.narrowed(place, length),)))
            keys.store(start + place, key.convert(dtype))
            positions.store(start + place, kernel.index(place, DType.i32))
    kernel.barrier()

    def order(first: Value, second: Value) -> None:
        with kernel.when(second < kernel.index(length, DType.i32)):
            a, b = (start + kernel.bind(each, 0, capacity - 1) for each in (first, second))
            (key_a, key_b), (at_a, at_b) = ([each.load(a), each.load(b)] for each in (keys, positions))
            with kernel.when((key_b < key_a) | (key_a.equals(key_b) & (at_b < at_a))):
                for place, key, position in ((a, key_b, at_b), (b, key_a, at_a)):
                    keys.store(place, key)
                    positions.store(place, position)

    for level in kernel.loop(_bits(kernel, length - 1)):
        for step in kernel.loop(level + 1):
            gap = kernel.constant(1, DType.i32) << kernel.index(level - step, DType.i32)
            # A level's first step compares one half with the mirror of the other.
            flipped = kernel.index(step).equals(0).select(gap * 2 - 1, gap)
            for first in range(0, capacity // 2, team):
                pair = kernel.index(first + member, DType.i32)
                lower = pair + (pair & -gap)
                order(lower, lower ^ flipped)
            kernel.barrier()
    for place in (first + member for first in own):
        for _ in kernel.maybe(exists + below(place, rows.result.shape[-1])):
            position = positions.load(start + place).convert(DType.i64)
            group.store(rows.result, rows.along(row, (place,)), position)


def schedule_merge(group: Group, machine: GpuMachine, knobs: Knobs) -> MergeSchedule:
    return MergeSchedule(knobs.choose("threads", THREADS, (64, 128)))


def generate_merge(group: Group, schedule: MergeSchedule) -> None:
    """A thread finds its element's rank, by a binary search for what precedes it in each other run."""
    kernel, (result,) = group.kernel, group.outputs
    merge: p.Merge = result.op.record
    (keys,), run = result.operands, merge.run
    (block,) = kernel.grid(ceil_div(keys.type.count, schedule.threads))
    number = block * schedule.threads + kernel.thread(schedule.threads)
    with kernel.when(below(number, keys.type.count)):
        index: Shape = unravel(kernel.narrowed(number, keys.type.count), keys.shape)
        row, position, length = index[:-1], index[-1], keys.shape[-1]
        key, own, size = group.read(keys, index), kernel.index(position // run), kernel.index(run)
        rank, steps = Register(kernel, kernel.index(position % run)), _bits(kernel, run)
        for other in kernel.loop(length // run):
            is_wanted = rank.value < kernel.index(merge.count)
            with kernel.when(kernel.index(other).apply("not_equal", own) & is_wanted):
                preceding = Register(kernel, kernel.index(0))
                for step in kernel.loop(steps):
                    stride = kernel.index(1) << kernel.index(steps - 1 - step)
                    tried = (preceding.value + stride).apply("min", size)
                    place = kernel.bind(kernel.index(other * run) + tried - 1, 0, length - 1)
                    found = group.read(keys, (*row, place))
                    precedes = (found < key) | (found.equals(key) & (kernel.index(other) < own))
                    preceding.value = precedes.select(tried, preceding.value)
                rank.value += preceding.value
        with kernel.when(rank.value < kernel.index(merge.count)):
            place = kernel.bind(rank.value, 0, merge.count - 1)
            group.store(result, (*row, place), kernel.index(position, DType.i64))


def _bits(kernel: KernelBuilder, value: Dim) -> Dim:
    """How many it takes to write the value, or 0 if that is negative."""
    if isinstance(value, int):
        return max(value, 0).bit_length()
    most = int(min(bounds(value)[1], kernel.index_type.highest)).bit_length()
    bits, given = kernel.index(0), kernel.index(value)
    for bit in range(most):
        bits = (given >= 1 << bit).select(bit + 1, bits)
    return kernel.bind(bits, 0, most)
