"""The analytical model that tiles a contraction for a GPU."""

from dataclasses import dataclass
from typing import Literal

from tilewright.base.symbolic import estimate
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.gpu.fragments import BlockTiling
from tilewright.kernels.gpu.machine import ACCESS_BYTES, GpuMachine, MatrixInstruction, power_of_two_above
from tilewright.kernels.gpu.tiles import Matrices
from tilewright.kernels.group import Group

BLOCKS = [
    # rows, columns, and the warps along each
    (128, 128, 2, 2),
    (128, 128, 4, 2),
    (128, 64, 4, 2),
    (64, 64, 2, 2),
    (32, 64, 2, 2),
    (64, 32, 4, 1),
    (32, 32, 2, 1),
    (16, 64, 1, 2),
    (16, 32, 1, 1),
]
DATA_REGISTERS = 200
"""Of a thread's 255, what accumulators, fragments and staged chunks may take. The rest hold addresses."""
MASKED_DATA_REGISTERS = 136
MIN_SPLIT_DEPTH = 256


@dataclass(frozen=True)
class ContractionSchedule:
    tiling: BlockTiling
    block_depth: int
    pipeline: Literal["none", "registers", "async"]
    stages: int
    """How many tiles of each operand are in shared memory at once."""
    pipelines_fragments: bool

    @property
    def shared_bytes(self) -> int:
        tiling = self.tiling
        tiles = (tiling.rows + tiling.columns) * self.block_depth * tiling.instruction.operand.size
        return max(self.stages * tiles, tiling.sums_bytes)


def instruction_for(product: Contraction, machine: GpuMachine) -> MatrixInstruction:
    return machine.instruction(product.right.dtype, product.dtype, product.tf32)


def least_depth(instruction: MatrixInstruction) -> int:
    return max(instruction.depth, ACCESS_BYTES // instruction.operand.size)


def workgroups(product: Contraction, rows: int, columns: int) -> int:
    counts = (
        estimate(product.batches),
        -(-estimate(product.rows) // rows),
        -(-estimate(product.columns) // columns),
    )
    return max(counts[0] * counts[1] * counts[2], 1)


def schedule_contraction(group: Group, machine: GpuMachine) -> ContractionSchedule:
    product = Contraction(group.anchors[0])
    instruction = instruction_for(product, machine)
    operands = Matrices.left(group, product), Matrices.right(group, product)
    is_async = machine.copies_async and all(m.is_plain(m.layout(instruction, 64, 64)) for m in operands)
    # A ragged edge or a window needs an address and a mask for each chunk. Whole tiles need one for all.
    is_whole = len(product.depth_shape) == 1 and all(m.extent % 128 == m.depth % 64 == 0 for m in operands)
    budget = (
        DATA_REGISTERS
        if is_async and is_whole and group.kernel.index_type.size == 4
        else MASKED_DATA_REGISTERS
    )
    is_fma = instruction.name == "fma"
    row_bytes = 128 if is_async and not is_fma else 64
    depth = max(estimate(product.depth), 1)
    block_depth = max(
        min(row_bytes // instruction.operand.size, power_of_two_above(depth)), least_depth(instruction)
    )
    steps = -(-depth // block_depth) if isinstance(product.depth, int) else 4

    def schedule(tiling: BlockTiling) -> ContractionSchedule:
        if steps == 1 or block_depth == instruction.depth:
            return ContractionSchedule(tiling, block_depth, "none", 1, pipelines_fragments=False)
        doubles = tiling.accumulator_registers + (3 if is_fma else 2) * tiling.fragment_registers <= budget
        if not is_async:
            return ContractionSchedule(tiling, block_depth, "registers", 2, doubles)
        # Two workgroups on a multiprocessor cover each other's barriers and epilogues.
        tile_bytes = (tiling.rows + tiling.columns) * row_bytes
        stages = max(min(machine.shared_bytes * 3 // 5 // tile_bytes, steps, 3 if tiling.rows > 64 else 4), 2)
        return ContractionSchedule(tiling, block_depth, "async", stages, doubles)

    def fits(tiling: BlockTiling) -> bool:
        registers = tiling.accumulator_registers + (1 if is_fma else 2) * tiling.fragment_registers
        small = tiling.accumulator_registers <= 64 or not is_fma
        whole = tiling.row_steps > 0 and tiling.column_steps > 0
        return (
            whole and small and registers <= budget and schedule(tiling).shared_bytes <= machine.shared_bytes
        )

    def time(tiling: BlockTiling) -> float:
        """For each step of depth, a block multiplies its area and loads its edges, in waves."""
        edge_cost = 16 if is_fma else 64
        waves = -(-workgroups(product, tiling.rows, tiling.columns) // machine.multiprocessors)
        idle_schedulers = max(128 / tiling.threads, 1) if waves == 1 else 1
        return (
            waves
            * idle_schedulers
            * (tiling.rows * tiling.columns + edge_cost * (tiling.rows + tiling.columns))
        )

    return schedule(min(filter(fits, (BlockTiling(instruction, *block) for block in BLOCKS)), key=time))


def depth_splits(product: Contraction, machine: GpuMachine) -> int:
    """A deep product with too few blocks to fill the GPU is cut along its depth."""
    if not all(
        isinstance(size, int) for size in (product.batches, product.rows, product.columns, product.depth)
    ):
        return 1
    blocks, depth = workgroups(product, 32, 64), estimate(product.depth)
    fitting = [
        splits
        for splits in (4, 8, 16)
        if blocks * splits <= 2 * machine.multiprocessors
        and depth % (splits * 32) == 0
        and depth // splits >= MIN_SPLIT_DEPTH
    ]
    return max(fitting, default=1)
