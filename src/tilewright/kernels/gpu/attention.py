"""Attention with online softmax: each warp takes some queries through all the keys, a tile at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, Shape, ceil_div, estimate, unravel
from tilewright.kernels.arithmetic import fold_lanes, to_stored
from tilewright.kernels.attention import Attention, larger, shift_for
from tilewright.kernels.builder import Buffer, KernelBuilder, Register
from tilewright.kernels.gpu.contraction_schedule import instruction_for, least_depth
from tilewright.kernels.gpu.fragments import BlockProduct, BlockTiling, shared_tile
from tilewright.kernels.gpu.hidden_keys import VOTE_BYTES, SeenTiles
from tilewright.kernels.gpu.long_sums import Run, places_for, run_depth, runs_of
from tilewright.kernels.gpu.machine import ACCESS_BYTES, GpuMachine, power_of_two_above
from tilewright.kernels.gpu.teams import exchanged
from tilewright.kernels.gpu.tile_scores import TileScores
from tilewright.kernels.gpu.tiles import Matrices, SharedTile, TileCopy, TileLayout
from tilewright.kernels.group import Group
from tilewright.kernels.indexing import below
from tilewright.kernels.knobs import Knobs
from tilewright.kernels.values import Value


@dataclass(frozen=True)
class AttentionSchedule:
    scores: BlockTiling
    """Queries by keys."""
    head: int
    mix: BlockTiling
    """Queries by the columns of the values."""
    copies_async: bool
    band: Shape
    """Tiles of keys outside it are skipped. See `Attend`."""
    overlaps: bool = False
    """Whether a tile's softmax runs during a product of the same warpgroup."""

    def shared_bytes(self, in_runs: bool) -> int:
        queries, keys, stages = self.scores.rows, self.scores.columns, 1 + self.copies_async
        first = (queries + stages * keys) * self.head * self.scores.instruction.operand.size
        second = (
            (queries * (not keeps_weights(self.scores, self.mix)) + stages * self.mix.columns)
            * keys
            * self.mix.instruction.operand.size
        )
        own_rows = len({row for row, _ in self.mix.instruction.result(0)})
        earlier = in_runs * (self.mix.accumulator_registers + 2 * own_rows) * self.mix.threads * 4
        return max(first + second + earlier + VOTE_BYTES, self.mix.sums_bytes)


def keeps_weights(scores: BlockTiling, mix: BlockTiling) -> bool:
    """Whether scores lie as the second product's operands do, and so can stay in registers."""
    return scores.instruction.result(5) == mix.instruction.left(5)


