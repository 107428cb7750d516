"""The analytical model that tiles a contraction for a CPU."""

import math
from dataclasses import dataclass

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, at_most, bounds, ceil_div, estimate
from tilewright.graph.matching import scalar_value
from tilewright.ir import primitives as p
from tilewright.ir.composites.quantised import sums_in_integers
from tilewright.ir.formats import RUN
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.cpu import splitting
from tilewright.kernels.cpu.decoding import TABLE_LANES, format_of
from tilewright.kernels.cpu.instructions import Instruction, multiply_add
from tilewright.kernels.cpu.loops import Spread, planned
from tilewright.kernels.cpu.machine import CpuMachine
from tilewright.kernels.cpu.matrix_unit import SIDE, MatrixTile
from tilewright.kernels.cpu.microkernels import RegisterTile, Tile
from tilewright.kernels.cpu.runs import run_length
from tilewright.kernels.cpu.staging import has_contiguous_rows, is_left_in_place
from tilewright.kernels.group import Group
from tilewright.kernels.knobs import Knobs
from tilewright.kernels.sums import LONGEST_CHAIN

MAX_TILE_ROWS = 8
"""Each row of A takes an address register."""

PANEL_BYTES = 32 << 10
"""Of a panel at a time. Each piece prefetches the next, so a kernel waits only for its first. On Ice Lake
this ran ResNet-50 6% faster than 320 KiB, and 3% faster than 24 KiB."""

CACHED_PANEL_BYTES = 128 << 10
"""Weights that stay in the cache need no such pieces. On Zen 5, fewer passes gained their convolutions 5%."""

MAX_BLOCK_ROWS = 192
"""With this many rows for each pass over the weights, even weights in main memory arrive in time."""

MAX_CHAIN = 1024
"""A deeper product is summed in short blocks, however much of a narrow panel the cache would hold."""

SHORT_BLOCK_BYTES = 64 << 10
FEW_ROWS = 64
STREAMED_ROWS = 4
BLOCK_TILES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
BYTES_PER_CYCLE = 4
"""How fast one core reads weights that are not in its own caches."""
CALL_STEPS = 4
"""Starting and storing a tile costs as much as this many steps of the depth."""


@dataclass(frozen=True)
class ContractionSchedule:
    tile: Tile
    block_rows: int
    """A workgroup computes this many rows of one panel of `tile.columns`."""
    block_depth: int
    """This much of a panel stays in cache while all the block's rows pass over it."""
    panels_outermost: bool
    """Whether a thread goes down a panel's blocks, rather than across a block's panels."""
    stages_left: bool
    """Whether to copy the left operand to scratch even where it could be read in place."""
    prefetches: bool
    streamed_rows: int
    """A product with no more rows than this is bound by reading its weights, and streams them as they are."""
    spread: Spread
    run: int
    """If not 0, the left operand is read through a table of runs of this length."""
    split: MatrixTile | None = None
    """What multiplies f32 operands as pieces, wherever they suit that."""
    scaled_group: int = 0
    """If not 0, the left operand is codes with a scale for so many, and groups are summed as integers."""
    permutes: bool = False

    @property
    def widest(self) -> Tile:
        return self.split or self.tile


def is_by_element(machine: CpuMachine, instruction: Instruction) -> bool:
    has_lanes = instruction.left.is_float or instruction.depth > 1
    return machine.by_element and instruction.rows == 1 and has_lanes


