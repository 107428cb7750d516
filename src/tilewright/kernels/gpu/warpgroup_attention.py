"""Attention by warpgroups, whose keys and values a producer copies into rings."""

from tilewright.base.symbolic import estimate
from tilewright.ir import tile
from tilewright.kernels.attention import Attention
from tilewright.kernels.gpu.attention import AttentionSchedule, Workgroup
from tilewright.kernels.gpu.boxes import PANEL, MappedMatrices, PanelTile, mapped
from tilewright.kernels.gpu.contraction_schedule import instruction_for
from tilewright.kernels.gpu.machine import GpuMachine, power_of_two_above
from tilewright.kernels.gpu.tiles import Matrices
from tilewright.kernels.gpu.warpgroup_contraction import AREA_COST
from tilewright.kernels.gpu.warpgroups import WarpgroupProduct, producers_for, warpgroup_tiling
from tilewright.kernels.group import Group
from tilewright.kernels.knobs import Knobs

QUERIES = 64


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
    groups, keys = (
        knobs.choose("consumers", 1 + is_long, [1, 2]),
        knobs.choose("warpgroup_keys", 64, [128] * (width == PANEL)),
    )
    tilings = warpgroup_tiling(first, groups, keys, keys), warpgroup_tiling(second, groups, width, PANEL)
    _streamed(group)
    return AttentionSchedule(tilings[0], head, tilings[1], copies_async=True)


def generate_warpgroup_attention(group: Group, schedule: AttentionSchedule) -> None:
    _Warpgroups(group, schedule).write()


class _Warpgroups(Workgroup):
    product = WarpgroupProduct

    def go_through_keys(self) -> None:
        kernel, scores, mix = self.kernel, self.schedule.scores, self.schedule.mix
        q = self.stage_queries(PanelTile.declare)
        kernel.emit(tile.FenceOp, None, ())
        kernel.barrier()
        (key_source, value_source), keys = _streamed(self.group), scores.columns
        for step in self.tiles_of_keys(producers_for(mix)):
            k = key_source.declare(scores.instruction, keys, self.schedule.head, "K shared")
            v = value_source.declare(mix.instruction, mix.columns, keys, "V shared")
            with kernel.statement("producer copies K", stage=0, order=0):
                key_source.copy(k, self.batch, step * keys, 0)
            with kernel.statement("producer copies V", stage=0, order=1):
                value_source.copy(v, self.batch, 0, step * keys)
            self.attend(q, k, v, step * keys, stage=1)
