"""The analytical model that tiles a contraction for a CPU."""

from dataclasses import dataclass

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, at_most, bounds, estimate
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.cpu.instructions import Instruction, multiply_add
from tilewright.kernels.cpu.machine import CpuMachine
from tilewright.kernels.cpu.microkernels import RegisterTile
from tilewright.kernels.group import Group
from tilewright.kernels.knobs import Knobs
from tilewright.kernels.sums import LONGEST_CHAIN

MAX_TILE_ROWS = 8
"""Each row of A takes an address register."""

PANEL_BYTES = 32 << 10
"""Of a panel at a time. Each piece prefetches the next, so a kernel waits only for its first. On Ice Lake
this ran ResNet-50 6% faster than 320 KiB, and 3% faster than 24 KiB."""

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
    tile: RegisterTile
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


def accumulators_fit(rows: int, vectors: int, registers: int) -> bool:
    """One register is kept for the broadcast of A and one for each vector of B."""
    return rows * vectors + vectors + 1 <= registers


def cycles_per_step(rows: int, vectors: int) -> float:
    """Two FMAs and two loads issue in a cycle, an FMA takes four, and loads are never quite hidden."""
    loads = rows + vectors
    return max(rows * vectors / 2, loads / 2, 4) + loads / 16


def cycles_per_panel(rows: int, tile: RegisterTile) -> float:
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
    registers = machine.registers - (not instruction.accumulates)

    def heights(vectors: int, most: int) -> list[int]:
        return [each for each in range(1, min(rows, most) + 1) if accumulators_fit(each, vectors, registers)]

    def cycles(shape: tuple[int, int]) -> float:
        return -(-columns // (shape[1] * lanes * sharers)) * cycles_per_panel(
            rows, RegisterTile(*shape, lanes, 1, instruction)
        )

    shapes = [(height, vectors) for vectors in range(1, 6) for height in heights(vectors, MAX_TILE_ROWS)]
    widths = [each for each in range(1, 9) if heights(each, 1) and (each - 1) * lanes < columns]
    vectors = knobs.choose("vectors", min(shapes, key=cycles)[1], widths)
    height = min(heights(vectors, MAX_TILE_ROWS), key=lambda each: cycles((each, vectors)))
    height = knobs.choose("rows", height, heights(vectors, 14))
    # Narrow vectors do so little in a step that the loop's own instructions would crowd them out.
    unroll = knobs.choose("unroll", 1 if machine.vector_bytes >= 64 else 2, (1, 2, 4))
    return RegisterTile(height, vectors, lanes, unroll, instruction)


def choose_tile(contraction: Contraction, machine: CpuMachine, knobs: Knobs) -> RegisterTile:
    """It gives the same answer before and after the weights are packed."""
    types, run = (contraction.left.dtype, contraction.right.dtype), contraction.depth_shape[-1]
    fitting = (each for each in machine.instructions if each.takes(*types) and run % each.depth == 0)
    instruction = (
        next(fitting, None) if contraction.has_constant_weights and contraction.is_quantised else None
    )
    rows, columns = max(estimate(contraction.rows), 1), max(estimate(contraction.columns), 1)
    fewest_rows = int(max(bounds(contraction.rows)[0], 0))  # A difference of symbols has no lower bound.
    sharers = machine.cores if keeps_rows_together(contraction, machine, fewest_rows) else 1
    return best_tile(rows, columns, contraction.dtype, machine, knobs, instruction, sharers)


def is_heavy(contraction: Contraction, machine: CpuMachine) -> bool:
    """Elements are counted as the left operand's, so that storing the weights narrower changes no choice."""
    size = estimate(contraction.right.type.count) * contraction.left.dtype.size
    return size > machine.l2_bytes // 8 and contraction.batches == 1


def keeps_rows_together(contraction: Contraction, machine: CpuMachine, rows: Dim) -> bool:
    """Each block of rows reads all the weights. With few rows, that costs more than uneven work does."""
    has_panels = estimate(contraction.columns) >= 2 * machine.cores * machine.lanes(contraction.dtype)
    return is_heavy(contraction, machine) and has_panels and at_most(rows, FEW_ROWS)


