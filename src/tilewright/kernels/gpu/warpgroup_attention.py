"""Attention by warpgroups, whose keys and values a producer copies into rings."""

from dataclasses import replace

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, at_most, estimate
from tilewright.ir.dialects import tile
from tilewright.kernels.attention import Attention
from tilewright.kernels.builder import Register
from tilewright.kernels.gpu.attention import AttentionSchedule, Workgroup, stored_weights
from tilewright.kernels.gpu.boxes import PANEL, MappedMatrices, PanelTile, mapped
from tilewright.kernels.gpu.contraction_schedule import instruction_for
from tilewright.kernels.gpu.long_sums import Run, run_depth
from tilewright.kernels.gpu.machine import GpuMachine, power_of_two_above
from tilewright.kernels.gpu.tiles import Matrices, SharedTile, TileCopy, TileLayout
from tilewright.kernels.gpu.warpgroup_contraction import AREA_COST
from tilewright.kernels.gpu.warpgroups import WarpgroupProduct, producers_for, warpgroup_tiling
from tilewright.kernels.group import Group
from tilewright.kernels.indexing import below, within
from tilewright.kernels.knobs import Knobs

QUERIES = 64
SMALL_TILE, WIDE_TILE = 32, 128
MANY_KEYS = 1024
FEW_TILES = 3
"""With no more, the turn that overlapping adds would cost more than it gains."""


def _streamed(group: Group) -> tuple[MappedMatrices, MappedMatrices]:
    attention = Attention(group)
    return mapped(Matrices.right(group, attention.scores), "K"), mapped(
        Matrices.right(group, attention.mix), "V"
    )


