"""Winograd convolution. A workgroup takes a block of tiles through all three steps, in scratch.

The transforms mix all pixels of a tile, so each result gets the rounding errors of the largest. A tile
whose pixels are far apart in size, or not finite, is therefore convolved directly instead.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, Shape, ceil_div, minimum, product, ravel, round_up, unravel
from tilewright.ir import primitives as p
from tilewright.kernels.arithmetic import combine_lanes
from tilewright.kernels.builder import Register
from tilewright.kernels.cpu.loops import even_blocks, share
from tilewright.kernels.cpu.microkernels import Matrix, Strip
from tilewright.kernels.cpu.staging import once_for, staged_stride
from tilewright.kernels.cpu.winograd_matrices import TRANSFORMS, Coefficients
from tilewright.kernels.cpu.winograd_schedule import WinogradSchedule, tile_counts
from tilewright.kernels.group import Group
from tilewright.kernels.indexing import below
from tilewright.kernels.values import Value
from tilewright.kernels.views import stretched

MAX_CONTRAST = 2.0**10
"""Of the largest sum of squares among a tile's pixels to the least at the centre of a result's window. A
pixel that is 32 times as large as the others costs the results that do not read it about 1e-5."""


def generate_winograd(group: Group, schedule: WinogradSchedule) -> None:
    _Workgroup(group, schedule).write()


def _applied(matrix: Coefficients, values: Sequence[Value]) -> list[Value]:
    results = []
    for row in matrix:
        terms = sorted(
            (term for term in zip(row, values, strict=True) if term[0]), key=lambda term: term[0] != 1
        )
        total = terms[0][1]  # Every row has a 1.
        for factor, value in terms[1:]:
            total = (
                total + value
                if factor == 1
                else total - value
                if factor == -1
                else value.multiply_add(factor, total)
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
        blocks, each = even_blocks(self.tiles, schedule.block_tiles, 1, self.panels.shape[0], schedule.spread)
        self.block, self.panel = kernel.grid(blocks, self.panels.shape[0])
        self.first, self.count = share(self.tiles, each, self.block)
        self.counts_of_blocks = [each, self.tiles % each]
        # Each point of a tile has a matrix with a row for each tile, in different cache sets from the next.
        self.row = round_up(self.channels, self.lanes)
        self.data_stride = staged_stride(schedule.block_tiles * self.row, 1, DType.f32)
        self.sums_stride = staged_stride(schedule.block_tiles * self.tile.columns, 1, DType.f32)
        self.data = kernel.scratch(DType.f32, self.span**2 * self.data_stride)
        self.sums = kernel.scratch(DType.f32, self.span**2 * self.sums_stride)
        self.square = kernel.local(DType.f32, self.span**2 * self.lanes)
        self.energies = kernel.local(DType.f32, self.span**2 * self.lanes)
        """Each pixel's weighted squares, summed lane by lane."""
        self.is_uneven = kernel.scratch(DType.bool, schedule.block_tiles)
        self.pixels = Matrix(kernel.scratch(DType.f32, self.span**2 * self.row), self.row)
        self.direct = Matrix(kernel.scratch(DType.f32, self.size**2 * self.tile.columns), self.tile.columns)

    def write(self) -> None:
        kernel, tile, channels = self.kernel, self.tile, self.channels
        with once_for(kernel, self.block):
            for number in kernel.loop(self.count):
                for pixel in kernel.loop(self.span**2):
                    self.energies.store(self.in_square(0, pixel), kernel.constant(0, DType.f32))
                for channel, guard in kernel.vector_loop(channels, self.lanes):
                    self.transform_input(number, channel, guard)
                self.judge(number)
        for point in kernel.loop(self.span**2):
            b, before_next = self.filters(point), self.filters(point + (point + 1) // self.span**2 * 9)
            a = Matrix(self.data.view(point * self.data_stride), self.row)
            c = Matrix(self.sums.view(point * self.sums_stride), tile.columns)
            for strip in tile.strips(kernel, self.count, self.counts_of_blocks):
                tile.multiply(
                    strip, a.below(strip.first), b, c.below(strip.first), channels, 0, before_next.buffer
                )
        first_column, columns = share(self.result.shape[-1], tile.columns, self.panel)
        for number in kernel.loop(self.count):
            is_uneven = self.is_uneven.load(number)
            with kernel.when(is_uneven):
                self.convolve_directly(number)
            for vector in kernel.loop(ceil_div(columns, self.lanes)):
                position = vector * self.lanes + kernel.lane(self.lanes)
                self.transform_result(number, first_column, position, is_uneven)

    def filters(self, point: Dim) -> Matrix:
        """The nine taps of the direct form follow the points of a tile."""
        start = ravel((self.panel, point * self.channels, 0), self.panels.shape)
        return Matrix(self.group.inputs[self.panels].view(start), self.tile.columns)

    def judge(self, number: Dim) -> None:
        kernel, (_, top, left), (_, height, width, _) = self.kernel, self.origin(number), self.result.shape
        # As integers, floats that are not negative keep their order, and any NaN is above infinity.
        most = Register(kernel, kernel.constant(0, DType.u32, self.lanes))
        least = Register(kernel, kernel.constant(math.inf, DType.f32))
        for pixel in kernel.loop(self.span**2):
            most.value = most.value.apply(
                "max", self.energies.load(self.in_square(0, pixel)).bitcast(DType.u32)
            )
        rows, columns = minimum(self.size, height - top), minimum(self.size, width - left)
        # A lone centre may itself be the outlier, so the pixels before it are looked at too.
        for row in kernel.loop(rows + 1, minimum(rows - 1, 1)):
            for column in kernel.loop(columns + 1, minimum(columns - 1, 1)):
                energy = combine_lanes("add", self.energies.load(self.in_square(row, column)))
                least.value = (energy < least.value).select(energy, least.value)
        largest = combine_lanes("add", most.value.bitcast(DType.f32))
        self.is_uneven.store(number, ~((largest <= least.value * MAX_CONTRAST) & (largest < math.inf)))

    def convolve_directly(self, number: Dim) -> None:
        kernel, size, (image, top, left) = self.kernel, self.size, self.origin(number)
        for row, column in kernel.loops((self.span, self.span)):
            for channel, guard in kernel.vector_loop(self.channels, self.lanes):
                value = self.group.read(self.x, (image, top + row, left + column, channel), guard)
                self.pixels.buffer.store((row * self.span + column) * self.row + channel, value)
        for tap, row in kernel.loops((9, size)):
            a, c = self.pixels.below((row + tap // 3) * self.span + tap % 3), self.direct.below(row * size)
            b = self.filters(self.span**2 + tap)
            replace(self.tile, rows=size).multiply(Strip(0, 1, 0, size, [size]), a, b, c, self.channels, tap)

    def origin(self, number: Dim) -> Shape:
        image, down, across = (
            self.kernel.bind(self.kernel.index(position), 0, count - 1)
            for position, count in zip(unravel(self.first + number, self.counts), self.counts, strict=True)
        )
        return image, down * self.size, across * self.size

    def in_square(self, row: Dim, column: Dim) -> Dim:
        return (row * self.span + column) * self.lanes + self.kernel.lane(self.lanes)

    def transform_input(self, number: Dim, channel: Dim, guard: Shape) -> None:
        kernel, matrix, span = self.kernel, TRANSFORMS[self.size].data, range(self.span)
        image, top, left = self.origin(number)
        weight, mask = self.group.read(self.result.operands[2], (channel,), guard), kernel.mask(guard)
        for row in kernel.loop(self.span):
            line = [self.group.read(self.x, (image, top + row, left + n, channel), guard) for n in span]
            for column, value in enumerate(line):
                place, weighted = self.in_square(row, column), value * weight
                weighted = mask.select(weighted, 0) if mask else weighted
                self.energies.store(place, weighted.multiply_add(weighted, self.energies.load(place)))
            for column, value in enumerate(_applied(matrix, line)):
                self.square.store(self.in_square(row, column), value)
        for across in kernel.loop(self.span):
            line = [self.square.load(self.in_square(n, across)) for n in span]
            for down, value in enumerate(_applied(matrix, line)):
                self.data.store(
                    (down * self.span + across) * self.data_stride + number * self.row + channel, value
                )

    def transform_result(self, number: Dim, first_column: Dim, position: Dim, is_uneven: Value) -> None:
        kernel, matrix, span = self.kernel, TRANSFORMS[self.size].result, range(self.span)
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
            with kernel.when(is_uneven):
                for across in kernel.loop(self.size):
                    value = self.direct.below(row * self.size + across).buffer.load(position)
                    self.square.store(self.in_square(row, across), value)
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
