"""The analytical model that tiles a contraction for a GPU."""

import math
from dataclasses import dataclass, replace

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import estimate
from tilewright.ir.dialects.graph import Packing
from tilewright.ir.primitives import Attend, Contract, Dequantize, View
from tilewright.ir.tensor import Tensor
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.gpu.fragments import BlockTiling
from tilewright.kernels.gpu.long_sums import run_depth
from tilewright.kernels.gpu.machine import (
    ACCESS_BYTES,
    GpuMachine,
    MatrixInstruction,
    outer_products,
    power_of_two_above,
)
from tilewright.kernels.gpu.streams import StreamSchedule, streamed_rows
from tilewright.kernels.gpu.tiles import Matrices
from tilewright.kernels.group import Group
from tilewright.kernels.knobs import Knobs

BLOCKS = [
    # rows, columns, and the warps along each
    (128, 128, 2, 2),
    (128, 128, 4, 2),
    (128, 64, 4, 2),
    (128, 64, 2, 2),
    (64, 128, 2, 2),
    (64, 64, 2, 2),
    (64, 64, 4, 1),
    (32, 64, 2, 2),
    (64, 32, 4, 1),
    (32, 32, 2, 1),
    (16, 64, 1, 2),
    (16, 32, 1, 1),
]
PIPELINES = ("none", "registers", "async")
DATA_REGISTERS = 200
"""Of a thread's 255, what accumulators, fragments and staged chunks may take. The rest hold addresses."""
MASKED_DATA_REGISTERS = 136
MIN_SPLIT_DEPTH = 256
EDGE_COST = 64
"""Loading an element takes as long as this many multiplications on matrix units."""


@dataclass(frozen=True)
class ContractionSchedule:
    tiling: BlockTiling
    block_depth: int
    pipeline: str
    stages: int
    """How many tiles of each operand are in shared memory at once."""
    pipelines_fragments: bool

    @property
    def packing(self) -> Packing:
        return packing_for(self.tiling.instruction)


def packing_for(instruction: MatrixInstruction) -> Packing:
    """Bytes cannot be transposed as a fragment is loaded, so each column of such weights lies together."""
    return Packing(1, ACCESS_BYTES, ACCESS_BYTES) if instruction.operand.size == 1 else Packing()


def _is_exact_in_f16(operand: Tensor) -> bool:
    """As 8-bit floats are. The instructions that take those as they are keep too few bits of their sums."""
    while isinstance(operand.primitive, View) and len(operand.operands) == 1:
        (operand,) = operand.operands
    if not isinstance(operand.primitive, Dequantize):
        return False
    codes, *others = operand.operands
    return not others and codes.dtype.size == 1 and codes.dtype is not DType.f8e8m0fnu


def instruction_for(product: Contraction, machine: GpuMachine) -> MatrixInstruction:
    if product.dtype is DType.f32 and _is_exact_in_f16(product.left) and _is_exact_in_f16(product.right):
        return machine.instruction(DType.f16, DType.f32, tf32=False)
    operand = product.right if isinstance(product.result.primitive, Attend) else product.left
    return machine.instruction(operand.dtype, product.dtype, product.tf32, product.right.dtype)


