"""Codes times packed weights, each with a scale for a group of the depth. A group is summed in integers.

The weights become bytes on their way to shared memory, and the scales of both operands go with them.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, ceil_div
from tilewright.graph.matching import scalar_value
from tilewright.ir import primitives as p
from tilewright.ir.composites.quantised import sums_in_integers
from tilewright.ir.dialects import tile
from tilewright.ir.formats import RUN
from tilewright.kernels.builder import Buffer
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.gpu.contraction_schedule import BLOCKS, predicted_time
from tilewright.kernels.gpu.fragments import BlockProduct, BlockTiling, shared_tile
from tilewright.kernels.gpu.long_sums import is_long
from tilewright.kernels.gpu.machine import GpuMachine, MatrixInstruction
from tilewright.kernels.gpu.tiles import InFlight, Matrices, SharedTile, TileCopy, TileLayout, Transfer
from tilewright.kernels.group import Group
from tilewright.kernels.indexing import below
from tilewright.kernels.knobs import Knobs
from tilewright.kernels.values import Value, joined

BLOCK_DEPTH = 64
SUM_REGISTERS = 64
EACH_BYTE = 0x01010101
ORIGIN, ORIGIN_BITS = 1.5 * 2**23, 0x4B400000
"""A sum that starts from these bits is an f32 already. A block's depth adds less than 2^22 to it."""


@dataclass(frozen=True)
class GroupsSchedule:
    tiling: BlockTiling
    """Its totals are the scaled ones."""
    unit: int
    """So many steps are summed before they are scaled."""


