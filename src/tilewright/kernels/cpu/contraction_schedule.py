"""The analytical model that tiles a contraction for a CPU."""

from dataclasses import dataclass

from tilewright.base.symbolic import Dim, estimate
from tilewright.ir import primitives as p
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.cpu.machine import CpuMachine, Dot
from tilewright.kernels.cpu.microkernels import RegisterTile

MAX_TILE_ROWS = 8
"""Each row of A takes an address register."""

PANEL_BYTES = 32 << 10
"""Of a panel at a time. Each piece prefetches the next, so a kernel waits only for its first. On Ice Lake
this ran ResNet-50 6% faster than 320 KiB, and 3% faster than 24 KiB."""

MAX_BLOCK_ROWS = 192
"""With this many rows for each pass over the weights, even weights in main memory arrive in time."""


@dataclass(frozen=True)
class ContractionSchedule:
    tile: RegisterTile
    block_rows: int
    """A workgroup computes this many rows of one panel of `tile.columns`."""
    block_depth: int
    """This much of a panel stays in cache while all the block's rows pass over it."""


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
    lanes: int,
    machine: CpuMachine,
    height: int | None = None,
    width: int | None = None,
    dot: Dot | None = None,
) -> RegisterTile:
    candidates = [
        # Narrow vectors do so little in a step that the loop's own instructions would crowd them out.
        RegisterTile(each, vectors, lanes, 1 if machine.vector_bytes >= 64 else 2, dot)
        for vectors in ([width // lanes] if width else range(1, 6))
        for each in ([height] if height else range(1, min(rows, MAX_TILE_ROWS) + 1))
        if accumulators_fit(each, vectors, machine.registers - bool(dot and not dot.accumulates))
    ]
    return min(candidates, key=lambda tile: -(-columns // tile.columns) * cycles_per_panel(rows, tile))


def choose_tile(contraction: Contraction, machine: CpuMachine, rows: int | None = None) -> RegisterTile:
    """With `rows`, only the width is chosen."""
    left, right, dot = contraction.left, contraction.right, machine.dot
    is_constant = isinstance(right.primitive, p.Constant | p.Literal | p.Unpack)
    suits = dot and dot.takes(left.dtype, right.dtype) and contraction.depth_shape[-1] % dot.depth == 0
    dot = dot if suits and is_constant and contraction.is_quantised else None
    width = (
        estimate(contraction.packed.shape[-1]) // (dot.depth if dot else 1) if contraction.packed else None
    )
    all_rows, columns = max(estimate(contraction.rows), 1), max(estimate(contraction.columns), 1)
    return best_tile(all_rows, columns, machine.lanes(contraction.dtype), machine, rows, width, dot)


def row_blocks(rows: Dim, tile_rows: int, most_rows: int, others: int, machine: CpuMachine) -> int:
    """The height of even blocks of rows, each of which makes `others` workgroups.

    A few workgroups for each core let the faster ones take over from the slower.
    """
    count = max(estimate(rows), 1)
    blocks = max(-(-count // most_rows), -(-4 * machine.cores // max(others, 1)))
    return -(-count // (blocks * tile_rows)) * tile_rows


def schedule_contraction(contraction: Contraction, machine: CpuMachine) -> ContractionSchedule:
    tile = choose_tile(contraction, machine)
    size = 1 if tile.dot else contraction.dtype.size
    depth = max(estimate(contraction.depth), 1)
    panels = estimate(contraction.batches) * -(-estimate(contraction.columns) // tile.columns)
    weights_stay_cached = depth * estimate(contraction.columns) * size <= machine.l2_bytes // 4
    most_rows = max(machine.l2_bytes // 4 // (depth * size), 1) if weights_stay_cached else MAX_BLOCK_ROWS
    block_rows = row_blocks(contraction.rows, tile.rows, min(most_rows, MAX_BLOCK_ROWS), panels, machine)
    most_depth = PANEL_BYTES // (tile.columns * size)
    if not isinstance(contraction.depth, int):
        return ContractionSchedule(tile, block_rows, most_depth // tile.lanes * tile.lanes)
    depth_blocks = -(-depth // most_depth)
    return ContractionSchedule(tile, block_rows, -(-depth // (depth_blocks * tile.lanes)) * tile.lanes)