def relative_time(group: Group) -> float:
    """Against single warps, which waste fewer rows on a few queries."""
    queries = max(estimate(Attention(group).mix.rows), 1)
    return AREA_COST * -(-queries // QUERIES) * QUERIES / (-(-queries // 16) * 16)


def schedule_warpgroup_attention(group: Group, machine: GpuMachine, knobs: Knobs) -> AttentionSchedule:
    """Raises `Unmappable`."""
    attention = Attention(group)
    first, second = instruction_for(attention.scores, machine), instruction_for(attention.mix, machine)
    head, width = (
        max(power_of_two_above(size), PANEL) for size in (attention.scores.depth, attention.mix.columns)
    )
    needed = estimate(attention.mix.batches) * -(-estimate(attention.mix.rows) // QUERIES)
    # With two, one's softmax runs during the other's products.
    is_long = needed >= 2 * machine.multiprocessors and estimate(attention.mix.rows) > QUERIES
    groups, count = knobs.choose("consumers", 1 + is_long, [1, 2]), estimate(attention.mix.depth)
    # Scores, their numerators and the results, with those of earlier runs, must all fit in registers.
    wide = [WIDE_TILE] * (width == PANEL or not run_depth(attention.mix.depth, second))
    is_wide = bool(wide) and groups > 1 and count >= MANY_KEYS
    keys = knobs.choose("warpgroup_keys", WIDE_TILE if is_wide else PANEL, [PANEL, *wide])
    tilings = warpgroup_tiling(first, groups, keys, keys), warpgroup_tiling(second, groups, width, PANEL)
    _streamed(group)
    overlaps = knobs.switch("overlaps", not at_most(attention.mix.depth, FEW_TILES * keys))
    return AttentionSchedule(tilings[0], head, tilings[1], True, attention.how.band, overlaps)


def generate_warpgroup_attention(group: Group, schedule: AttentionSchedule) -> None:
    _Warpgroups(group, schedule).write()


class _Product(WarpgroupProduct):
    def settle_before_newest(self) -> None:
        """While one batch that another product started later stays in flight."""
        self._keep(self._order("lag", self._values()))


class _Warpgroups(Workgroup):
    product = _Product
    mixed: _Product

    def go_through_keys(self) -> None:
        kernel = self.kernel
        q = self.stage_queries(PanelTile.declare)
        kernel.emit(tile.FenceOp, None, ())
        kernel.barrier()
        # The earlier runs stay in registers, but for wide results where two consumers must share those.
        is_tight = self.schedule.mix.rows > QUERIES and self.schedule.mix.columns > PANEL
        for run in self.runs(self.seen.count, self.thread if is_tight else None):
            (self.overlapped if self.schedule.overlaps else self.in_turn)(q, run)
        if not self.seen.is_final:
            self.go_through_hidden_keys(q)

    def tiles(self, key_start: Dim, value_start: Dim) -> tuple[PanelTile, PanelTile]:
        kernel, scores, mix = self.kernel, self.schedule.scores, self.schedule.mix
        key_source, value_source = _streamed(self.group)
        k = key_source.declare(scores.instruction, scores.columns, self.schedule.head, "K shared")
        v = value_source.declare(mix.instruction, mix.columns, scores.columns, "V shared")
        with kernel.statement("producer copies K", stage=0, order=0):
            key_source.copy(k, self.batch, key_start, 0)
        with kernel.statement("producer copies V", stage=0, order=1):
            value_source.copy(v, self.batch, 0, value_start)
        return k, v

    def in_turn(self, q: SharedTile, run: Run) -> None:
        for turn in self.kernel.pipeline("keys", run.count, producers=producers_for(self.schedule.mix)):
            start = self.seen.tile(run.step(turn)) * self.schedule.scores.columns
            self.attend(q, *self.tiles(start, start), start, stage=1)

    def overlapped(self, q: SharedTile, run: Run) -> None:
        """A tile's softmax runs while the tile before is mixed, so the values come a turn late.

        The first turn's values and the last turn's keys are zeros from past the end. The branch around the
        softmax also keeps `ptxas` from moving the last wait before it.
        """
        kernel, scores, mix, seen = self.kernel, self.schedule.scores, self.schedule.mix, self.seen
        zero = kernel.constant(0, DType.u32, len(mix.instruction.left(0)) // 2)
        kept = [Register(kernel, zero) for _ in range(scores.column_steps)]

        def start_of(turn: Dim) -> Dim:
            step, exists = kernel.index(seen.tile(run.step(turn))), kernel.mask(within(turn, run.count))
            return kernel.bind(exists.select(step, kernel.index(seen.total + 1)) if exists else step)

        for turn in kernel.pipeline("keys", run.count + 1, producers=producers_for(mix)):
            k, v = self.tiles(start_of(turn) * scores.columns, start_of(turn - 1) * scores.columns)
            with kernel.statement("scores and softmax, while mixing the values before", stage=1, order=2):
                products = _Product(kernel, scores, self.thread)
                products.start(q, k)
                self.mixed.start([each.value for each in kept], v)
                products.settle_before_newest()
                factors = Register(kernel, kernel.constant(1, DType.f32, len(self.row_of_element)))
                for _ in kernel.maybe(below(turn, run.count)):
                    first_key = seen.tile(run.step(kernel.narrowed(turn, run.count))) * scores.columns
                    weights, factors.value = self.weigh(products, 4, first_key)
                    fragments = list(products.fragments(weights, 4))
                    for total, fragment in zip(products.totals.values(), fragments, strict=True):
                        total.value = fragment
                self.mixed.settle()
                self.rescale(factors.value)
                # ptxas serialises the products if their operands are made before the wait.
                for register, total in zip(kept, products.totals.values(), strict=True):
                    register.value = stored_weights(total.value, mix.instruction.operand).bitcast(DType.u32)

    def go_through_hidden_keys(self, q: SharedTile) -> None:
        """Seldom needed. The producer cannot know of it, so the consumers copy small tiles themselves."""
        kernel, seen, attention, mix = self.kernel, self.seen, self.attention, self.schedule.mix
        scores, parts = replace(self.schedule.scores, columns=SMALL_TILE), seen.tiling.columns // SMALL_TILE
        k = PanelTile.declare(
            kernel, TileLayout(scores.instruction, SMALL_TILE, self.schedule.head, True), "K"
        )
        v = PanelTile.declare(kernel, TileLayout(mix.instruction, mix.columns, SMALL_TILE, False), "V")
        for turn in kernel.loop(kernel.bind(seen.count_left(self.peaks, q, self.thread)) * parts):
            start = (seen.tile(seen.count + turn // parts) * parts + turn % parts) * SMALL_TILE
            kernel.barrier()
            TileCopy(
                Matrices.right(self.group, attention.scores), k, self.thread, self.batch, start, 0
            ).directly()
            TileCopy(
                Matrices.right(self.group, attention.mix), v, self.thread, self.batch, 0, start
            ).directly()
            kernel.emit(tile.FenceOp, None, ())
            kernel.barrier()
            products = _Product(kernel, scores, self.thread)
            products.multiply_tiles(q, k)
            weights, factors = self.weigh(products, 4, start)
            self.rescale(factors)
            kept = [stored_weights(each, mix.instruction.operand) for each in products.fragments(weights, 4)]
            self.mixed.multiply_tiles(kept, v)