def least_depth(instruction: MatrixInstruction) -> int:
    return max(instruction.depth, ACCESS_BYTES // instruction.operand.size)


def workgroups(product: Contraction, rows: int, columns: int) -> int:
    counts = (
        estimate(product.batches),
        -(-estimate(product.rows) // rows),
        -(-estimate(product.columns) // columns),
    )
    return max(counts[0] * counts[1] * counts[2], 1)


def predicted_time(product: Contraction, tiling: BlockTiling, machine: GpuMachine) -> float:
    """For each step of depth, a block multiplies its area and loads its edges, in waves."""
    edge_cost, slowness = (16, 8) if tiling.instruction.name == "fma" else (EDGE_COST, 1)
    waves = -(-workgroups(product, tiling.rows, tiling.columns) // machine.multiprocessors)
    idle_schedulers = max(128 / tiling.threads, 1) if waves == 1 else 1
    step = tiling.rows * tiling.columns + edge_cost * (tiling.rows + tiling.columns)
    return waves * idle_schedulers * slowness * step


def stream_time(product: Contraction, stream: StreamSchedule, machine: GpuMachine) -> float:
    """In the same units."""
    waves = -(-workgroups(product, stream.rows, stream.columns) // machine.multiprocessors)
    return waves * EDGE_COST * (stream.rows + stream.columns)


def schedule_contraction(group: Group, machine: GpuMachine, knobs: Knobs) -> ContractionSchedule:
    product = Contraction(group.anchors[0])
    instruction = instruction_for(product, machine)
    if instruction.name != "fma" and not knobs.switch("matrix_instruction", True):
        instruction = outer_products(product.dtype)
    operands = (Matrices.left(group, product), Matrices.right(group, product))
    is_fma = instruction.name == "fma"
    plain = [m.is_plain(m.layout(instruction, 64, 64)) for m in operands]
    if packing_for(instruction).width and product.right.is_constant and not product.right.primitive:
        plain[1] = product.depth % ACCESS_BYTES == 0  # As it will be once it is packed.
    is_plain = machine.copies_async and all(plain)
    depth, size = max(estimate(product.depth), 1), instruction.operand.size

    def depth_of(row_bytes: int) -> int:
        return max(min(row_bytes // size, power_of_two_above(depth)), least_depth(instruction))

    row_bytes = 128 if is_plain and not is_fma else max(64, 2 * instruction.depth * size)
    block_depth = knobs.choose("block_depth", depth_of(row_bytes), map(depth_of, (32, 64, 128)))
    steps = -(-depth // block_depth) if isinstance(product.depth, int) else 5
    kinds = [] if steps == 1 or block_depth == instruction.depth else range(2 + is_plain)
    pipeline = PIPELINES[knobs.choose("pipeline", max(kinds, default=0), kinds)]
    # A ragged edge or a window needs an address and a mask for each chunk. Whole tiles need one for all.
    is_whole = len(product.depth_shape) == 1 and all(
        m.extent % 128 == m.depth % max(block_depth, 64) == 0 for m in operands
    )
    is_lean = pipeline == "async" and is_whole and group.kernel.index_type.size == 4
    budget = DATA_REGISTERS if is_lean else MASKED_DATA_REGISTERS
    least_stages = 1 if pipeline == "none" else 2
    sums = 2 if run_depth(product.depth, instruction) else 1

    def tile_bytes(tiling: BlockTiling) -> int:
        return (tiling.rows + tiling.columns) * block_depth * size

    def registers(tiling: BlockTiling, fragments: int) -> int:
        staged = 0 if pipeline == "async" else tile_bytes(tiling) // 4 // tiling.threads
        return sums * tiling.accumulator_registers + fragments * tiling.fragment_registers + staged

    def fits(tiling: BlockTiling) -> bool:
        small = tiling.accumulator_registers <= 64 or not is_fma
        whole = tiling.row_steps > 0 and tiling.column_steps > 0
        shared = max(least_stages * tile_bytes(tiling), tiling.sums_bytes)
        return (
            whole
            and small
            and registers(tiling, 1 if is_fma else 2) <= budget
            and shared <= machine.shared_bytes
        )

    def tiling_of(block: tuple[int, int, int, int]) -> BlockTiling:
        """Matrix units need large blocks, even if their sums must then leave in halves."""
        whole = BlockTiling(instruction, *block)
        halves = whole.sums_bytes > machine.shared_bytes and not is_fma and whole.column_steps > 1
        return replace(whole, slabs=2) if halves else whole

    tilings = {n: tiling for n, block in enumerate(BLOCKS) if fits(tiling := tiling_of(block))}
    best = min(tilings, key=lambda n: predicted_time(product, tilings[n], machine))
    tiling, stages = tilings[knobs.choose("block", best, tilings)], least_stages
    if pipeline == "async":
        most = min(machine.shared_bytes // tile_bytes(tiling), steps, 5)
        wanted = min(most, 3 if tiling.rows > 64 else 4)
        stages = knobs.choose("stages", max(wanted, 2), range(2, most + 1))
    doubles = pipeline != "none" and registers(tiling, 3 if is_fma else 2) <= budget
    return ContractionSchedule(
        tiling, block_depth, pipeline, stages, knobs.switch("pipelines_fragments", doubles, doubles)
    )


@dataclass(frozen=True)
class SplitDepth:
    """A batch of shallower products, which the next kernel sums in a fixed order."""

    splits: int

    def __call__(self, result: Tensor) -> Tensor:
        product, splits = Contraction(result), self.splits
        left = product.left.reshape((*product.row_shape, splits, product.depth // splits)).move_axis(-2, 0)
        right = product.right.reshape((splits, product.depth // splits, product.columns))
        parts = left.apply(Contract(1, product.dtype, product.tf32), right)
        return parts.reduce("add", [0]).reshape(result.shape).cast(result.dtype)


def choose_split(product: Contraction, machine: GpuMachine, knobs: Knobs) -> SplitDepth | None:
    """A deep product with too few blocks to fill the GPU is cut along its depth."""
    if product.batch_shape or not isinstance(depth := product.depth, int):
        return None
    possible = [splits for splits in (2, 4, 8, 16) if depth % (splits * 32) == 0]
    rows = streamed_rows(product)  # A stream's threads share the depth already, so its strips count for more.
    block = (rows, 4) if rows else (32, 64)
    blocks = workgroups(product, *block) if isinstance(product.rows * product.columns, int) else math.inf
    gainful = [
        splits
        for splits in possible
        if splits > 2
        and blocks * splits <= 2 * machine.multiprocessors
        and depth // splits >= MIN_SPLIT_DEPTH
    ]
    splits = knobs.choose("splits", max(gainful, default=1), [1, *possible])
    return SplitDepth(splits) if splits > 1 else None
