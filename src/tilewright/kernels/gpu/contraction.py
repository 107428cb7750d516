"""Matrix products and implicit-GEMM convolutions: block, warp and instruction tiles, over two depth loops."""

from collections.abc import Callable, Sequence
from functools import partial

from tilewright.base.symbolic import ceil_div
from tilewright.ir.dialects.tile import Placement
from tilewright.kernels.builder import Buffer
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.gpu.contraction_schedule import ContractionSchedule
from tilewright.kernels.gpu.fragments import BlockProduct, shared_tile
from tilewright.kernels.gpu.long_sums import run_depth, runs_of
from tilewright.kernels.gpu.tiles import InFlight, Matrices, SharedTile, TileCopy, decoding_of
from tilewright.kernels.group import Group
from tilewright.kernels.values import Value


def generate_contraction(group: Group, schedule: ContractionSchedule) -> None:
    kernel, product, tiling = group.kernel, Contraction(group.anchors[0]), schedule.tiling
    batch, row_block, column_block = kernel.grid(
        product.batches, ceil_div(product.rows, tiling.rows), ceil_div(product.columns, tiling.columns)
    )
    first_row, first_column = row_block * tiling.rows, column_block * tiling.columns
    thread = kernel.thread(tiling.threads)
    block = BlockProduct(kernel, tiling, thread)
    sides = [
        ("A", Matrices.left(group, product), tiling.rows, first_row),
        ("B", Matrices.right(group, product), tiling.columns, first_column),
    ]
    depth = schedule.block_depth
    steps, length = ceil_div(product.depth, depth), run_depth(product.depth, tiling.instruction) // depth
    for run in runs_of(kernel, steps, length, block.totals.values()):
        for turn in kernel.pipeline("depth", run.count):
            copies, first_depth = {}, run.step(turn) * depth
            for name, source, extent, first in sides:
                layout = source.layout(tiling.instruction, extent, depth)
                target = shared_tile(kernel, layout, f"{name} shared")
                copies[name] = TileCopy(source, target, thread, batch, first, first_depth)
            _copy(copies, schedule)
            _multiply(block, copies["A"].tile, copies["B"].tile, schedule)
    block.finish(group, product, batch, first_row, first_column)


def _copy(copies: dict[str, TileCopy], schedule: ContractionSchedule) -> None:
    for number, (name, copy) in enumerate(copies.items()):
        kernel = copy.tile.buffer.kernel
        if schedule.pipeline == "registers":
            # Both loads start first, and the previous tile is multiplied while they are on their way.
            load, store = _through_registers(copy, f"{name} registers")
            with kernel.statement(f"{name} to registers", stage=0, order=number):
                load()
            with kernel.statement(f"{name} to shared", stage=0, order=3 + number):
                store()
        else:
            with kernel.statement(f"copy {name} to shared", stage=0, order=number):
                copy.asynchronously() if schedule.pipeline == "async" else copy.directly()


def _through_registers(copy: TileCopy, name: str) -> tuple[Callable[[], None], Callable[[], None]]:
    if decoding_of(copy.source.tensor):
        codes = InFlight(copy.source.group, copy.transfers, name)
        return codes.to_registers, codes.from_registers
    registers = copy.registers(name)
    return partial(copy.to_registers, registers), partial(copy.from_registers, registers)


def _multiply(block: BlockProduct, a: SharedTile, b: SharedTile, schedule: ContractionSchedule) -> None:
    kernel, instruction, last = block.kernel, block.instruction, schedule.stages - 1
    if not schedule.pipelines_fragments:
        with kernel.statement("multiply", stage=last, order=2):
            block.multiply_tiles(a, b)
        return
    # The next tile's first fragments are loaded before this tile's last ones are multiplied.
    after_copies = 5 if schedule.pipeline == "registers" else 3
    parts = [
        Placement("inner prologue", last - 1, after_copies),
        Placement("inner body", last, 2),
        Placement("inner epilogue", last, after_copies + 1),
    ]
    sizes = len(instruction.left(0)), len(instruction.right(0))
    for step in kernel.pipeline("fragments", schedule.block_depth // instruction.depth, parts):
        lefts = [kernel.local(instruction.operand, sizes[0], "A fragment") for _ in block.rows]
        rights = [kernel.local(b.layout.dtype, sizes[1], "B fragment") for _ in block.columns]
        with kernel.statement("load A fragment", stage=0, order=0):
            _keep(lefts, block.load_left(a, step * instruction.depth))
        with kernel.statement("load B fragment", stage=0, order=1):
            _keep(rights, block.load_right(b, step * instruction.depth))
        with kernel.statement("mma", stage=1, order=2):
            block.multiply(_kept(lefts, sizes[0]), _kept(rights, sizes[1]))


def _keep(registers: Sequence[Buffer], values: Sequence[Value]) -> None:
    for register, value in zip(registers, values, strict=True):
        register.store_raw(register.kernel.lane(value.lanes), value)


def _kept(registers: Sequence[Buffer], lanes: int) -> list[Value]:
    return [register.load_raw(register.kernel.lane(lanes)) for register in registers]
