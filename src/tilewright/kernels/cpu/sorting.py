"""Sorting a row in scratch: by counting for a short one, and by radix for a long one.

Where few of the least are wanted, a bound on those is found first, and only what passes it is sorted.
"""

from dataclasses import dataclass
from functools import partial

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, ceil_div, minimum, product, round_up, unravel
from tilewright.kernels.arithmetic import combine_lanes
from tilewright.kernels.builder import Buffer, KernelBuilder, Register
from tilewright.kernels.cpu.loops import choose_grain, rows_of_workgroup
from tilewright.kernels.cpu.machine import CpuMachine
from tilewright.kernels.group import Group
from tilewright.kernels.indexing import below, never_holds
from tilewright.kernels.knobs import Knobs

LONGEST_COUNTED = 96
DIGITS = 256
FEWEST_FOR_EACH = 4
"""A bound pays where each of the groups that it is taken from has this many keys."""


@dataclass(frozen=True)
class SortSchedule:
    lanes: int
    grain: int


def schedule_sort(group: Group, machine: CpuMachine, knobs: Knobs) -> SortSchedule:
    return SortSchedule(machine.lanes(group.tensors[-1].operands[0].dtype), choose_grain(knobs))


def generate_sort(group: Group, schedule: SortSchedule) -> None:
    kernel, (result,), lanes = group.kernel, group.outputs, schedule.lanes
    (source,), count, lane = result.operands, result.shape[-1], kernel.lane(lanes)
    *outer, length = source.shape
    dtype = DType.u64 if source.dtype.size == 8 else DType.u32
    room, groups = round_up(length, lanes) + lanes, round_up(2 * count, lanes)
    keys, spare_keys, least = (kernel.scratch(dtype, size) for size in (room, room, minimum(groups, room)))
    places, spare_places = (kernel.scratch(DType.i64, room) for _ in range(2))

    def sort(values: Buffer, total: Dim, given: int) -> None:
        """Leaves the order in `places`, which already holds the keys' own positions if `given`."""
        name, define = f"sort_{lanes}_{dtype}", partial(_define_sort, dtype, lanes)
        kernel.call(name, define, values, spare_keys, places, spare_places, total, given)

    for number, _ in rows_of_workgroup(kernel, product(outer), length, schedule.grain):
        for position, guard in kernel.vector_loop(length, lanes):
            key = group.read(source, (*unravel(number, outer), position), guard).spread(lanes)
            key = key.convert(DType[f"{'i' if source.dtype.is_signed else 'u'}{dtype.bits}"]).bitcast(dtype)
            key = key ^ (1 << dtype.bits - 1) if source.dtype.is_signed else key
            keys.store(position, kernel.masked(guard, key, dtype.highest))
        selects = below(FEWEST_FOR_EACH * groups - 1, length) + below(0, count)
        total = Register(kernel, kernel.index(length))
        for _ in kernel.maybe(selects):
            # So many groups each hold a key that is no larger than this, so the wanted ones are not either.
            for vector in kernel.loop(groups // lanes):
                least.store(vector * lanes + lane, keys.load(vector * lanes + lane))
            for turn, vector in kernel.loops((length // groups - 1, groups // lanes)):
                key = keys.load((turn + 1) * groups + vector * lanes + lane)
                least.store(vector * lanes + lane, least.load(vector * lanes + lane).apply("min", key))
            sort(least, groups, 0)
            bound, total.value = least.load(count - 1), kernel.index(0)
            for vector in kernel.loop(ceil_div(length, lanes)):
                with kernel.when(combine_lanes("min", keys.load(vector * lanes + lane)) <= bound):
                    for position in kernel.loop(minimum(length, (vector + 1) * lanes), vector * lanes):
                        key, end = keys.load(position), kernel.bind(total.value)
                        keys.store(end, key)
                        places.store(end, kernel.index(position))
                        total.value += (key <= bound).convert(DType.i64)
            sort(keys, kernel.bind(total.value), 1)
        mask = None if never_holds(selects) else kernel.mask(selects)
        for _ in kernel.maybe(() if never_holds(selects) or mask else (-1,)):
            with kernel.when(~mask if mask else ()):
                sort(keys, length, 0)
        for position, guard in kernel.vector_loop(count, lanes // 2):
            group.outputs[result].store(number * count + position, places.load(position), guard)


def _define_sort(dtype: DType, lanes: int, kernel: KernelBuilder) -> None:
    """Stable. Each buffer has a vector to spare."""
    keys, spare_keys, places, spare_places = map(kernel.buffer_argument, (dtype, dtype, DType.i64, DType.i64))
    total, given, lane = kernel.size_argument(), kernel.size_argument(), kernel.lane(lanes)
    with kernel.when(below(given, 1)):
        for vector in kernel.loop(ceil_div(total, lanes)):
            places.store(vector * lanes + lane, kernel.index(vector * lanes + lane, DType.i64))

    def copy_back() -> None:
        for vector in kernel.loop(ceil_div(total, lanes)):
            for own, spare in ((keys, spare_keys), (places, spare_places)):
                own.store(vector * lanes + lane, spare.load(vector * lanes + lane))

    with kernel.when(below(total, LONGEST_COUNTED + 1)):
        ranks = kernel.local(dtype, lanes)
        for vector in kernel.loop(ceil_div(total, lanes)):
            own, rank = keys.load(vector * lanes + lane), Register(kernel, kernel.constant(0, dtype, lanes))
            numbers = kernel.index(vector * lanes + lane, dtype)
            for other in kernel.loop(total):
                key, is_earlier = keys.load(other), kernel.index(other).convert(dtype) < numbers
                rank.value = ((key < own) | (key.equals(own) & is_earlier)).select(rank.value + 1, rank.value)
            ranks.store(lane, rank.value)
            for step in kernel.loop(minimum(lanes, total - vector * lanes)):
                target = kernel.bind(ranks.load(step).convert(DType.i64))
                spare_keys.store(target, keys.load(vector * lanes + step))
                spare_places.store(target, places.load(vector * lanes + step))
        copy_back()
    with kernel.when(below(LONGEST_COUNTED, total)):
        starts, is_in_spare = kernel.local(DType.i64, dtype.size * DIGITS), Register(kernel, kernel.index(0))
        for vector in kernel.loop(dtype.size * DIGITS // lanes):
            starts.store(vector * lanes + lane, kernel.constant(0, DType.i64))

        def bucket(source: Buffer, position: Dim, digit: Dim) -> Dim:
            byte = (source.load(position) >> kernel.index(8 * digit).convert(dtype)) & (DIGITS - 1)
            return digit * DIGITS + kernel.bind(byte.convert(DType.i64))

        for position in kernel.loop(total):
            for place in [bucket(keys, position, digit) for digit in range(dtype.size)]:
                starts.store(place, starts.load(place) + 1)
        for digit in kernel.loop(dtype.size):
            with kernel.when(starts.load(bucket(keys, 0, digit)) < kernel.index(total)):  # The digit varies.
                passed, side = Register(kernel, kernel.index(0)), is_in_spare.value
                for value in kernel.loop(DIGITS):
                    size = starts.load(digit * DIGITS + value)
                    starts.store(digit * DIGITS + value, passed.value)
                    passed.value += size
                sides = (keys, places), (spare_keys, spare_places)
                for number, ((from_keys, from_places), (to_keys, to_places)) in enumerate(
                    [sides, sides[::-1]]
                ):
                    with kernel.when(side.equals(number)):
                        for position in kernel.loop(total):
                            free = starts.load(place := bucket(from_keys, position, digit))
                            starts.store(place, free + 1)
                            to_keys.store(kernel.bind(free), from_keys.load(position))
                            to_places.store(kernel.bind(free), from_places.load(position))
                is_in_spare.value = 1 - side
        with kernel.when(is_in_spare.value.equals(1)):
            copy_back()