def schedule_attention(group: Group, machine: GpuMachine, knobs: Knobs) -> AttentionSchedule:
    attention = Attention(group)
    first, second = instruction_for(attention.scores, machine), instruction_for(attention.mix, machine)
    if first.result(5) != second.result(5):  # The softmax needs a thread to hold the same rows in both.
        first = second = replace(machine, instructions=()).instruction(first.total, first.total, tf32=False)
    head = max(power_of_two_above(attention.scores.depth), least_depth(first))
    width = max(power_of_two_above(attention.mix.columns), second.columns)
    streamed = (
        (Matrices.right(group, attention.scores), first),
        (Matrices.right(group, attention.mix), second),
    )
    is_async = machine.copies_async and all(m.is_plain(m.layout(i, 64, 64)) for m, i in streamed)
    in_runs = run_depth(attention.mix.depth, second) > 0
    is_small = first.operand.size == 2 and width <= 64 and not in_runs
    keys = knobs.choose("keys", 64 if is_small else 32, [32])

    def with_warps(warps: int, is_async: bool) -> AttentionSchedule:
        rows = warps * first.rows
        scores, mix = BlockTiling(first, rows, keys, warps, 1), BlockTiling(second, rows, width, warps, 1)
        return AttentionSchedule(scores, head, mix, is_async, attention.how.band)

    def fits(warps: int, is_async: bool) -> bool:
        return with_warps(warps, is_async).shared_bytes(in_runs) <= machine.shared_bytes

    # A warp on its own has too many chunks to copy, so second tiles give way to a second warp.
    is_async = knobs.switch("copies_async", is_async and fits(2, True), is_async and fits(1, True))
    fitting = [n for n in (1, 2, 4) if fits(n, is_async)] or [1]
    warps_needed = estimate(attention.mix.batches) * -(-estimate(attention.mix.rows) // first.rows)
    wanted = 4 if warps_needed >= 2 * machine.multiprocessors else 2
    return with_warps(knobs.choose("warps", min(wanted, max(fitting)), fitting), is_async)


def generate_attention(group: Group, schedule: AttentionSchedule) -> None:
    Workgroup(group, schedule).write()


def fast_exp(x: Value) -> Value:
    return (x * math.log2(math.e)).apply("exp2")


def stored_weights(weights: Value, dtype: DType) -> Value:
    """Numerators need no general rounding: they are at most 1, and a NaN reaches the result by their sum."""
    if dtype is not DType.bf16:
        return to_stored(weights, dtype)
    return (weights.bitcast(DType.u32) + 0x8000 >> 16).convert(DType.u16).bitcast(dtype)


def _place(kernel: KernelBuilder, attention: Attention, blocks: Dim) -> tuple[Dim, Dim]:
    """The batch and the block of queries. To divide in 64 bits would take most of a producer's registers."""
    (number,) = kernel.grid(attention.mix.batches * blocks)
    if isinstance(blocks, int):
        batch, block = unravel(number, (attention.mix.batches, blocks))
    else:
        whole, divisor = (kernel.index(each).convert(DType.u32) for each in (number, blocks))
        batch, block = (
            kernel.bind(whole.apply(kind, divisor).convert(kernel.index_type), 0, count - 1)
            for kind, count in (("div", attention.mix.batches), ("rem", blocks))
        )
    if attention.how.band:  # The last queries see the most keys, so they start first.
        block = kernel.bind(kernel.index(blocks - 1 - block), 0, blocks - 1)
    return batch, block


class Workgroup:
    product = BlockProduct

    def __init__(self, group: Group, schedule: AttentionSchedule) -> None:
        self.group, self.schedule = group, schedule
        kernel, attention = self.kernel, self.attention = group.kernel, Attention(group)
        self.batch, block = _place(kernel, attention, ceil_div(attention.mix.rows, schedule.mix.rows))
        self.first_row = block * schedule.mix.rows
        self.seen = SeenTiles(attention, schedule.scores, self.batch, self.first_row)
        self.tile_scores = TileScores(attention, self.batch, self.first_row)
        self.thread = kernel.thread(schedule.mix.threads)
        self.mixed = self.product(kernel, schedule.mix, self.thread)
        instruction, dtype = schedule.mix.instruction, attention.mix.dtype
        self.row_of_element = [self.mixed.rows[0] + row for row, _ in instruction.result(self.mixed.member)]
        rows = dict.fromkeys(self.row_of_element)
        self.peaks = {row: Register(kernel, kernel.constant(-math.inf, dtype)) for row in rows}
        self.sums = {row: Register(kernel, attention.initial_sum()) for row in rows}
        """Each thread sums only its own columns until the end."""
        bits = (1 << bit for bit in range(instruction.threads.bit_length() - 1))
        self.same_row = [bit for bit in bits if instruction.result(bit)[0][0] == instruction.result(0)[0][0]]

    def write(self) -> None:
        self.go_through_keys()
        totals = {row: self.across_row(Value.__add__, total.value) for row, total in self.sums.items()}
        for register in self.mixed.totals.values():
            register.value = self.attention.normalised(register.value, self.by_element(totals))
        self.mixed.finish(self.group, self.attention.mix, self.batch, self.first_row, 0)

    def go_through_keys(self) -> None:
        kernel, group, attention, schedule = self.kernel, self.group, self.attention, self.schedule
        first, second, keys = schedule.scores.instruction, schedule.mix.instruction, schedule.scores.columns
        q = self.stage_queries(shared_tile)
        kernel.barrier()
        key_source, value_source = (Matrices.right(group, each) for each in (attention.scores, attention.mix))
        turns = (
            start + run.step(turn)
            for start, count in self.rounds(q)
            for run in self.runs(count, self.thread)
            for turn in kernel.pipeline("keys", run.count)
        )
        for step in map(self.seen.tile, turns):
            k = shared_tile(kernel, key_source.layout(first, keys, schedule.head), "K shared")
            v = shared_tile(kernel, value_source.layout(second, schedule.mix.columns, keys), "V shared")
            copies = {
                "K": TileCopy(key_source, k, self.thread, self.batch, step * keys, 0),
                "V": TileCopy(value_source, v, self.thread, self.batch, 0, step * keys),
            }
            for order, (name, copy) in enumerate(copies.items()):
                with kernel.statement(f"copy {name} to shared", stage=0, order=order):
                    copy.asynchronously() if schedule.copies_async else copy.directly()
            self.attend(q, k, v, step * keys, int(schedule.copies_async))

    def rounds(self, q: SharedTile) -> Iterator[tuple[Dim, Dim]]:
        """The first turn and the count of the tiles that are seen, then of the others that are needed."""
        kernel, seen = self.kernel, self.seen
        if seen.is_final:
            yield 0, seen.count
            return
        count = Register(kernel, kernel.index(seen.count))
        for number in kernel.loop(2):
            yield number * seen.count, kernel.bind(count.value, 0, seen.total)
            with kernel.when(below(number, 1)):
                count.value = seen.count_left(self.peaks, q, self.thread)

    def runs(self, tiles: Dim, thread: Dim | None) -> Iterator[Run]:
        """The sums of earlier runs follow the rows' peaks once in each run. See `runs_of` for `thread`."""
        kernel, keys = self.kernel, self.schedule.scores.columns
        length = run_depth(self.attention.mix.depth, self.schedule.mix.instruction) // keys
        earlier: dict[Dim, tuple[Buffer, Dim]] = {}
        if length:
            earlier |= zip(self.peaks, places_for(kernel, [1] * len(self.peaks), thread), strict=True)

        def factors() -> list[Value]:
            of_row = {
                row: fast_exp(memory.load(offset) - shift_for(self.peaks[row].value))
                for row, (memory, offset) in earlier.items()
            }
            return [*of_row.values(), *[self.by_element(of_row)] * len(self.mixed.totals)]

        totals = [*self.sums.values(), *self.mixed.totals.values()]
        for run in runs_of(kernel, tiles, length, totals, factors, thread):
            for row, (memory, offset) in earlier.items():
                memory.store(offset, self.peaks[row].value)
            yield run

    def stage_queries(self, declare: Callable[[KernelBuilder, TileLayout, str], SharedTile]) -> SharedTile:
        queries, tiling = Matrices.left(self.group, self.attention.scores), self.schedule.scores
        q = declare(
            self.kernel, queries.layout(tiling.instruction, tiling.rows, self.schedule.head), "Q shared"
        )
        TileCopy(queries, q, self.thread, self.batch, self.first_row, 0).directly()
        return q

    def attend(self, q: SharedTile, k: SharedTile, v: SharedTile, first_key: Dim, stage: int) -> None:
        """The statements that take in one tile of keys."""
        kernel, scores, mix = self.kernel, self.schedule.scores, self.schedule.mix
        dtype, lanes = mix.instruction.operand, len(mix.instruction.left(0))
        longest, shared, kept = min(4, ACCESS_BYTES // dtype.size), None, []
        if keeps_weights(scores, mix):
            kept = [kernel.local(dtype, lanes, "P registers") for _ in range(scores.column_steps)]
        else:
            shared = shared_tile(
                kernel, TileLayout(mix.instruction, mix.rows, scores.columns, True), "P shared"
            )
        with kernel.statement("scores and softmax", stage, order=2):
            products = self.product(kernel, scores, self.thread)
            products.multiply_tiles(q, k)
            weights, factors = self.weigh(products, longest, first_key)
            self.rescale(factors)
            if shared:
                for place, vector in weights.items():
                    shared.buffer.store(shared.offset(*place), vector)
            else:
                for register, fragment in zip(kept, products.fragments(weights, longest), strict=True):
                    register.store_raw(kernel.lane(lanes), stored_weights(fragment, dtype))
        with kernel.statement("mix values", stage, order=3):
            self.mixed.multiply_tiles(shared or [each.load_raw(kernel.lane(lanes)) for each in kept], v)

    def across_row(self, combine: Callable[[Value, Value], Value], value: Value) -> Value:
        return reduce(lambda value, mask: combine(value, exchanged(value, mask)), self.same_row, value)

    def by_element(self, of_row: dict[Dim, Value]) -> Value:
        """A fragment of results that holds, for each, the value of its row."""
        rows, (first, *others) = list(of_row), of_row.values()
        return first.shuffle([rows.index(row) for row in self.row_of_element], *others)

    def weigh(
        self, block: BlockProduct, longest: int, first_key: Dim
    ) -> tuple[dict[tuple[Dim, Dim], Value], Value]:
        """The softmax's numerators, and the factors that bring what was mixed before to the same scale."""
        scores: dict[Dim, dict[Dim, Value]] = {row: {} for row in self.peaks}
        for row, column, score in self.tile_scores.of(list(block.results(longest)), first_key, block.tiling):
            scores[row][column] = score
        factors = {}
        weights: dict[tuple[Dim, Dim], Value] = {}
        for row, vectors in scores.items():
            before = self.peaks[row].value
            peak = self.across_row(
                larger, larger(before, fold_lanes(larger, reduce(larger, vectors.values())))
            )
            shift, self.peaks[row].value = shift_for(peak), peak
            powers = {column: fast_exp(score - shift) for column, score in vectors.items()}
            weights |= {(row, column): power for column, power in powers.items()}
            factors[row] = fast_exp(before - shift)
            total = fold_lanes(Value.__add__, reduce(Value.__add__, powers.values()))
            self.sums[row].value = self.sums[row].value.fma(factors[row], total)
        return weights, self.by_element(factors)

    def rescale(self, factors: Value) -> None:
        for register in self.mixed.totals.values():
            register.value = register.value * factors
