"""A contraction's second main loop: a producer copies boxes into a ring, and warpgroups multiply them."""

import itertools
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from tilewright.base.symbolic import at_most, ceil_div, estimate, minimum, product, unravel
from tilewright.ir import primitives as p
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.gpu.box_stores import BoxStores, mapped_results, staging_bytes
from tilewright.kernels.gpu.boxes import ELEMENT_BYTES, PANEL, MappedMatrices, mapped
from tilewright.kernels.gpu.contraction_schedule import EDGE_COST, instruction_for, workgroups
from tilewright.kernels.gpu.fragments import BlockTiling
from tilewright.kernels.gpu.long_sums import run_depth, runs_of
from tilewright.kernels.gpu.machine import GpuMachine
from tilewright.kernels.gpu.tiles import Matrices
from tilewright.kernels.gpu.warpgroups import (
    SIGNAL_BYTES,
    WARPS,
    WarpgroupProduct,
    producers_for,
    warpgroup_tiling,
)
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
INSTRUCTION_DEPTH = 16
"""An instruction on each result takes as long as this much depth: 128 lanes against 2,048 products."""
STORE_INSTRUCTIONS, FUNCTION_INSTRUCTIONS = 4, 20
COPIES_B = "producer copies B"


@dataclass(frozen=True)
class WarpgroupSchedule:
    tiling: BlockTiling
    stages: int
    workgroups: int
    """At most this many are launched. Each takes one block after another."""
    band: int
    """Blocks are taken row by row within bands of this many columns of blocks."""
    teams: int
    """Two warpgroups may take alternate blocks, so that one multiplies during the other's epilogue."""
    cluster: int
    """Two workgroups may take blocks that lie one above the other, and copy half of B each."""
    box_stores: bool
    time: float = field(repr=False)
    """Of the best block's main loop alone, to compare with the other loop's."""


class _Form(NamedTuple):
    block: int
    teams: int
    cluster: int


def operands_of(group: Group, contraction: Contraction) -> tuple[MappedMatrices, MappedMatrices]:
    return mapped(Matrices.left(group, contraction), "A"), mapped(Matrices.right(group, contraction), "B")