def accumulators_fit(rows: int, vectors: int, machine: CpuMachine, instruction: Instruction) -> bool:
    """One register is kept for the broadcast of A and one for each vector of B.

    By element, each row of A has one. With fewer for B, as in a 6x4 tile, LLVM spills for Neoverse cores.
    """
    if is_by_element(machine, instruction):
        return rows * vectors + rows + vectors <= machine.registers
    each = vectors * instruction.rows
    others = 1 + (not instruction.accumulates or not machine.fuses)
    return -(-rows // instruction.rows) * each + each + others <= machine.registers


def cycles_per_step(rows: int, vectors: int) -> float:
    """Two FMAs and two loads issue in a cycle, an FMA takes four, and loads are never quite hidden."""
    loads = rows + vectors
    return max(rows * vectors / 2, loads / 2, 4) + loads / 16


def cycles_per_panel(rows: int, tile: Tile) -> float:
    """For one step of the depth."""
    whole, rest = divmod(rows, tile.rows)
    return whole * cycles_per_step(tile.rows, tile.vectors) + bool(rest) * cycles_per_step(rest, tile.vectors)


def best_tile(
    rows: int,
    columns: int,
    dtype: DType,
    machine: CpuMachine,
    knobs: Knobs,
    instruction: Instruction | None = None,
    sharers: int = 1,
) -> RegisterTile:
    """`sharers` is how many cores must get their work from the panels alone."""
    instruction = instruction or multiply_add(dtype)
    lanes = machine.lanes(dtype) if instruction.depth > 1 else machine.choose_lanes(dtype, knobs)

    def heights(vectors: int, most: int) -> list[int]:
        counts = range(instruction.rows, min(rows + instruction.rows - 1, most) + 1, instruction.rows)
        return [each for each in counts if accumulators_fit(each, vectors, machine, instruction)]

    def cycles(shape: tuple[int, int]) -> float:
        return -(-columns // (shape[1] * lanes * sharers)) * cycles_per_panel(
            rows, RegisterTile(*shape, lanes, instruction)
        )

    shapes = [(height, vectors) for vectors in range(1, 6) for height in heights(vectors, MAX_TILE_ROWS)]
    widths = [each for each in range(1, 9) if heights(each, 1) and (each - 1) * lanes < columns]
    vectors = knobs.choose("vectors", min(shapes, key=cycles)[1], widths)
    height = min(heights(vectors, MAX_TILE_ROWS), key=lambda each: cycles((each, vectors)))
    height = knobs.choose("rows", height, heights(vectors, 14))
    if is_by_element(machine, instruction):
        return RegisterTile(height, vectors, lanes, instruction, lanes, by_element=True)
    # Narrow vectors do so little in a step that the loop's own instructions would crowd them out.
    unroll = knobs.choose("unroll", 1 if machine.vector_bytes >= 64 else 2, (1, 2, 4))
    return RegisterTile(height, vectors, lanes, instruction, unroll)


def choose_tile(
    contraction: Contraction, machine: CpuMachine, knobs: Knobs, instruction: Instruction | None = None
) -> Tile:
    """It gives the same answer before and after the weights are packed."""
    rows, columns = planned(contraction.rows, MAX_BLOCK_ROWS), planned(contraction.columns, FEW_ROWS)
    instruction = instruction or instruction_for(contraction, machine)
    if instruction.is_matrix:
        width = 4 * SIDE if columns >= 4 * SIDE * machine.cores or columns == 4 * SIDE else 2 * SIDE
        return MatrixTile.of(instruction, min(columns, SIDE * knobs.choose("vectors", width // SIDE, (2, 4))))
    fewest_rows = int(max(bounds(contraction.rows)[0], 0))  # A difference of symbols has no lower bound.
    sharers = machine.cores if keeps_rows_together(contraction, machine, fewest_rows) else 1
    return best_tile(rows, columns, contraction.dtype, machine, knobs, instruction, sharers)


def instruction_for(contraction: Contraction, machine: CpuMachine) -> Instruction:
    left = contraction.right if isinstance(contraction.result.primitive, p.Attend) else contraction.left
    sums = DType.f32 if left.dtype.is_float else DType.i32
    small_pairs = isinstance(contract := contraction.result.primitive, p.Contract) and contract.small_pairs
    fitting = (x for x in machine.instructions if x.takes(left.dtype, contraction.right.dtype, small_pairs))
    suits = contraction.dtype is sums and not isinstance(contraction.right.primitive, p.Decode)
    return (next(fitting, None) if suits else None) or multiply_add(contraction.dtype)


def _scaled_groups(contraction: Contraction, machine: CpuMachine) -> tuple[int, Instruction | None]:
    left, form, group = contraction.left, format_of(contraction), contraction.depth_shape[-1]
    if not (form and isinstance(left.primitive, p.Dequantize) and len(contraction.depth_shape) == 2):
        return 0, None
    if len(left.operands) == 1 or not isinstance(group, int):
        return 0, None
    codes, zero, scales = left.operands
    dot = next(
        (x for x in machine.instructions if x.rows == 1 and x.takes(codes.dtype, DType.i8, form.bits < 7)),
        None,
    )
    suits = dot and scalar_value(zero) in (0, 128) and sums_in_integers(contraction.right)
    suits = suits and group % (RUN // 2) == 0 and not any(each % group for each in form.groups)
    return (
        (group, dot)
        if suits and scales.shape == (*left.shape[:-1], 1) == (*codes.shape[:-1], 1)
        else (0, None)
    )


def _split_tile(contraction: Contraction, machine: CpuMachine, knobs: Knobs) -> MatrixTile | None:
    """Six products on a matrix unit are about twice as fast as one with FMAs."""
    unit = next((each for each in machine.instructions if each.is_matrix and each.left is DType.bf16), None)
    if not unit or contraction.dtype is not DType.f32 or instruction_for(contraction, machine).depth > 1:
        return None
    is_large = min(planned(each, FEW_ROWS) for each in (contraction.depth, contraction.columns)) >= FEW_ROWS
    if not knobs.switch("splits", is_large and planned(contraction.rows, FEW_ROWS) >= splitting.LEAST_ROWS):
        return None
    is_whole = contraction.right.dtype is DType.bf16 or contraction.stored.dtype.size == 1
    return MatrixTile.of(unit, 2 * SIDE, (splitting.PIECES, 1 if is_whole else splitting.PIECES))


def is_heavy(contraction: Contraction, machine: CpuMachine) -> bool:
    """Elements are counted as the left operand's, so that storing the weights narrower changes no choice."""
    size = estimate(contraction.right.type.count) * contraction.left.dtype.size
    return size > machine.l2_bytes // 8 and contraction.batches == 1


def keeps_rows_together(contraction: Contraction, machine: CpuMachine, rows: Dim) -> bool:
    """Each block of rows reads all the weights. With few rows, that costs more than uneven work does."""
    has_panels = estimate(contraction.columns) >= 2 * machine.cores * machine.lanes(contraction.dtype)
    return is_heavy(contraction, machine) and has_panels and at_most(rows, FEW_ROWS)


def row_blocks(
    rows: Dim, tile_rows: int, most_rows: int, others: Dim, machine: CpuMachine, knobs: Knobs
) -> int:
    """The height of even blocks of rows, each of which makes `others` workgroups.

    A few workgroups for each core let the faster ones take over from the slower. Where sizes are dynamic,
    this is only the most: `even_blocks` cuts them during the run.
    """
    count = planned(rows, most_rows)

    def height(blocks: int) -> int:
        return -(-count // (blocks * tile_rows)) * tile_rows

    options = [each * tile_rows for each in BLOCK_TILES]
    if isinstance(rows, int):
        options = [height(-(-count // each)) for each in options]
    if not (isinstance(rows, int) and isinstance(others, int)):
        return knobs.choose("block_rows", -(-min(count, most_rows) // tile_rows) * tile_rows, options)
    blocks = max(-(-count // most_rows), -(-4 * machine.cores // max(others, 1)))
    return knobs.choose("block_rows", height(blocks), options)


def schedule_contraction(group: Group, machine: CpuMachine, knobs: Knobs) -> ContractionSchedule:
    contraction = Contraction(group.anchors[0])
    scaled_group, dot = _scaled_groups(contraction, machine)
    split = None if dot else _split_tile(contraction, machine, knobs)
    tile = (
        RegisterTile(split.rows // 4, split.vectors, split.lanes, multiply_add(contraction.dtype))
        if split
        else choose_tile(contraction, machine, knobs, dot)
    )
    size = 1 if tile.instruction.right is DType.i16 and tile.interleave > 1 else tile.instruction.right.size
    height, form = (split or tile).rows, format_of(contraction)
    depth = max(estimate(contraction.depth), 1)
    panels = contraction.batches * ceil_div(contraction.columns, tile.columns)
    weights_stay_cached = depth * estimate(contraction.columns) * size <= machine.l2_bytes // 4
    most_rows, is_constant = MAX_BLOCK_ROWS, contraction.has_constant_weights
    is_widened = contraction.right.dtype.size < size or contraction.stored.dtype.size == 1 < size or form
    if weights_stay_cached and is_constant and not is_widened:
        # Nothing is gained by tall blocks, and short ones keep their staged rows and results close by.
        most_rows = max(
            SHORT_BLOCK_BYTES // ((depth + estimate(contraction.columns)) * size), min(4 * height, 64)
        )
    if keeps_rows_together(contraction, machine, contraction.rows):
        most_rows, panels = FEW_ROWS, 4 * machine.cores
    if split:  # A block's pieces stay in the cache while all panels pass.
        most_rows = min(most_rows, max(machine.l2_bytes // (4 * splitting.PIECES * depth), 2 * height))
    block_rows = row_blocks(contraction.rows, height, min(most_rows, MAX_BLOCK_ROWS), panels, machine, knobs)
    panel_kib = (CACHED_PANEL_BYTES if weights_stay_cached and is_constant else PANEL_BYTES) >> 10
    panel_bytes = knobs.choose("panel_kib", panel_kib, (8, 16, 24, 32, 64, 128, 256, 512)) << 10
    step = math.lcm(tile.lanes, 4, (split or tile).multiple, RUN if form else 1, scaled_group or 1)
    block_depth = max(panel_bytes // (tile.columns * size) // step, 1) * step
    if contraction.dtype.is_float and not at_most(contraction.depth, MAX_CHAIN):
        block_depth = min(block_depth, max(2 * LONGEST_CHAIN * tile.interleave // step, 1) * step)
    stages_left, run = knobs.switch("stages_left", False), 0
    stages_left |= bool(split) and not has_contiguous_rows(group, contraction)
    is_direct = contraction.left.dtype is tile.instruction.left and not stages_left
    is_direct &= not (split or form or tile.instruction.is_matrix)
    streams = is_constant and is_heavy(contraction, machine) and not tile.instruction.is_matrix
    streams &= not form or contraction.depth % RUN == 0
    if is_direct and not is_left_in_place(group, contraction, tile):
        run = run_length(group, contraction, block_depth, tile.interleave)
    if run:
        step, block_depth = run, max(block_depth // run, 1) * run
    if isinstance(contraction.depth, int):
        block_depth = -(-depth // (-(-depth // block_depth) * step)) * step
    return ContractionSchedule(
        tile,
        block_rows,
        block_depth,
        knobs.switch("panels_outermost", False, estimate(contraction.columns) > tile.columns),
        stages_left,
        knobs.switch("prefetches", is_constant or is_heavy(contraction, machine)),
        min(STREAMED_ROWS, tile.rows) if streams else 0,
        Spread(4 * machine.cores, FEW_ROWS // 2 if is_heavy(contraction, machine) else 2 * tile.rows),
        run,
        split,
        scaled_group,
        machine.permutes and tile.lanes == TABLE_LANES,
    )


def predicted_cycles(group: Group, schedule: ContractionSchedule, machine: CpuMachine) -> float:
    """Of the busiest core."""
    contraction, tile = Contraction(group.anchors[0]), schedule.tile
    sizes = contraction.batches, contraction.rows, contraction.columns, contraction.depth
    batches, rows, columns, depth = (max(estimate(size), 1) for size in sizes)
    blocks, passes = -(-rows // schedule.block_rows), -(-depth // schedule.block_depth)
    steps = depth / tile.instruction.speed + CALL_STEPS * passes
    multiplying = steps * cycles_per_panel(min(rows, schedule.block_rows), tile)
    fetching = depth * tile.columns * contraction.stored.dtype.size / BYTES_PER_CYCLE / blocks
    rounds = -(-batches * blocks * -(-columns // tile.columns) // machine.cores)
    return rounds * (max(multiplying, fetching) if schedule.prefetches else multiplying + fetching)
