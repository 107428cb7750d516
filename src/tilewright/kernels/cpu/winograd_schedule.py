"""Whether Winograd's form of a convolution pays, and how to tile it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tilewright.base.dtypes import Array, DType
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import Dim, Shape, ceil_div, estimate, product, round_up
from tilewright.ir import primitives as p
from tilewright.ir import winograd
from tilewright.ir.folding import as_weight
from tilewright.ir.tensor import Tensor
from tilewright.ir.weights import Weight
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.cpu.contraction_schedule import (
    BLOCK_TILES,
    BYTES_PER_CYCLE,
    best_tile,
    cycles_per_panel,
)
from tilewright.kernels.cpu.machine import CpuMachine
from tilewright.kernels.cpu.microkernels import RegisterTile
from tilewright.kernels.group import Group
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


def schedule_winograd(group: Group, machine: CpuMachine, knobs: Knobs) -> WinogradSchedule:
    (result,) = group.anchors
    return plan_winograd(result.shape, result.operands[0].shape[-1], result.op.record.size, machine, knobs)


def predicted_winograd_cycles(group: Group, schedule: WinogradSchedule, machine: CpuMachine) -> float:
    (result,) = group.anchors
    return _cycles(result, result.op.record.size, schedule, machine) / machine.cores


def _multiplying(
    rows: int, depth: int, filters: int, tile: RegisterTile, passes: int, machine: CpuMachine
) -> float:
    weight_bytes = depth * filters * 4
    fetching = weight_bytes * (passes if weight_bytes > machine.l2_bytes // 2 else 1) / BYTES_PER_CYCLE
    return max(-(-filters // tile.columns) * depth * cycles_per_panel(rows, tile), fetching)


def _cycles(result: Tensor, size: int, schedule: WinogradSchedule, machine: CpuMachine) -> float:
    """Cores that share a block each transform it. A short depth pays for starting and storing each tile."""
    channels, filters, lanes = (
        estimate(result.operands[0].shape[-1]),
        estimate(result.shape[-1]),
        schedule.tile.lanes,
    )
    tiles, points = max(estimate(product(tile_counts(result.shape, size))), 1), (size + 2) ** 2
    blocks = -(-tiles // schedule.block_tiles)
    vectors = tiles * points * (-(-machine.cores // blocks) * -(-channels // lanes) + -(-filters // lanes))
    products = _multiplying(tiles, points * (channels + 4), filters, schedule.tile, blocks, machine)
    return products + vectors * CYCLES_PER_TRANSFORMED_VECTOR


def choose_winograd(direct: Contraction, machine: CpuMachine, knobs: Knobs) -> "WinogradForm | None":
    """The tile size with the fewest predicted cycles, unless direct convolution has fewer."""
    suits = direct.left.primitive == p.Window(1, (3, 3), (1, 1), (1, 1)) and len(direct.depth_shape) == 3
    suits &= direct.right.is_constant and not direct.batch_shape and direct.result.rank == 4
    if not suits or {direct.right.dtype, direct.result.dtype} != {DType.f32}:
        return None
    rows, filters = max(estimate(direct.rows), 1), estimate(direct.columns)

    def cycles(size: int) -> float:
        if size:
            plan = plan_winograd(direct.result.shape, direct.depth_shape[-1], size, machine, Knobs())
            return _cycles(direct.result, size, plan, machine)
        tile = best_tile(rows, filters, DType.f32, machine, Knobs())
        return _multiplying(rows, estimate(direct.depth), filters, tile, 1, machine)

    sizes = [0, *winograd.TRANSFORMS]
    size = knobs.choose("winograd", min(sizes, key=cycles), sizes)
    return WinogradForm(size) if size else None


@dataclass(frozen=True)
class WinogradForm:
    size: int

    def __call__(self, result: Tensor) -> Tensor:
        size, filters = self.size, as_weight(result.operands[1].op.record).weight
        (x,), (_, height, width, count) = result.operands[0].operands, result.shape
        extra = [
            round_up(wanted, size) + 2 - have
            for wanted, have in zip((height, width), x.shape[1:3], strict=True)
        ]

        def constant(shape: Shape, compute: Callable[[Array], Array]) -> Tensor:
            return x.builder.apply(
                p.Constant(TensorType(DType.f32, shape), Weight(filters.name, compute, [filters]))
            )

        rows = ((size + 2) ** 2 + 9) * x.shape[-1]
        constants = (
            constant((rows, count), partial(winograd.transform_filters, size)),
            constant(x.shape[-1:], winograd.channel_weights),
        )
        return x.pad((0,) * 4, (0, *extra, 0)).apply(p.Winograd(size, height, width), *constants)
