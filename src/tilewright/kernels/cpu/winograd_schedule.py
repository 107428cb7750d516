"""Whether Winograd's form of a convolution pays, and how to tile it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tilewright.base.dtypes import Array, DType
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import Dim, Shape, ceil_div, estimate, product, round_up, variables
from tilewright.ir import primitives as p
from tilewright.ir.folding import as_weight
from tilewright.ir.tensor import Tensor
from tilewright.ir.weights import Weight
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.cpu.contraction_schedule import (
    BLOCK_TILES,
    BYTES_PER_CYCLE,
    FEW_ROWS,
    best_tile,
    cycles_per_panel,
    instruction_for,
)
from tilewright.kernels.cpu.loops import Spread, planned
from tilewright.kernels.cpu.machine import CpuMachine
from tilewright.kernels.cpu.microkernels import RegisterTile
from tilewright.kernels.cpu.winograd_matrices import TRANSFORMS, channel_weights, transform_filters
from tilewright.kernels.group import Group
from tilewright.kernels.knobs import Knobs

CYCLES_PER_TRANSFORMED_VECTOR = 6


@dataclass(frozen=True)
class WinogradSchedule:
    tile: RegisterTile
    block_tiles: int
    spread: Spread


def tile_counts(shape: Shape, size: int) -> Shape:
    return shape[0], ceil_div(shape[1], size), ceil_div(shape[2], size)


def plan_winograd(
    shape: Shape, channels: Dim, size: int, machine: CpuMachine, knobs: Knobs
) -> WinogradSchedule:
    tiles, filters = planned(product(tile_counts(shape, size)), FEW_ROWS), estimate(shape[-1])
    tile, point_bytes = best_tile(tiles, filters, DType.f32, machine, knobs), (size + 2) ** 2 * 4
    panels, weight_bytes = -(-filters // tile.columns), point_bytes * estimate(channels) * filters
    # Blocks are small if the weights can then stay cached beside them. Otherwise they share weights widely.
    room = machine.l2_bytes // 4 if weight_bytes <= machine.l2_bytes // 2 else machine.l2_bytes
    most = max(room // (point_bytes * (estimate(channels) + tile.columns)), 2 * tile.rows)
    blocks = -(-tiles // most)
    while blocks * panels % machine.cores and blocks * panels < 4 * machine.cores:
        blocks += 1
    options = [min(count * tile.rows, tiles) for count in BLOCK_TILES if count <= 16]
    most = most if variables(*shape) else -(-tiles // blocks)
    return WinogradSchedule(
        tile, knobs.choose("block_rows", most, options), Spread(2 * machine.cores, 2 * tile.rows)
    )


def schedule_winograd(group: Group, machine: CpuMachine, knobs: Knobs) -> WinogradSchedule:
    (result,) = group.anchors
    return plan_winograd(result.shape, result.operands[0].shape[-1], result.op.record.size, machine, knobs)


def predicted_winograd_cycles(group: Group, schedule: WinogradSchedule, machine: CpuMachine) -> float:
    (result,) = group.anchors
    return (
        _cycles(
            result.shape, estimate(result.operands[0].shape[-1]), result.op.record.size, schedule, machine
        )
        / machine.cores
    )


def _multiplying(
    rows: int,
    depth: int,
    filters: int,
    tile: RegisterTile,
    passes: float,
    machine: CpuMachine,
    speed: int = 1,
) -> float:
    weight_bytes = depth * filters * 4
    fetching = weight_bytes * (passes if weight_bytes > machine.l2_bytes // 2 else 1) / BYTES_PER_CYCLE
    return max(-(-filters // tile.columns) * depth * cycles_per_panel(rows, tile) / speed, fetching)


def _cycles(shape: Shape, channels: int, size: int, schedule: WinogradSchedule, machine: CpuMachine) -> float:
    """Cores that share a block each transform it. A short depth pays for starting and storing each tile."""
    filters, lanes = estimate(shape[-1]), schedule.tile.lanes
    tiles, points = max(estimate(product(tile_counts(shape, size))), 1), (size + 2) ** 2
    blocks = -(-tiles // schedule.block_tiles)
    vectors = tiles * points * (-(-machine.cores // blocks) * -(-channels // lanes) + -(-filters // lanes))
    products = _multiplying(tiles, points * (channels + 4), filters, schedule.tile, blocks, machine)
    return products + vectors * CYCLES_PER_TRANSFORMED_VECTOR


def choose_winograd(direct: Contraction, machine: CpuMachine, knobs: Knobs) -> "WinogradForm | None":
    """The tile size with the fewest predicted cycles, unless direct convolution has fewer.

    For an image of dynamic size, it is the one that loses least over a small image and a large one.
    """
    window = direct.left.primitive
    if not isinstance(window, p.Window) or window.axis != 1 or len(window.sizes) not in (2, 3):
        return None
    suits = (window.sizes[-2:], window.strides[-2:], window.dilations[-2:]) == ((3, 3), (1, 1), (1, 1))
    suits &= len(direct.depth_shape) == len(window.sizes) + 1 == direct.result.rank - 1
    suits &= direct.stored.is_constant and not direct.batch_shape
    if not suits or direct.result.dtype is not DType.f32 or direct.left.dtype.computed_as is not DType.f32:
        return None
    *outer, height, width, filters = direct.result.shape
    images, channels = product(n if isinstance(n, int) else 1 for n in outer), estimate(direct.depth) // 9

    def cycles(size: int, scale: float) -> float:
        sides = (n if isinstance(n, int) else max(int(estimate(n) * scale), 4) for n in (height, width))
        shape = images, *sides, filters
        if size:
            return _cycles(
                shape, channels, size, plan_winograd(shape, channels, size, machine, Knobs()), machine
            )
        rows = max(estimate(product(shape[:-1])), 1)
        tile = best_tile(rows, estimate(filters), DType.f32, machine, Knobs())
        speed, narrowing = instruction_for(direct, machine).speed, 4 // direct.stored.dtype.size
        return _multiplying(rows, 9 * channels, estimate(filters), tile, 1 / narrowing, machine, speed)

    sizes, scales = [0, *TRANSFORMS], (0.5, 2) if variables(height, width) else (1,)
    best = min(sizes, key=lambda size: math.prod(cycles(size, scale) for scale in scales))
    size = knobs.choose("winograd", best, sizes)
    return WinogradForm(size) if size else None


@dataclass(frozen=True)
class WinogradForm:
    """In three dimensions, the taps of the first count as further channels."""

    size: int

    def __call__(self, result: Tensor) -> Tensor:
        (x,), window = result.operands[0].operands, result.operands[0].op.record
        x = x if x.dtype is DType.f32 else x.apply(p.Dequantize())
        filters = Contraction(result).stored.cast(DType.f32)
        if len(window.sizes) == 2:
            return self._of_images(x, filters, result.shape)
        frames = x.apply(p.Window(1, window.sizes[:1], window.strides[:1], window.dilations[:1])).move_axis(
            2, -2
        )
        images = frames.reshape((product(frames.shape[:2]), *frames.shape[2:4], product(frames.shape[4:])))
        by_tap = filters.reshape((window.sizes[0], 9, x.shape[-1], result.shape[-1])).move_axis(0, 1)
        shape = images.shape[0], *result.shape[2:]
        return self._of_images(images, by_tap.reshape(filters.shape), shape).reshape(result.shape)

    def _of_images(self, x: Tensor, weights: Tensor, shape: Shape) -> Tensor:
        size, filters, (_, height, width, count) = self.size, as_weight(weights.op.record).weight, shape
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
            constant((rows, count), partial(transform_filters, size)),
            constant(x.shape[-1:], channel_weights),
        )
        return x.pad((0,) * 4, (0, *extra, 0)).apply(p.Winograd(size, height, width), *constants)
