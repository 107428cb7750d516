"""A contraction's second main loop: a producer copies boxes into a ring, and warpgroups multiply them."""

from dataclasses import dataclass

from tilewright.base.symbolic import ceil_div, estimate, minimum, product, unravel
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.gpu.boxes import ELEMENT_BYTES, PANEL, MappedMatrices, mapped
from tilewright.kernels.gpu.contraction_schedule import EDGE_COST, instruction_for, workgroups
from tilewright.kernels.gpu.fragments import BlockTiling
from tilewright.kernels.gpu.long_sums import run_depth, runs_of
from tilewright.kernels.gpu.machine import GpuMachine
from tilewright.kernels.gpu.tiles import Matrices
from tilewright.kernels.gpu.warpgroups import SIGNAL_BYTES, WarpgroupProduct, producers_for, warpgroup_tiling
from tilewright.kernels.group import Group
from tilewright.kernels.knobs import Knobs

BLOCKS = [
    # warpgroups, columns, and the columns that leave through shared memory at once
    (2, 256, 32),
    (2, 128, 64),
    (1, 256, 64),
    (1, 128, 64),
    (1, 64, 64),
]
SUM_REGISTERS = 128
MOST_STAGES = 6
WIDEST_BAND = 2048
"""In columns. The blocks that run together then cover about a square, which reads the least."""
AREA_COST = 0.6
"""Against a warp's instruction, which reaches about this share of a warpgroup's speed."""


@dataclass(frozen=True)
class WarpgroupSchedule:
    tiling: BlockTiling
    stages: int
    workgroups: int
    """At most this many are launched. Each takes one block after another."""
    band: int
    """Blocks are taken row by row within bands of this many columns of blocks."""


def operands_of(group: Group, contraction: Contraction) -> tuple[MappedMatrices, MappedMatrices]:
    return mapped(Matrices.left(group, contraction), "A"), mapped(Matrices.right(group, contraction), "B")


def predicted_time(contraction: Contraction, tiling: BlockTiling, machine: GpuMachine) -> float:
    """In the units of the other loop's."""
    waves = -(-workgroups(contraction, tiling.rows, tiling.columns) // machine.multiprocessors)
    return waves * (AREA_COST * tiling.rows * tiling.columns + EDGE_COST * (tiling.rows + tiling.columns))


def schedule_warpgroups(group: Group, machine: GpuMachine, knobs: Knobs) -> WarpgroupSchedule:
    """Raises `Unmappable`."""
    contraction = Contraction(group.anchors[0])
    instruction = instruction_for(contraction, machine)
    sums = 2 if run_depth(contraction.depth, instruction) else 1
    blocks_by_number = enumerate(warpgroup_tiling(instruction, *block) for block in BLOCKS)
    tilings = {n: each for n, each in blocks_by_number if sums * each.accumulator_registers <= SUM_REGISTERS}
    operands_of(group, contraction)
    best = min(tilings, key=lambda n: predicted_time(contraction, tilings[n], machine))
    tiling = tilings[knobs.choose("warpgroup_block", best, tilings)]
    stage_bytes = (tiling.rows + tiling.columns) * PANEL * ELEMENT_BYTES
    most = min((machine.shared_bytes - tiling.sums_bytes - SIGNAL_BYTES) // stage_bytes, MOST_STAGES)
    stages = knobs.choose("ring", min(most, 4), range(2, most + 1))
    fit_twice = 2 * (stages * stage_bytes + tiling.sums_bytes + 2 * SIGNAL_BYTES) < machine.shared_bytes
    resident = 2 if fit_twice and tiling.rows * tiling.columns <= 64 * 128 else 1
    blocks = ceil_div(contraction.columns, tiling.columns)
    bands = [n for n in range(1, 33) if blocks % n == 0 and n <= max(estimate(blocks), 1)]
    band = knobs.choose("band", max(n for n in bands if n * tiling.columns <= WIDEST_BAND), bands)
    return WarpgroupSchedule(tiling, stages, resident * machine.multiprocessors, band)


def generate_warpgroups(group: Group, schedule: WarpgroupSchedule) -> None:
    kernel, whole, tiling = group.kernel, Contraction(group.anchors[0]), schedule.tiling
    bands = ceil_div(whole.columns, tiling.columns) // schedule.band
    blocks = whole.batches, bands, ceil_div(whole.rows, tiling.rows), schedule.band
    (first,) = kernel.grid(minimum(product(blocks), schedule.workgroups))
    thread, (left, right) = kernel.thread(tiling.threads), operands_of(group, whole)
    steps, length = ceil_div(whole.depth, PANEL), run_depth(whole.depth, tiling.instruction) // PANEL
    for turn in kernel.loop(ceil_div(product(blocks) - first, schedule.workgroups)):
        number = kernel.narrowed(turn * schedule.workgroups + first, product(blocks))
        batch, band, row_block, in_band = unravel(number, blocks)
        first_row, first_column = row_block * tiling.rows, (band * schedule.band + in_band) * tiling.columns
        block = WarpgroupProduct(kernel, tiling, thread)
        for run in runs_of(kernel, steps, length, block.totals.values()):
            for step in map(run.step, kernel.pipeline("depth", run.count, producers=producers_for(tiling))):
                a = left.declare(tiling.instruction, tiling.rows, PANEL, "A shared")
                b = right.declare(tiling.instruction, tiling.columns, PANEL, "B shared")
                with kernel.statement("producer copies A", stage=0, order=0):
                    left.copy(a, batch, first_row, step * PANEL)
                with kernel.statement("producer copies B", stage=0, order=1):
                    right.copy(b, batch, first_column, step * PANEL)
                with kernel.statement("warpgroups multiply", stage=schedule.stages - 1, order=2):
                    block.start(a, b)
            block.settle()
        block.finish(group, whole, batch, first_row, first_column)
