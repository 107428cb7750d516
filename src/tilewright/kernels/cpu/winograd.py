"""Winograd convolution. A workgroup takes a block of tiles through all three steps, in scratch."""

from collections.abc import Sequence

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import (
    Dim,
    Shape,
    ceil_div,
    minimum,
    product,
    ravel,
    round_up,
    unravel,
)
from tilewright.ir import primitives as p
from tilewright.ir import winograd
from tilewright.kernels.cpu.loops import even_blocks, share
from tilewright.kernels.cpu.microkernels import Matrix
from tilewright.kernels.cpu.staging import once_for, staged_stride
from tilewright.kernels.cpu.winograd_schedule import WinogradSchedule, tile_counts
from tilewright.kernels.group import Group
from tilewright.kernels.indexing import below
from tilewright.kernels.values import Value
from tilewright.kernels.views import stretched


def generate_winograd(group: Group, schedule: WinogradSchedule) -> None:
    _Workgroup(group, schedule).write()


def _applied(matrix: winograd.Matrix, values: Sequence[Value]) -> list[Value]:
    results = []
    for row in matrix:
        terms = sorted(
            (term for term in zip(row, values, strict=True) if term[0]), key=lambda term: term[0] != 1
        )
        total = terms[0][1]  # Every row has a 1.
        for factor, value in terms[1:]:
            total = (
                total + value if factor == 1 else total - value if factor == -1 else value.fma(factor, total)
            )
        results.append(total)
    return results


class _Workgroup:
    def __init__(self, group: Group, schedule: WinogradSchedule) -> None:
        self.group, self.tile = group, schedule.tile
        kernel = self.kernel = group.kernel
        (self.result,) = group.anchors
        primitive = self.result.primitive
        assert isinstance(primitive, p.Winograd)
        self.size, self.span, self.lanes = primitive.size, primitive.size + 2, schedule.tile.lanes
        self.x, self.panels = self.result.operands[0], self.result.operands[1].operands[0]
        self.channels, self.counts = self.x.shape[-1], tile_counts(self.result.shape, self.size)
        self.tiles = product(self.counts)
        blocks, each = even_blocks(self.tiles, schedule.block_tiles, 1)
        self.block, self.panel = kernel.grid(blocks, self.panels.shape[0])
        self.first, self.count = share(self.tiles, each, self.block)
        # Each point of a tile has a matrix with a row for each tile, in different cache sets from the next.
        self.row = round_up(self.channels, self.lanes)
        self.data_stride = staged_stride(schedule.block_tiles * self.row, 1, DType.f32)
        self.sums_stride = staged_stride(schedule.block_tiles * self.tile.columns, 1, DType.f32)
        self.data = kernel.scratch(DType.f32, self.span**2 * self.data_stride)
        self.sums = kernel.scratch(DType.f32, self.span**2 * self.sums_stride)
        self.square = kernel.local(DType.f32, self.span**2 * self.lanes)

    def write(self) -> None:
        kernel, tile, channels = self.kernel, self.tile, self.channels
        with once_for(kernel, self.block):
            for number in kernel.loop(self.count):
                for channel, guard in kernel.vector_loop(channels, self.lanes):
                    self.transform_input(number, channel, guard)
        steps = ceil_div(self.count, tile.rows)
        for point in kernel.loop(self.span**2):
            start = ravel((self.panel, point * channels, 0), self.panels.shape)
            b = Matrix(self.group.inputs[self.panels].view(start), tile.columns)
            a = Matrix(self.data.view(point * self.data_stride), self.row)
            c = Matrix(self.sums.view(point * self.sums_stride), tile.columns)
            for step in kernel.loop(steps):
                row = step * tile.rows
                rows = tile.height(self.count, self.count, step)
                ahead = tile.ahead(b.buffer, channels, step, steps)
                tile.multiply_rows(rows, self.count, a.below(row), b, c.below(row), channels, 0, ahead)
        first_column, columns = share(self.result.shape[-1], tile.columns, self.panel)
        for number, vector in kernel.loops((self.count, ceil_div(columns, self.lanes))):
            self.transform_result(number, first_column, vector * self.lanes + kernel.lane(self.lanes))

    def origin(self, number: Dim) -> Shape:
        image, down, across = (
            self.kernel.bind(self.kernel.index(position), 0, count - 1)
            for position, count in zip(unravel(self.first + number, self.counts), self.counts, strict=True)
        )
        return image, down * self.size, across * self.size

    def in_square(self, row: Dim, column: Dim) -> Dim:
        return (row * self.span + column) * self.lanes + self.kernel.lane(self.lanes)

    def transform_input(self, number: Dim, channel: Dim, guard: Shape) -> None:
        kernel, matrix, span = self.kernel, winograd.TRANSFORMS[self.size].data, range(self.span)
        image, top, left = self.origin(number)
        for row in kernel.loop(self.span):
            line = [self.group.read(self.x, (image, top + row, left + n, channel), guard) for n in span]
            for column, value in enumerate(_applied(matrix, line)):
                self.square.store(self.in_square(row, column), value)
        for across in kernel.loop(self.span):
            line = [self.square.load(self.in_square(n, across)) for n in span]
            for down, value in enumerate(_applied(matrix, line)):
                self.data.store(
                    (down * self.span + across) * self.data_stride + number * self.row + channel, value
                )

    def transform_result(self, number: Dim, first_column: Dim, position: Dim) -> None:
        kernel, matrix, span = self.kernel, winograd.TRANSFORMS[self.size].result, range(self.span)
        (image, top, left), (_, height, width, filters) = self.origin(number), self.result.shape
        place, column = number * self.tile.columns + position, first_column + position
        for across in kernel.loop(self.span):
            line = [self.sums.load((n * self.span + across) * self.sums_stride + place) for n in span]
            for down, value in enumerate(_applied(matrix, line)):
                self.square.store(self.in_square(down, across), value)
        for row in kernel.loop(minimum(self.size, height - top)):
            line = [self.square.load(self.in_square(row, n)) for n in span]
            for step, value in enumerate(_applied(matrix, line)):
                self.square.store(self.in_square(row, step), value)
            for across in kernel.loop(minimum(self.size, width - left)):
                element = (
                    image,
                    kernel.narrowed(top + row, height),
                    kernel.narrowed(left + across, width),
                    column,
                )
                index = stretched(element, self.result.shape)
                self.group.provide(self.result, index, self.square.load(self.in_square(row, across)))
                self.group.finish(
                    {self.result: index}, below(column, filters) if filters % self.lanes != 0 else ()
                )
