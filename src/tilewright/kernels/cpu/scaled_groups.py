"""Codes times codes, each with a scale for a group of the depth. A group is summed in integers."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim
from tilewright.ir.formats import RUN
from tilewright.kernels.builder import Buffer, KernelBuilder
from tilewright.kernels.cpu.decoding import Panel, Reader
from tilewright.kernels.cpu.microkernels import Accumulators, Matrix, RegisterTile, Strip
from tilewright.kernels.cpu.staging import interleaved
from tilewright.kernels.indexing import below


class Bytes:
    """A piece of a panel: its levels, and for each group its scales and what its sums start from."""

    def __init__(self, kernel: KernelBuilder, tile: RegisterTile, group: int, depth: int) -> None:
        self.tile, self.group, size = tile, group, depth * tile.columns
        self.levels = kernel.scratch(tile.instruction.right, size)
        self.scales, self.starts = (kernel.scratch(dtype, size // group) for dtype in (DType.f32, DType.i32))

    def fill(self, panel: Panel, buffers: Sequence[Buffer], origin: int, start: Dim, depth: Dim) -> None:
        """`origin` is the zero of the left operand's codes."""
        name = f"bytes_{self.tile.instruction}_by{self.group}_from{origin}"
        define = partial(_define_bytes, panel, self.group, origin)
        panel.call(name, define, *buffers, self.levels, self.scales, self.starts, start // RUN, depth // RUN)

    def multiply(
        self, strip: Strip, a: Matrix, scales: Matrix, c: Matrix, depth: Dim, accumulate: Dim
    ) -> None:
        """A has codes, and `scales` one for each of its groups."""
        kernel, tile = c.buffer.kernel, self.tile
        buffers = a.buffer, scales.buffer, self.levels, self.scales, self.starts, c.buffer
        sizes, types = (a.stride, scales.stride, c.stride), [each.dtype for each in buffers]
        for height in strip.each_height(kernel, tile.rows):
            name = f"multiply_groups_{height}x{tile.vectors}x{tile.lanes}_{tile.instruction}_by{self.group}"
            define = partial(_define_groups, replace(tile, rows=height), self.group, types)
            kernel.call(name, define, *buffers, *sizes, accumulate, depth // self.group)


def _define_bytes(panel: Panel, group: int, origin: int, kernel: KernelBuilder) -> None:
    reader, tile, dot = Reader(panel, kernel), panel.tile, panel.tile.instruction
    levels, scales, starts = map(kernel.buffer_argument, (dot.right, DType.f32, DType.i32))
    first, count, words = kernel.size_argument(), kernel.size_argument(), levels.view(0, DType.u32)
    origins = kernel.constant(origin, dot.left, dot.depth)
    own_zero = kernel.constant(panel.format.zero, DType.i32, tile.lanes)
    for run in kernel.loop(count):
        reader.prefetch(first + run)
        for column in reader.each_column():
            for steps in reader.pieces(group):
                tables, top = reader.tables(first + run, steps[0], column), run * RUN + steps[0]
                zero = tables[0].convert(DType.i32) if panel.format.zeros else own_zero
                zeros = interleaved([zero.convert(dot.right)] * dot.depth).bitcast(dot.right)
                total, place = kernel.constant(0, DType.i32, tile.lanes), top // group * tile.columns + column
                for step in steps[:: dot.depth]:
                    some = reader.codes(first + run, step, column, dot.depth).bitcast(dot.right) - zeros
                    words.store(
                        (run * RUN + step) // dot.depth * tile.columns + column, some.bitcast(DType.u32)
                    )
                    total = dot.apply([origins], some, total) if origin else total
                starts.store(place, (kernel.index(top % group) > 0).select(starts.load(place), 0) - total)
                scales.store(place, reader.scale(tables))


def _define_groups(tile: RegisterTile, group: int, types: Sequence[DType], kernel: KernelBuilder) -> None:
    a, a_scales, b, b_scales, starts, c = map(kernel.buffer_argument, types)
    a_stride, scale_stride, c_stride, accumulate, groups = (kernel.size_argument() for _ in range(5))
    sums, steps = Accumulators(kernel, tile, DType.i32), group // tile.interleave
    with kernel.when(below(accumulate, 1)):
        for row, column, _ in sums.results():
            c.store(row * c_stride + column, kernel.constant(0, DType.f32))
    for number in kernel.loop(groups):
        sums.restart([starts.load(number * tile.columns + column) for column in sums.columns])
        for turn in kernel.loop(steps // 2):
            for position in (number * steps + 2 * turn + n for n in (0, 1)):
                along = position * tile.interleave + kernel.lane(tile.interleave)
                left = [(a, row * a_stride + along) for row in range(tile.rows)]
                sums.step(left, b, position * tile.columns * tile.interleave)
        for row, column, total in sums.results():
            scaled = total.convert(DType.f32) * b_scales.load(number * tile.columns + column)
            place = row * c_stride + column
            c.store(place, scaled.multiply_add(a_scales.load(row * scale_stride + number), c.load(place)))
