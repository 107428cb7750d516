"""An f32 as the exact sum of three bf16 pieces, so that a matrix unit can multiply it.

Weights stay f32 in memory, and are split a panel at a time. The unit flushes subnormal numbers, and an
infinity has no pieces. So each split also says whether all its numbers are tame, and else FMAs do the work.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, ceil_div, minimum, round_up
from tilewright.kernels.arithmetic import combine_lanes
from tilewright.kernels.builder import Buffer, KernelBuilder, Register
from tilewright.kernels.cpu.matrix_unit import SIDE, MatrixTile
from tilewright.kernels.cpu.microkernels import Matrix
from tilewright.kernels.cpu.staging import staged_stride
from tilewright.kernels.indexing import Guard, below
from tilewright.kernels.values import Value

PIECES = 3
STEP = 32
LEAST_TAME, MOST_TAME = (127 - 40) << 23, (127 + 56) << 23
"""The bits of 2^-40 and 2^56. Between them every product of pieces is a multiple of the least normal
number, and no piece's rounding can overflow."""
LEAST_ROWS = 32
"""Fewer would not repay the splitting of the weights."""


@dataclass(frozen=True)
class Pieces:
    matrix: Matrix
    wild: Buffer
    """Not 0 where a number is not tame: for each strip of rows, or for a whole panel."""


class _Splitter:
    def __init__(self, kernel: KernelBuilder) -> None:
        self.least = Register(kernel, kernel.constant(MOST_TAME, DType.u32, SIDE))
        self.most = Register(kernel, kernel.constant(0, DType.u32, SIDE))

    def pieces(self, x: Value, count: int) -> Iterator[Value]:
        """The bits of each as an f32, whose lower half is 0."""
        size = x.bitcast(DType.u32) & 0x7FFFFFFF
        self.least.value, self.most.value = (
            self.least.value.apply("min", size - 1),
            self.most.value.apply("max", size),
        )
        for _ in range(count - 1):
            yield (piece := (x.bitcast(DType.u32) + 0x8000) & 0xFFFF0000)
            x -= piece.bitcast(DType.f32)
        yield x.bitcast(DType.u32)

    def is_wild(self) -> Value:
        return combine_lanes("max", (self.least.value < LEAST_TAME) | (self.most.value > MOST_TAME))


def room_for_rows(kernel: KernelBuilder, tile: MatrixTile, most_rows: int, depth: Dim) -> Pieces:
    spacing = staged_stride(PIECES * round_up(depth, STEP), SIDE, DType.bf16)
    matrix = Matrix(kernel.scratch(DType.bf16, most_rows * spacing), spacing)
    return Pieces(matrix, kernel.scratch(DType.u32, most_rows // tile.rows))


def split_rows(source: Matrix, target: Pieces, tile: MatrixTile, rows: Dim, depth: Dim) -> None:
    kernel = source.buffer.kernel
    for strip in kernel.loop(ceil_div(rows, tile.rows)):
        a, pieces = source.below(strip * tile.rows), target.matrix.below(strip * tile.rows)
        sizes = a.stride, pieces.stride, minimum(tile.rows, rows - strip * tile.rows), depth
        kernel.call("split_rows", _define_rows, a.buffer, pieces.buffer, target.wild.view(strip), *sizes)


def _define_rows(kernel: KernelBuilder) -> None:
    source, target, wild = map(kernel.buffer_argument, (DType.f32, DType.bf16, DType.u32))
    source_stride, target_stride, rows, depth = (kernel.size_argument() for _ in range(4))
    splitter = _Splitter(kernel)

    def split(row: Dim, step: Dim, is_last: bool) -> None:
        along = [step * STEP + half + kernel.lane(SIDE) for half in (0, SIDE)]
        halves = [source.load(row * source_stride + n, below(n, depth) if is_last else ()) for n in along]
        for number, pair in enumerate(zip(*(splitter.pieces(x, PIECES) for x in halves), strict=True)):
            first, second = (each.bitcast(DType.bf16) for each in pair)
            place = row * target_stride + (step * PIECES + number) * STEP + kernel.lane(STEP)
            target.store_raw(place, first.shuffle(range(1, 2 * STEP, 2), second))

    for row in kernel.loop(rows):
        for step in kernel.loop(depth // STEP):
            split(row, step, False)
        with kernel.when(below(0, depth % STEP)):
            split(row, depth // STEP, True)
    wild.store(0, splitter.is_wild().convert(DType.u32))


def split_panel(source: Matrix, tile: MatrixTile, most_depth: int, depth: Dim, is_needed: Guard) -> Pieces:
    """The panel has the tile's width, with no gaps."""
    kernel, count = source.buffer.kernel, tile.pieces[1]
    target = kernel.scratch(DType.bf16, count * round_up(most_depth, STEP) * tile.columns)
    wild, define = kernel.scratch(DType.u32, 1), partial(_define_panel, tile.columns, count)
    with kernel.when(is_needed):
        kernel.call(f"split_panel_{tile.columns}_in{count}", define, source.buffer, target, wild, depth)
    return Pieces(Matrix(target, 2 * tile.columns), wild)


def _define_panel(columns: int, count: int, kernel: KernelBuilder) -> None:
    source, target, wild = map(kernel.buffer_argument, (DType.f32, DType.bf16, DType.u32))
    depth, splitter, words = kernel.size_argument(), _Splitter(kernel), target.view(0, DType.u32)
    for step, pair in kernel.loops((ceil_div(depth, STEP), SIDE)):
        for column in (first + kernel.lane(SIDE) for first in range(0, columns, SIDE)):
            rows = [step * STEP + 2 * pair + n for n in (0, 1)]
            both = (splitter.pieces(source.load(n * columns + column, below(n, depth)), count) for n in rows)
            for number, (even, odd) in enumerate(zip(*both, strict=True)):
                words.store(((step * count + number) * SIDE + pair) * columns + column, even >> 16 | odd)
    wild.store(0, splitter.is_wild().convert(DType.u32))