def row_blocks(
    rows: Dim, tile_rows: int, most_rows: int, others: int, machine: CpuMachine, knobs: Knobs
) -> int:
    """The height of even blocks of rows, each of which makes `others` workgroups.

    A few workgroups for each core let the faster ones take over from the slower.
    """
    count = max(estimate(rows), 1)

    def height(blocks: int) -> int:
        return -(-count // (blocks * tile_rows)) * tile_rows

    options = [each * tile_rows for each in BLOCK_TILES]
    if isinstance(rows, int):
        options = [height(-(-count // each)) for each in options]
    blocks = max(-(-count // most_rows), -(-4 * machine.cores // max(others, 1)))
    return knobs.choose("block_rows", height(blocks), options)


def schedule_contraction(group: Group, machine: CpuMachine, knobs: Knobs) -> ContractionSchedule:
    contraction = Contraction(group.anchors[0])
    tile = choose_tile(contraction, machine, knobs)
    size = 1 if tile.interleave > 1 else contraction.dtype.size
    depth = max(estimate(contraction.depth), 1)
    panels = estimate(contraction.batches) * -(-estimate(contraction.columns) // tile.columns)
    weights_stay_cached = depth * estimate(contraction.columns) * size <= machine.l2_bytes // 4
    most_rows, is_constant = MAX_BLOCK_ROWS, contraction.has_constant_weights
    if weights_stay_cached and is_constant:
        # Nothing is gained by tall blocks, and short ones keep their staged rows and results close by.
        most_rows = max(SHORT_BLOCK_BYTES // ((depth + estimate(contraction.columns)) * size), 4 * tile.rows)
    if keeps_rows_together(contraction, machine, contraction.rows):
        most_rows, panels = FEW_ROWS, 4 * machine.cores
    block_rows = row_blocks(
        contraction.rows, tile.rows, min(most_rows, MAX_BLOCK_ROWS), panels, machine, knobs
    )
    panel_bytes = knobs.choose("panel_kib", PANEL_BYTES >> 10, (8, 16, 24, 32, 64, 128, 256, 512)) << 10
    step = max(tile.lanes, 4)
    block_depth = max(panel_bytes // (tile.columns * size) // step, 1) * step
    if contraction.dtype.is_float and not at_most(contraction.depth, MAX_CHAIN):
        block_depth = min(block_depth, 2 * LONGEST_CHAIN)
    if isinstance(contraction.depth, int):
        block_depth = -(-depth // (-(-depth // block_depth) * step)) * step
    return ContractionSchedule(
        tile,
        block_rows,
        block_depth,
        knobs.switch("panels_outermost", False, estimate(contraction.columns) > tile.columns),
        knobs.switch("stages_left", False),
        knobs.switch("prefetches", is_constant or is_heavy(contraction, machine)),
        min(STREAMED_ROWS, tile.rows) if is_constant and is_heavy(contraction, machine) else 0,
    )


def predicted_cycles(group: Group, schedule: ContractionSchedule, machine: CpuMachine) -> float:
    """Of the busiest core."""
    contraction, tile = Contraction(group.anchors[0]), schedule.tile
    sizes = contraction.batches, contraction.rows, contraction.columns, contraction.depth
    batches, rows, columns, depth = (max(estimate(size), 1) for size in sizes)
    blocks, passes = -(-rows // schedule.block_rows), -(-depth // schedule.block_depth)
    steps = depth / tile.interleave + CALL_STEPS * passes
    multiplying = steps * cycles_per_panel(min(rows, schedule.block_rows), tile)
    fetching = depth * tile.columns * contraction.stored.dtype.size / BYTES_PER_CYCLE / blocks
    rounds = -(-batches * blocks * -(-columns // tile.columns) // machine.cores)
    return rounds * (max(multiplying, fetching) if schedule.prefetches else multiplying + fetching)