def scaled_unit(product: Contraction, machine: GpuMachine) -> int:
    """0 if the product is of another kind, or the machine has no instruction for it."""
    left, decode, instruction = product.left, product.right.primitive, _instruction(machine)
    if not (
        isinstance(left.primitive, p.Dequantize) and len(left.operands) == 3 == len(product.depth_shape) + 1
    ):
        return 0
    if not (isinstance(decode, p.Decode) and sums_in_integers(product.right) and product.dtype is DType.f32):
        return 0
    codes, zero, scales = left.operands
    if codes.dtype is not DType.i8 or scalar_value(zero) != 0 or instruction.name == "fma":
        return 0
    if (
        codes.shape != left.shape
        or scales.shape != (*left.shape[:-1], 1)
        or is_long(decode.depth // RUN, DType.f32)
    ):
        return 0
    groups = [left.shape[-1], *(each for each in decode.format.groups if each < decode.depth)]
    units = (n for n in (BLOCK_DEPTH, RUN) if n % instruction.depth == 0)
    return next((n for n in units if all(each % n == 0 for each in groups)), 0)


def _instruction(machine: GpuMachine) -> MatrixInstruction:
    return machine.instruction(DType.i8, DType.i32, tf32=False)


def schedule_groups(group: Group, machine: GpuMachine, knobs: Knobs) -> GroupsSchedule:
    product, instruction = Contraction(group.anchors[0]), replace(_instruction(machine), total=DType.f32)
    tilings = {
        number: tiling
        for number, tiling in enumerate(BlockTiling(instruction, *block) for block in BLOCKS)
        if tiling.row_steps * tiling.column_steps > 0
        and tiling.accumulator_registers <= SUM_REGISTERS
        and tiling.sums_bytes <= machine.shared_bytes
    }
    best = min(tilings, key=lambda n: predicted_time(product, tilings[n], machine))
    return GroupsSchedule(tilings[knobs.choose("block", best, tilings)], scaled_unit(product, machine))


def generate_groups(group: Group, schedule: GroupsSchedule) -> None:
    _Block(group, schedule).write()


class _Block:
    def __init__(self, group: Group, schedule: GroupsSchedule) -> None:
        self.group, self.tiling, self.unit = group, schedule.tiling, schedule.unit
        kernel, product = self.kernel, self.product = group.kernel, Contraction(group.anchors[0])
        row_block, column_block = kernel.grid(
            ceil_div(product.rows, self.tiling.rows), ceil_div(product.columns, self.tiling.columns)
        )
        self.first_row, self.first_column = row_block * self.tiling.rows, column_block * self.tiling.columns
        self.thread = kernel.thread(self.tiling.threads)
        self.block = BlockProduct(kernel, self.tiling, self.thread)

    def write(self) -> None:
        kernel, tiling, units = self.kernel, self.tiling, BLOCK_DEPTH // self.unit
        codes = Matrices.left(self.group, self.product.with_left(self.product.left.operands[0]))
        for turn in kernel.pipeline("depth", ceil_div(self.product.depth, BLOCK_DEPTH)):
            first = turn * BLOCK_DEPTH
            a = shared_tile(kernel, codes.layout(tiling.instruction, tiling.rows, BLOCK_DEPTH), "A shared")
            b = shared_tile(
                kernel, TileLayout(tiling.instruction, tiling.columns, BLOCK_DEPTH, True), "B shared"
            )
            a_scales = kernel.shared(DType.f32, units * tiling.rows, "A scales")
            b_scales = kernel.shared(DType.f32, units * tiling.columns, "B scales")
            copies: dict[str, Callable[[], Iterator[Transfer]]] = {
                "A": TileCopy(codes, a, self.thread, 0, self.first_row, first).transfers,
                "A scales": partial(self.left_scales, a_scales, first),
                "B": partial(self.weights, b, b_scales, first),
            }
            for order, (name, transfers) in enumerate(copies.items()):
                copy = InFlight(self.group, transfers, f"{name} registers")
                with kernel.statement(f"{name} to registers", stage=0, order=order):
                    copy.to_registers()
                with kernel.statement(f"{name} to shared", stage=0, order=len(copies) + 1 + order):
                    copy.from_registers()
            with kernel.statement("multiply", stage=1, order=len(copies)):
                for unit in range(units):
                    self.multiply(a, b, a_scales, b_scales, unit)
        self.block.finish(self.group, self.product, 0, self.first_row, self.first_column)

    def shares(self, extent: int, size: int) -> Iterator[tuple[Dim, Dim]]:
        """This thread's positions in a tile, each with the first of `size` steps."""
        count, threads = extent * BLOCK_DEPTH // size, self.tiling.threads
        for start in range(0, count, threads):
            with self.kernel.when(below(number := start + self.thread, count)):
                number = self.kernel.narrowed(number, count)
                yield number % extent, number // extent * size

    def left_scales(self, target: Buffer, first: Dim) -> Iterator[Transfer]:
        product, scales = self.product, self.product.left.operands[2]
        for row, step in self.shares(self.tiling.rows, self.unit):
            guard = below(self.first_row + row, product.rows) + below(first + step, product.depth)
            scale = self.group.read(scales, product.left_index(0, self.first_row + row, first + step), guard)
            yield target, step // self.unit * self.tiling.rows + row, self.kernel.masked(guard, scale, 0)

    def weights(self, target: SharedTile, scales: Buffer, first: Dim) -> Iterator[Transfer]:
        """A thread takes a run of one column. Its codes lie so that four become bytes at once."""
        product, read, chunk = self.product, self.group.read, target.layout.chunk
        form, (words, *tables) = product.right.op.record.format, product.right.operands
        for position, step in self.shares(self.tiling.columns, RUN):
            column, top = self.first_column + position, first + step
            guard = below(column, product.columns) + below(top, product.depth)
            entries = [read(x, (top // n, column), guard) for x, n in zip(tables, form.groups, strict=True)]
            zero = entries.pop(0).convert(DType.u32) if form.zeros else form.zero
            own = [read(words, (top // RUN * form.bits + n, column), guard) for n in range(form.bits)]
            levels = []
            for four in range(0, RUN, 4):
                codes = joined(
                    (own[word] >> shift & EACH_BYTE * ((1 << width) - 1)) << place
                    for word, shift, width, place in form.fields(four)
                )
                # With its top bit set, no byte borrows from the next.
                moved = codes if form.bits == 8 else (codes | EACH_BYTE * 128) - zero * EACH_BYTE
                levels.append(moved ^ EACH_BYTE * 128)
            for start in range(0, RUN, chunk):
                one, *others = levels[start // 4 : (start + chunk) // 4]
                offset = target.offset(position, step + start + self.kernel.lane(chunk))
                yield target.buffer, offset, one.shuffle(range(chunk // 4), *others).bitcast(DType.i8)
            scale = reduce(Value.__mul__, (each.convert(DType.f32) for each in entries))
            with self.kernel.when(below(step % self.unit, 1)):
                place = step // self.unit * self.tiling.columns + position
                yield scales, place, self.kernel.masked(guard, scale, 0)

    def multiply(self, a: SharedTile, b: SharedTile, a_scales: Buffer, b_scales: Buffer, unit: int) -> None:
        kernel, block, instruction = self.kernel, self.block, self.tiling.instruction
        depths = range(unit * self.unit, (unit + 1) * self.unit, instruction.depth)
        lefts, rights = [block.load_left(a, n) for n in depths], [block.load_right(b, n) for n in depths]
        downs, acrosses = zip(*instruction.result(block.member), strict=True)

        def factors(scales: Buffer, start: Dim, places: Sequence[Dim]) -> Value:
            distinct = list(dict.fromkeys(places))
            one, *others = (scales.load(start + place) for place in distinct)
            return one.shuffle([distinct.index(place) for place in places], *others)

        of_rows = [factors(a_scales, unit * self.tiling.rows + row, downs) for row in block.rows]
        for across, column in enumerate(block.columns):
            of_column = factors(b_scales, unit * self.tiling.columns + column, acrosses)
            for down, row in enumerate(block.rows):
                sums, total = kernel.constant(ORIGIN_BITS, DType.i32, len(downs)), block.totals[row, column]
                for left, right in zip(lefts, rights, strict=True):
                    operands = [left[down], right[across], sums]
                    sums = kernel.pure(
                        tile.MultiplyOp, tile.Named(instruction.name), operands, DType.i32, sums.lanes
                    )
                total.value = ((sums.bitcast(DType.f32) - ORIGIN) * of_column).fma(of_rows[down], total.value)
