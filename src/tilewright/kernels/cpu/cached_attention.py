"""A decoder's attention. The heads that share keys read them once, where they lie, and only those they see.

With few queries, vectors run along a head. With many they run along the queries, so that the keys and the
values are the left operands of both products, and no sum crosses a vector.
"""

import math
from dataclasses import dataclass

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, Shape, ceil_div, maximum, minimum, round_up
from tilewright.ir import primitives as p
from tilewright.ir.tensor import Tensor
from tilewright.kernels import functions
from tilewright.kernels.arithmetic import combine_lanes, fold_lanes
from tilewright.kernels.attention import larger, shift_for
from tilewright.kernels.builder import Register
from tilewright.kernels.cpu.contraction_schedule import best_tile
from tilewright.kernels.cpu.instructions import multiply_add
from tilewright.kernels.cpu.loops import share
from tilewright.kernels.cpu.machine import CpuMachine
from tilewright.kernels.cpu.microkernels import (
    LINE_BYTES,
    STREAM_BYTES,
    Matrix,
    RegisterTile,
    sum_each,
    transpose_square,
)
from tilewright.kernels.cpu.staging import in_place, stage_panel
from tilewright.kernels.group import Group
from tilewright.kernels.indexing import below
from tilewright.kernels.knobs import Knobs
from tilewright.kernels.sums import LONGEST_CHAIN

F32 = DType.f32
BLOCK_KEYS = 96
LINE = LINE_BYTES // F32.size


@dataclass(frozen=True)
class CachedAttentionSchedule:
    many: RegisterTile
    """Keys or a head's elements, by queries."""
    few: RegisterTile
    """The heads that share keys, by their elements."""
    block_keys: int


