"""Attention with online softmax. A few queries at a time meet a block of keys."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from tilewright.base.symbolic import Dim, Shape, ceil_div, estimate, evaluate, minimum, round_up
from tilewright.kernels import functions
from tilewright.kernels.arithmetic import combine_lanes, fold_lanes
from tilewright.kernels.attention import Attention, larger, shift_for
from tilewright.kernels.builder import Register
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.cpu.contraction_schedule import (
    MAX_BLOCK_ROWS,
    accumulators_fit,
    choose_tile,
    cycles_per_step,
    instruction_for,
    row_blocks,
)
from tilewright.kernels.cpu.instructions import multiply_add
from tilewright.kernels.cpu.loops import Spread, even_blocks, few_or_many, share
from tilewright.kernels.cpu.machine import CpuMachine
from tilewright.kernels.cpu.microkernels import Matrix, Strip, Tile, sum_each
from tilewright.kernels.cpu.staging import in_place, left_rows, once_for, stage_panel
from tilewright.kernels.group import Group
from tilewright.kernels.indexing import below
from tilewright.kernels.knobs import Knobs
from tilewright.kernels.strides import probe

BLOCK_KEYS = 384
DIRECT_ROWS = 4


@dataclass(frozen=True)
class AttentionSchedule:
    scores: Tile
    mix: Tile
    block_rows: int
    block_keys: int
    direct_rows: int
    """With no more queries than this, turning the keys into panels would cost more than it saves."""
    spread: Spread


def schedule_attention(group: Group, machine: CpuMachine, knobs: Knobs) -> AttentionSchedule:
    attention = Attention(group)
    dot, other = (instruction_for(each, machine) for each in (attention.scores, attention.mix))
    dot = dot if dot == other else multiply_add(attention.scores.dtype)
    scores, width = choose_tile(attention.scores, machine, knobs, dot), estimate(attention.mix.columns)
    fitting = [n for n in range(1, 6) if dot.is_matrix or accumulators_fit(scores.rows, n, machine, dot)]
    vectors = min(
        fitting, key=lambda each: -(-width // (each * scores.lanes)) * cycles_per_step(scores.rows, each)
    )
    mix = replace(scores, vectors=knobs.choose("value_vectors", vectors, fitting))
    block_rows = row_blocks(
        attention.mix.rows, scores.rows, MAX_BLOCK_ROWS, attention.mix.batches, machine, knobs
    )
    keys = knobs.choose("block_keys", BLOCK_KEYS, (128, 256, 512, 1024))
    direct_rows = DIRECT_ROWS if _keys_are_whole_vectors(group, attention.scores, scores.lanes) else 0
    return AttentionSchedule(
        scores,
        mix,
        block_rows,
        max(keys // (step := math.lcm(scores.columns, scores.multiple)), 1) * step,
        direct_rows,
        Spread(4 * machine.cores, 4 * scores.rows),
    )


def _keys_are_whole_vectors(group: Group, scores: Contraction, lanes: int) -> bool:
    if not isinstance(scores.depth, int) or scores.depth % lanes:
        return False
    depth = probe("depth", scores.depth)
    index = scores.right_index(
        probe("batch", scores.batches).expr, depth.expr, probe("key", scores.columns).expr
    )
    return not group.scattered_reads(scores.right, index, depth)


def generate_attention(group: Group, schedule: AttentionSchedule) -> None:
    with schedule.scores.ready(group.kernel):
        _Workgroup(group, schedule).write()


class _Workgroup:
    def __init__(self, group: Group, schedule: AttentionSchedule) -> None:
        self.group, self.schedule = group, schedule
        kernel, attention = self.kernel, self.attention = group.kernel, Attention(group)
        mix, self.lanes = attention.mix, schedule.mix.lanes
        blocks, each = even_blocks(
            mix.rows, schedule.block_rows, schedule.mix.rows, mix.batches, schedule.spread
        )
        self.batch, block = kernel.grid(mix.batches, blocks)
        self.first_row, self.rows = share(mix.rows, each, block)
        self.width = round_up(mix.columns, schedule.mix.columns)
        self.weights = Matrix(
            kernel.scratch(mix.dtype, schedule.mix.rows * schedule.block_keys), schedule.block_keys
        )
        self.powers = self.weights
        """The softmax's numerators, as the instruction takes them."""
        if schedule.mix.interleave > 1:
            narrow = kernel.scratch(schedule.mix.instruction.left, schedule.mix.rows * schedule.block_keys)
            self.powers = Matrix(narrow, schedule.block_keys)
        self.mixed = Matrix(kernel.scratch(mix.dtype, schedule.block_rows * self.width), self.width)
        self.sums = kernel.scratch(mix.dtype, schedule.block_rows * self.lanes)
        """A vector for each row, whose lanes are added only at the end."""
        self.peaks = kernel.scratch(mix.dtype, schedule.block_rows)
        self.new_peaks = kernel.local(mix.dtype, schedule.mix.rows)
        self.has_few_rows, self.has_many_rows = few_or_many(mix.rows, schedule.direct_rows)

    def write(self) -> None:
        kernel, schedule, scores, mix = self.kernel, self.schedule, self.attention.scores, self.attention.mix
        queries = left_rows(
            self.group, scores, self.batch, self.first_row, self.rows, schedule.block_rows, schedule.scores
        )
        keys, values = self.right_operands()
        self.start()
        for block in kernel.loop(ceil_div(mix.depth, schedule.block_keys)):
            first_key, count = share(mix.depth, schedule.block_keys, block)
            for strip in schedule.mix.strips(kernel, self.rows, [mix.rows]):
                row, rows = strip.first, strip.rows
                for _ in kernel.maybe(self.has_few_rows):
                    self.score_directly(queries.below(row), rows, first_key, count)
                for _ in kernel.maybe(self.has_many_rows):
                    self.score_by_panels(queries.below(row), strip, keys, first_key, count)
                self.weigh(row, rows, first_key, count)
                for panel in kernel.loop(self.width // schedule.mix.columns):
                    b = values(panel).below(first_key // schedule.mix.interleave)
                    c = self.mixed.below(row).right_of(panel * schedule.mix.columns)
                    schedule.mix.multiply(strip, self.powers, b, c, count, 1)
        self.finish()

    def score_by_panels(
        self, queries: Matrix, strip: Strip, keys: Matrix, first_key: Dim, count: Dim
    ) -> None:
        tile, scores = self.schedule.scores, self.attention.scores
        for panel in self.kernel.loop(ceil_div(count, tile.columns)):
            b = keys.below((first_key // tile.columns + panel) * self.padded(scores.depth))
            c = self.weights.right_of(panel * tile.columns)
            tile.multiply(strip, queries, b, c, scores.depth, 0)

    def score_directly(self, queries: Matrix, rows: Dim, first_key: Dim, count: Dim) -> None:
        """Vectors run along the depth, and the sums for a vector's worth of keys are folded at once."""
        kernel, lanes, scores = self.kernel, self.lanes, self.attention.scores
        lane, partial_sums = kernel.lane(lanes), kernel.scratch(scores.dtype, lanes * lanes)
        for run, row in kernel.loops((ceil_div(count, lanes), rows)):
            depths = [start + lane for start in range(0, evaluate(scores.depth, {}), lanes)]
            query = [queries.buffer.load(row * queries.stride + depth * queries.step) for depth in depths]
            for number in kernel.loop(minimum(lanes, count - run * lanes)):
                key = kernel.narrowed(first_key + run * lanes + number, scores.columns)
                total = kernel.constant(0, scores.dtype, lanes)
                for part, depth in zip(query, depths, strict=True):
                    other = self.group.read(scores.right, scores.right_index(self.batch, depth, key))
                    total = part.multiply_add(other.convert(scores.dtype), total)
                partial_sums.store(number * lanes + lane, total)
            folded = sum_each([partial_sums.load(number * lanes + lane) for number in range(lanes)])
            self.weights.buffer.store(row * self.weights.stride + run * lanes + lane, folded)

    def padded(self, depth: Dim) -> Dim:
        """The rows of a staged panel."""
        return round_up(ceil_div(depth, self.schedule.mix.interleave), self.lanes)

    def right_operands(self) -> tuple[Matrix, Callable[[Dim], Matrix]]:
        """The keys in panels, and each panel of values. What is staged serves the whole batch."""
        scores, mix, schedule = self.attention.scores, self.attention.mix, self.schedule
        values = in_place(self.group, mix.right, partial(mix.right_index, self.batch), mix.depth, mix.columns)
        dot = schedule.mix.instruction
        if self.width != mix.columns or mix.right.dtype is not dot.right or dot.depth > 1:
            values = None
        staged = [(scores, schedule.scores.columns), *([] if values else [(mix, schedule.mix.columns)])]
        panels = [
            Matrix(
                self.kernel.scratch(
                    dot.right, round_up(product.columns, width) * self.padded(product.depth) * dot.depth
                ),
                width * dot.depth,
            )
            for product, width in staged
        ]
        with once_for(self.kernel, self.batch):
            for (product, width), target in zip(staged, panels, strict=True):
                for _ in self.kernel.maybe(self.has_many_rows if product is scores else ()):
                    self.stage(product, width, target)
        if whole := values:
            return panels[0], lambda panel: whole.right_of(panel * schedule.mix.columns)
        return panels[0], lambda panel: panels[1].below(panel * self.padded(mix.depth))

    def stage(self, product: Contraction, width: int, target: Matrix) -> None:
        for panel in self.kernel.loop(ceil_div(product.columns, width)):
            first, columns = share(product.columns, width, panel)

            def index_of(row: Dim, column: Dim, first: Dim = first) -> Shape:
                return product.right_index(self.batch, row, first + column)

            place = target.below(panel * self.padded(product.depth))
            stage_panel(self.group, product.right, index_of, product.depth, columns, place, self.schedule.mix)

    def start(self) -> None:
        kernel, dtype = self.kernel, self.attention.mix.dtype
        for row in kernel.loop(self.rows):
            self.peaks.store(row, kernel.constant(-math.inf, dtype))
            self.sums.store(row * self.lanes + kernel.lane(self.lanes), self.attention.initial_sum())
            for position, _ in kernel.vector_loop(self.width, self.lanes):
                self.mixed.buffer.store(row * self.width + position, kernel.constant(0, dtype))

    def weigh(self, first: Dim, rows: Dim, first_key: Dim, count: Dim) -> None:
        """Turn products into softmax numerators. Two loops over the rows let their latencies overlap."""
        kernel, lanes, mix, weights = self.kernel, self.lanes, self.attention.mix, self.weights
        for row in kernel.loop(rows):
            query = kernel.narrowed(self.first_row + first + row, mix.rows)
            peak = Register(kernel, self.peaks.load(first + row).spread(lanes))
            for position, guard in kernel.vector_loop(count, lanes, whole=mix.depth % lanes == 0):
                place = row * weights.stride + position
                score = self.attention.score(
                    self.batch, query, first_key + position, weights.buffer.load(place), guard
                )
                score = kernel.masked(guard, score, -math.inf)
                weights.buffer.store(place, score)
                peak.value = larger(peak.value, score)
            self.new_peaks.store(row, fold_lanes(larger, peak.value))
        for row in kernel.loop(rows):
            shift, own_sum = shift_for(self.new_peaks.load(row)), (first + row) * lanes + kernel.lane(lanes)
            with kernel.when(below(0, first_key)):
                factor = functions.exp_below_zero((self.peaks.load(first + row) - shift).spread(lanes))
                self.sums.store(own_sum, self.sums.load(own_sum) * factor)
                for position, _ in kernel.vector_loop(self.width, lanes):
                    place = (first + row) * self.width + position
                    self.mixed.buffer.store(place, self.mixed.buffer.load(place) * factor)
            self.peaks.store(first + row, self.new_peaks.load(row))
            total = Register(kernel, kernel.constant(0, mix.dtype, lanes))
            for position, _ in kernel.vector_loop(round_up(count, lanes), lanes):
                power = functions.exp_below_zero(weights.buffer.load(row * weights.stride + position) - shift)
                self.powers.buffer.store(row * weights.stride + position, power)
                total.value += power
            for position, _ in (
                kernel.vector_loop(
                    round_up(count, self.schedule.mix.multiple), lanes, ceil_div(count, lanes), True
                )
                if self.schedule.mix.multiple > lanes
                else ()
            ):
                self.powers.buffer.store(row * weights.stride + position, kernel.constant(0, mix.dtype))
            self.sums.store(own_sum, self.sums.load(own_sum) + total.value)

    def finish(self) -> None:
        kernel, mix, lanes = self.kernel, self.attention.mix, self.lanes
        for row in kernel.loop(self.rows):
            query = kernel.narrowed(self.first_row + row, mix.rows)
            total = combine_lanes("add", self.sums.load(row * lanes + kernel.lane(lanes)))
            for position, guard in kernel.vector_loop(mix.columns, lanes):
                index = mix.result_index(self.batch, query, position)
                mixed = self.mixed.buffer.load(row * self.width + position)
                self.group.provide(mix.result, index, self.attention.normalised(mixed, total))
                self.group.finish({mix.result: index}, guard)