def predicted_time(contraction: Contraction, tiling: BlockTiling, machine: GpuMachine) -> float:
    """In the units of the other loop's."""
    waves = -(-workgroups(contraction, tiling.rows, tiling.columns) // machine.multiprocessors)
    return waves * (AREA_COST * tiling.rows * tiling.columns + EDGE_COST * (tiling.rows + tiling.columns))


def _time_with_epilogue(group: Group, tiling: BlockTiling, form: _Form, machine: GpuMachine) -> float:
    """As `predicted_time`, for the whole depth. Teams hide an epilogue that is no longer than the loop."""
    contraction, area = Contraction(group.anchors[0]), tiling.rows * tiling.columns
    clusters = workgroups(contraction, form.cluster * tiling.rows, tiling.columns)
    waves = -(-clusters // max(machine.multiprocessors // form.cluster, 1))
    step = AREA_COST * area + EDGE_COST * (tiling.rows + tiling.columns / form.cluster)
    kinds = [each.primitive.kind for each in group.epilogue if isinstance(each.primitive, p.Elementwise)]
    instructions = sum(FUNCTION_INSTRUCTIONS if kind in p.FLOAT_FUNCTIONS else 1 for kind in kinds)
    loop = step * estimate(contraction.depth)
    both = loop + AREA_COST * area * INSTRUCTION_DEPTH * (STORE_INSTRUCTIONS + instructions)
    return both + (waves - 1) * (max(loop, both / 2) if form.teams > 1 else both)


def _choose_form(group: Group, tilings: dict[int, BlockTiling], machine: GpuMachine, knobs: Knobs) -> _Form:
    """Teams and clusters are for large products. A long sum has no registers to spare for a cluster."""
    contraction, times = Contraction(group.anchors[0]), {}
    best = min(tilings.values(), key=lambda each: predicted_time(contraction, each, machine))
    is_long = bool(run_depth(contraction.depth, best.instruction))
    is_large = workgroups(contraction, best.rows, best.columns) > machine.multiprocessors
    for block, tiling in tilings.items():
        may_alternate = tiling.row_warps == WARPS and not is_long
        may_pair = machine.multiprocessors > 1 and not at_most(contraction.rows, tiling.rows)
        for teams, cluster in itertools.product((1, 2)[: 1 + may_alternate], (1, 2)[: 1 + may_pair]):
            form = _Form(block, teams, cluster)
            only_if_tuned = teams * cluster > 1 and (is_long or not is_large)
            times[form] = only_if_tuned, _time_with_epilogue(group, tiling, form, machine)
    forms = sorted(times, key=times.__getitem__)
    for axis, knob in enumerate(("warpgroup_block", "teams", "cluster")):
        chosen = knobs.choose(knob, forms[0][axis], [form[axis] for form in forms])
        forms = [form for form in forms if form[axis] == chosen]
    return forms[0]


def schedule_warpgroups(group: Group, machine: GpuMachine, knobs: Knobs) -> WarpgroupSchedule:
    """Raises `Unmappable`."""
    contraction = Contraction(group.anchors[0])
    instruction = instruction_for(contraction, machine)
    sums = 2 if run_depth(contraction.depth, instruction) else 1
    blocks_by_number = enumerate(warpgroup_tiling(instruction, *block) for block in BLOCKS)
    tilings = {n: each for n, each in blocks_by_number if sums * each.accumulator_registers <= SUM_REGISTERS}
    operands_of(group, contraction)
    block, teams, cluster = _choose_form(group, tilings, machine, knobs)
    tiling, is_mapped = tilings[block], mapped_results(group, contraction) is not None
    # An epilogue in registers may spill beside a long sum's second totals, or if wide results fill a block.
    is_wide = sum(each.dtype.size for each in group.outputs) > 4
    has_room = sums == 1 and not (is_wide and tiling.accumulator_registers == SUM_REGISTERS)
    box_stores = knobs.switch("box_stores", is_mapped and has_room, is_mapped)
    result_bytes = teams * (staging_bytes(tiling) if box_stores else tiling.sums_bytes)
    stage_bytes = (tiling.rows + tiling.columns) * PANEL * ELEMENT_BYTES
    most = min((machine.shared_bytes - result_bytes - SIGNAL_BYTES) // stage_bytes, MOST_STAGES)
    stages = knobs.choose("ring", min(most, 4), range(2, most + 1))
    fit_twice = 2 * (stages * stage_bytes + result_bytes + 2 * SIGNAL_BYTES) < machine.shared_bytes
    resident = 2 if fit_twice and tiling.rows * tiling.columns <= 64 * 128 and teams == cluster == 1 else 1
    blocks = ceil_div(contraction.columns, tiling.columns)
    bands = [n for n in range(1, 33) if blocks % n == 0 and n <= max(estimate(blocks), 1)]
    band = knobs.choose("band", max(n for n in bands if n * tiling.columns <= WIDEST_BAND), bands)
    time = min(predicted_time(contraction, each, machine) for each in tilings.values())
    launched = resident * machine.multiprocessors // cluster * cluster
    return WarpgroupSchedule(tiling, stages, launched, band, teams, cluster, box_stores, time)


def generate_warpgroups(group: Group, schedule: WarpgroupSchedule) -> None:
    kernel, whole, tiling = group.kernel, Contraction(group.anchors[0]), schedule.tiling
    bands, cluster = ceil_div(whole.columns, tiling.columns) // schedule.band, schedule.cluster
    # The lower block of a cluster may lie past the last row. Its workgroup still copies and releases B.
    blocks = whole.batches, bands, ceil_div(whole.rows, cluster * tiling.rows), schedule.band
    clusters = schedule.workgroups // cluster
    first, rank = kernel.grid(minimum(product(blocks), clusters), cluster)
    thread, (left, right) = kernel.thread(tiling.threads), operands_of(group, whole)
    steps, length = ceil_div(whole.depth, PANEL), run_depth(whole.depth, tiling.instruction) // PANEL
    stores = BoxStores(group, whole, tiling, thread) if schedule.box_stores else None
    pipeline = partial(
        kernel.pipeline,
        producers=producers_for(tiling, schedule.teams),
        teams=schedule.teams,
        common=[COPIES_B] * (cluster > 1),
    )
    for turn in kernel.loop(ceil_div(product(blocks) - first, clusters)):
        number = kernel.narrowed(turn * clusters + first, product(blocks))
        batch, band, row_block, in_band = unravel(number, blocks)
        first_row = (row_block * cluster + rank) * tiling.rows
        first_column = (band * schedule.band + in_band) * tiling.columns
        block = WarpgroupProduct(kernel, tiling, thread)
        for run in runs_of(kernel, steps, length, block.totals.values()):
            for step in map(run.step, pipeline("depth", run.count)):
                a = left.declare(tiling.instruction, tiling.rows, PANEL, "A shared")
                b = right.declare(tiling.instruction, tiling.columns, PANEL, "B shared")
                with kernel.statement("producer copies A", stage=0, order=0):
                    left.copy(a, batch, first_row, step * PANEL)
                with kernel.statement(COPIES_B, stage=0, order=1):
                    right.copy(b, batch, first_column, step * PANEL)
                with kernel.statement("warpgroups multiply", stage=schedule.stages - 1, order=2):
                    block.start(a, b)
            block.settle()
        if stores:
            stores.finish(block, batch, first_row, first_column)
        else:
            block.finish(group, whole, batch, first_row, first_column)
    if stores:
        stores.wait()
