"""Whether Winograd's form of a convolution pays, and how to tile it."""

from dataclasses import dataclass

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, Shape, ceil_div, estimate, product
from tilewright.ir import primitives as p
from tilewright.ir import winograd
from tilewright.ir.tensor import Tensor
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.cpu.contraction_schedule import (
    BLOCK_TILES,
    BYTES_PER_CYCLE,
    best_tile,
    cycles_per_panel,
)
from tilewright.kernels.cpu.machine import CpuMachine
from tilewright.kernels.cpu.microkernels import RegisterTile
from tilewright.kernels.knobs import Knobs

CYCLES_PER_TRANSFORMED_VECTOR = 6


@dataclass(frozen=True)
class WinogradSchedule:
    tile: RegisterTile
    block_tiles: int


def tile_counts(shape: Shape, size: int) -> Shape:
    return shape[0], ceil_div(shape[1], size), ceil_div(shape[2], size)


def plan_winograd(
    shape: Shape, channels: Dim, size: int, machine: CpuMachine, knobs: Knobs
) -> WinogradSchedule:
    tiles, filters = max(estimate(product(tile_counts(shape, size))), 1), estimate(shape[-1])
    tile, point_bytes = best_tile(tiles, filters, DType.f32, machine, knobs), (size + 2) ** 2 * 4
    panels, weight_bytes = -(-filters // tile.columns), point_bytes * estimate(channels) * filters
    # Blocks are small if the weights can then stay cached beside them. Otherwise they share weights widely.
    room = machine.l2_bytes // 4 if weight_bytes <= machine.l2_bytes // 2 else machine.l2_bytes
    most = max(room // (point_bytes * (estimate(channels) + tile.columns)), 2 * tile.rows)
    blocks = -(-tiles // most)
    while blocks * panels % machine.cores and blocks * panels < 4 * machine.cores:
        blocks += 1
    options = [min(count * tile.rows, tiles) for count in BLOCK_TILES if count <= 16]
    return WinogradSchedule(tile, knobs.choose("block_rows", -(-tiles // blocks), options))


def schedule_winograd(result: Tensor, machine: CpuMachine, knobs: Knobs) -> WinogradSchedule:
    return plan_winograd(result.shape, result.operands[0].shape[-1], result.op.record.size, machine, knobs)


def _multiplying(
    rows: int, depth: int, filters: int, tile: RegisterTile, passes: int, machine: CpuMachine
) -> float:
    weight_bytes = depth * filters * 4
    fetching = weight_bytes * (passes if weight_bytes > machine.l2_bytes // 2 else 1) / BYTES_PER_CYCLE
    return max(-(-filters // tile.columns) * depth * cycles_per_panel(rows, tile), fetching)


def winograd_cycles(direct: Contraction, size: int, schedule: WinogradSchedule, machine: CpuMachine) -> float:
    """Cores that share a block each transform it. A short depth pays for starting and storing each tile."""
    channels, filters, lanes = estimate(direct.depth_shape[-1]), estimate(direct.columns), schedule.tile.lanes
    tiles, points = max(estimate(product(tile_counts(direct.result.shape, size))), 1), (size + 2) ** 2
    blocks = -(-tiles // schedule.block_tiles)
    vectors = tiles * points * (-(-machine.cores // blocks) * -(-channels // lanes) + -(-filters // lanes))
    products = _multiplying(tiles, points * (channels + 4), filters, schedule.tile, blocks, machine)
    return products + vectors * CYCLES_PER_TRANSFORMED_VECTOR


def winograd_size(direct: Contraction, machine: CpuMachine, knobs: Knobs) -> int:
    """The tile size with the fewest predicted cycles, or 0 for direct convolution."""
    suits = direct.left.primitive == p.Window(1, (3, 3), (1, 1), (1, 1)) and len(direct.depth_shape) == 3
    suits &= (
        isinstance(direct.right.primitive, p.Constant) and not direct.batch_shape and direct.result.rank == 4
    )
    if not suits or {direct.right.dtype, direct.result.dtype} != {DType.f32}:
        return 0
    rows, filters = max(estimate(direct.rows), 1), estimate(direct.columns)

    def cycles(size: int) -> float:
        if size:
            plan = plan_winograd(direct.result.shape, direct.depth_shape[-1], size, machine, Knobs())
            return winograd_cycles(direct, size, plan, machine)
        tile = best_tile(rows, filters, DType.f32, machine, Knobs())
        return _multiplying(rows, estimate(direct.depth), filters, tile, 1, machine)

    sizes = [0, *winograd.TRANSFORMS]
    return knobs.choose("winograd", min(sizes, key=cycles), sizes)