def schedule_cached_attention(group: Group, machine: CpuMachine, knobs: Knobs) -> CachedAttentionSchedule:
    queries, keys, *_ = group.tensors[-1].operands
    sharing, size = p.static([queries.shape[2] // keys.shape[1], queries.shape[3]])
    lanes = machine.lanes(F32)
    many = best_tile(
        BLOCK_KEYS, machine.registers // 8 * lanes, F32, machine, Knobs({"vectors": machine.registers // 8})
    )
    vectors = math.gcd(size // lanes, many.vectors)
    few = RegisterTile(min(sharing, many.rows), vectors, lanes, multiply_add(F32), streams=True)
    return CachedAttentionSchedule(many, few, knobs.choose("block_keys", BLOCK_KEYS, (48, 192)))


def generate_cached_attention(group: Group, schedule: CachedAttentionSchedule) -> None:
    _Workgroup(group, schedule).write()


class _Workgroup:
    def __init__(self, group: Group, schedule: CachedAttentionSchedule) -> None:
        self.group, self.kernel, self.schedule = group, group.kernel, schedule
        self.lanes = schedule.many.lanes
        self.result = group.tensors[-1]
        self.queries, keys, values, firsts = self.result.operands
        batches, self.count, heads, size = self.queries.shape
        self.size, self.sharing = p.static([size, heads // keys.shape[1]])
        self.total, self.how = keys.shape[2], self.result.op.record
        self.most_alone = max(schedule.many.columns // 4 // self.sharing, 1)
        is_few = minimum(maximum(self.most_alone + 1 - self.count, 0), 1)
        blocks = ceil_div(self.count * self.sharing, schedule.many.columns)
        units = maximum(is_few * self.count * self.how.pieces, (1 - is_few) * blocks)
        self.batch, self.head, self.unit = self.kernel.grid(batches, keys.shape[1], units)
        self.keys, self.values = map(self._in_place, (keys, values))
        self.first = self.kernel.bind(group.read(firsts, (self.batch,)).apply("max", 0))

    def _in_place(self, cache: Tensor) -> Matrix:
        found = in_place(self.group, cache, lambda *at: (self.batch, self.head, *at), self.total, self.size)
        assert found is not None
        return found

    def write(self) -> None:
        for _ in self.kernel.maybe(below(self.count, self.most_alone + 1)):
            self.one_position(
                self.kernel.narrowed(self.unit // self.how.pieces, self.count), self.unit % self.how.pieces
            )
        for _ in self.kernel.maybe(below(self.most_alone, self.count)):
            self.many_positions()

    def seen(self, position: Dim) -> tuple[Dim, Dim]:
        """The first key of a query, and the end of its keys."""
        end = self.total - self.count + position + 1
        return minimum(
            maximum(self.first, end - self.how.window) if self.how.window else self.first, end
        ), end

    def named(self, value: Dim) -> Dim:
        return self.kernel.bind(self.kernel.index(value), 0, self.total)

    def output(self, position: Dim, sharer: Dim, piece: Dim) -> Matrix:
        """Its rows are the heads from this one on."""
        heads, pieces, width = self.result.shape[2:]
        row = (self.batch * self.count + position) * heads + self.head * self.sharing + sharer
        return Matrix(self.group.outputs[self.result].view((row * pieces + piece) * width), pieces * width)

    def one_position(self, position: Dim, piece: Dim) -> None:
        kernel, lanes, lane, size = self.kernel, self.lanes, self.kernel.lane(self.lanes), self.size
        low, high = self.seen(position)
        start, end = (self.named(low + (high - low) * edge // self.how.pieces) for edge in (piece, piece + 1))
        count, queries = self.named(end - start), kernel.scratch(F32, self.sharing * size)
        spacing = round_up(ceil_div(self.total, self.how.pieces), 2 * LINE) + LINE
        scores = Matrix(kernel.scratch(F32, self.sharing * spacing), spacing)
        out = self.output(position, 0, piece)
        for sharer, vector in kernel.loops((self.sharing, size // lanes)):
            index = self.batch, position, self.head * self.sharing + sharer, vector * lanes + lane
            queries.store(sharer * size + vector * lanes + lane, self.group.read(self.queries, index))
        for run in kernel.loop(ceil_div(count, lanes)):
            rows = [self.keys.below(start + minimum(run * lanes + n, count - 1)).buffer for n in range(lanes)]
            ahead = self.keys.below(start + run * lanes).buffer.view(
                max(STREAM_BYTES // F32.size, lanes * size)
            )
            for sharer in kernel.loop(self.sharing):
                each = -(-lanes * size // (LINE * self.sharing))
                for line in range(each):
                    ahead.prefetch((sharer * each + line) * LINE)
                totals = [Register(kernel, kernel.constant(0, F32, lanes)) for _ in rows]
                for vector in kernel.loop(size // lanes):
                    query = queries.load(sharer * size + vector * lanes + lane)
                    for total, row in zip(totals, rows, strict=True):
                        total.value = query.multiply_add(row.load(vector * lanes + lane), total.value)
                mask = kernel.mask(below(run * lanes + lane, count))
                folded = sum_each([x.value for x in totals])
                scores.buffer.store(
                    sharer * spacing + run * lanes + lane, mask.select(folded, -math.inf) if mask else folded
                )
        for early in kernel.loop(STREAM_BYTES // LINE_BYTES):
            self.values.below(start).buffer.prefetch(early * LINE)
        for sharer in kernel.loop(self.sharing):
            own, peak = scores.below(sharer).buffer, Register(kernel, kernel.constant(-math.inf, F32, lanes))
            for run in kernel.loop(ceil_div(count, lanes)):
                peak.value = larger(peak.value, own.load(run * lanes + lane))
            most, total = fold_lanes(larger, peak.value), Register(kernel, kernel.constant(0, F32, lanes))
            for run in kernel.loop(ceil_div(count, lanes)):
                own.store(
                    run * lanes + lane,
                    power := functions.exp_below_zero(own.load(run * lanes + lane) - shift_for(most)),
                )
                total.value += power
            out.below(sharer).buffer.store(size, most)
            out.below(sharer).buffer.store(size + 1, combine_lanes("add", total.value))
        tile = self.schedule.few
        for block, panel in kernel.loops((maximum(ceil_div(count, LONGEST_CHAIN), 1), size // tile.columns)):
            first, depth = share(count, LONGEST_CHAIN, block)
            values = self.values.below(start + first).right_of(panel * tile.columns)
            for strip in tile.strips(kernel, self.sharing, [self.sharing]):
                a = scores.below(strip.first).right_of(first)
                c = out.below(strip.first).right_of(panel * tile.columns)
                tile.multiply(strip, a, values, c, depth, block)

    def many_positions(self) -> None:
        kernel, tile, size, lanes = self.kernel, self.schedule.many, self.size, self.lanes
        width, block_keys, lane = tile.columns, self.schedule.block_keys, kernel.lane(lanes)
        first_row, rows = share(self.count * self.sharing, width, self.unit)
        queries, mixed, scores = (
            Matrix(kernel.scratch(F32, n * width), width) for n in (size, size + lanes, block_keys)
        )
        peaks, sums = (mixed.below(size + n).buffer for n in (0, 1))

        def index_of(depth: Dim, column: Dim) -> Shape:
            row = first_row + column
            return self.batch, row // self.sharing, self.head * self.sharing + row % self.sharing, depth

        stage_panel(self.group, self.queries, index_of, size, rows, queries, tile)
        for place, _ in kernel.vector_loop((size + 2) * width, lanes):
            mixed.buffer.store(place, kernel.constant(0, F32))
        for place, _ in kernel.vector_loop(width, lanes):
            peaks.store(place, kernel.constant(-math.inf, F32))
        start = self.named(self.seen(first_row // self.sharing)[0])
        span = self.named(self.seen((first_row + rows - 1) // self.sharing)[1] - start)
        for block in kernel.loop(ceil_div(span, block_keys)):
            first, count = share(span, block_keys, block)
            for strip in tile.strips(kernel, count, [span]):
                keys = self.keys.below(start + first + strip.first)
                tile.multiply(strip, keys, queries, scores.below(strip.first), size, 0)
            for vector in kernel.loop(ceil_div(rows, lanes)):
                column = vector * lanes + lane
                self.weigh(scores, mixed, column, (first_row + column) // self.sharing, start + first, count)
            across = Matrix(self.values.below(start + first).buffer, 1, self.values.stride)
            for strip in tile.strips(kernel, size, [size]):
                tile.multiply(strip, across.below(strip.first), scores, mixed.below(strip.first), count, 1)
        square, turned = kernel.local(F32, lanes * lanes), Matrix(kernel.scratch(F32, lanes * size), size)
        for vector in kernel.loop(ceil_div(rows, lanes)):
            for part in kernel.loop(size // lanes):
                for n in kernel.loop(lanes):
                    square.store(
                        n * lanes + lane, mixed.below(part * lanes + n).buffer.load(vector * lanes + lane)
                    )
                transpose_square(square, turned.right_of(part * lanes), lanes)
            for n in kernel.loop(minimum(lanes, rows - vector * lanes)):
                row = first_row + vector * lanes + n
                out = self.output(row // self.sharing, row % self.sharing, 0).buffer
                for place, _ in kernel.vector_loop(size, lanes):
                    out.store(place, turned.below(n).buffer.load(place))
                out.store(size, peaks.load(vector * lanes + n))
                out.store(size + 1, sums.load(vector * lanes + n))

    def weigh(
        self, scores: Matrix, mixed: Matrix, column: Dim, position: Dim, first: Dim, count: Dim
    ) -> None:
        """Turns a block's scores into the softmax's numerators, and scales what came before to match."""
        kernel, (peaks, sums) = self.kernel, (mixed.below(self.size + n).buffer for n in (0, 1))
        low, high = (kernel.index(each - first, DType.i64).convert(DType.i32) for each in self.seen(position))
        peak = Register(kernel, before := peaks.load(column))
        for key in kernel.loop(count):
            number, own = kernel.index(key).convert(DType.i32), scores.below(key).buffer
            is_seen = (high > number) & (low <= number) if self.how.window else high > number
            own.store(column, score := is_seen.select(own.load(column), -math.inf))
            peak.value = larger(peak.value, score)
        shift, total = shift_for(peak.value), Register(kernel, kernel.constant(0, F32, self.lanes))
        for key in kernel.loop(count):
            own = scores.below(key).buffer
            own.store(column, power := functions.exp_below_zero(own.load(column) - shift))
            total.value += power
        factor = functions.exp_below_zero(before - shift)
        peaks.store(column, peak.value)
        sums.store(column, sums.load(column).multiply_add(factor, total.value))
        for row in kernel.loop(self.size):
            mixed.below(row).buffer.store(column, mixed.below(row).buffer.load(column) * factor)
