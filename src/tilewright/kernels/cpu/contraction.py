"""Matrix products and convolutions. A workgroup multiplies a block of rows by one panel of columns."""

from dataclasses import replace
from functools import partial

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, Shape, ceil_div, maximum, minimum, ravel
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.cpu.contraction_schedule import ContractionSchedule
from tilewright.kernels.cpu.loops import share
from tilewright.kernels.cpu.microkernels import Matrix
from tilewright.kernels.cpu.staging import in_place, stage_panel, stage_rows, staged_stride
from tilewright.kernels.group import Group
from tilewright.kernels.indexing import below


def generate_contraction(group: Group, schedule: ContractionSchedule) -> None:
    _Workgroup(group, schedule).write()


class _Workgroup:
    def __init__(self, group: Group, schedule: ContractionSchedule) -> None:
        self.group, self.kernel, self.schedule, self.tile = group, group.kernel, schedule, schedule.tile
        self.product = product = Contraction(group.anchors[0])
        blocks = ceil_div(product.rows, schedule.block_rows)
        self.batch, block, self.panel = self.kernel.grid(
            product.batches, blocks, ceil_div(product.columns, self.tile.columns)
        )
        self.block_number = self.batch * blocks + block
        self.first_row, self.rows = share(product.rows, schedule.block_rows, block)
        self.first_column, self.columns = share(product.columns, self.tile.columns, self.panel)

    def write(self) -> None:
        kernel, tile, product, schedule = self.kernel, self.tile, self.product, self.schedule
        left = self.left_block()
        passes = maximum(ceil_div(product.depth, schedule.block_depth), 1)
        sums = kernel.scratch(
            product.dtype, (tile.rows if passes == 1 else schedule.block_rows) * tile.columns
        )
        for number in kernel.loop(passes):
            start = number * schedule.block_depth
            depth = minimum(schedule.block_depth, product.depth - start)
            right = self.right_panel(start, depth)
            # Packed weights are used in the order in which they lie, so the block's tiles share out the
            # prefetching of what comes next.
            pace = ceil_div(tile.columns * tile.rows, schedule.block_rows) if product.packed else 0
            for step in kernel.loop(ceil_div(self.rows, tile.rows)):
                row = step * tile.rows
                rows = tile.rows if product.rows % tile.rows == 0 else minimum(tile.rows, self.rows - row)
                a = Matrix(left.buffer.view(row * left.stride + start), left.stride)
                c = sums if passes == 1 else sums.view(row * tile.columns)
                ahead = right.buffer.view(depth * (tile.columns + step * pace))
                for height in self.tile_heights():
                    with kernel.when(below(height - 1, rows) + below(rows, height + 1)):
                        replace(tile, rows=height).multiply(a, right, c, depth, number, ahead, pace)
                with kernel.when(below(passes - 2, number)):
                    self.epilogue(Matrix(c, tile.columns), row, rows)

    def tile_heights(self) -> list[int]:
        rows, full = self.product.rows, self.tile.rows
        if isinstance(rest := rows % full, int):
            return sorted({full, rest} - {0})
        return list(range(1, full + 1))

    def left_block(self) -> Matrix:
        """Staged rows serve all the panels that the worker goes on to take from the same block."""
        kernel, group, product = self.kernel, self.group, self.product
        left_index = partial(product.left_index, self.batch)
        if whole := in_place(group, product.left, left_index, product.rows, product.depth):
            return whole.below(self.first_row)
        stride = staged_stride(product.depth, self.tile.lanes, product.dtype)
        block = Matrix(kernel.scratch(product.dtype, self.schedule.block_rows * stride), stride)
        staged, wanted = kernel.special_buffer("scratch", DType.i64), kernel.index(self.block_number + 1)
        with kernel.when(~staged.load(0).equals(wanted)):
            staged.store(0, wanted)
            stage_rows(
                group,
                product.left,
                lambda row, depth: left_index(self.first_row + row, depth),
                self.rows,
                product.depth_shape,
                block,
                self.tile.lanes,
            )
        return block

    def right_panel(self, start: Dim, depth: Dim) -> Matrix:
        group, product, width = self.group, self.product, self.tile.columns
        if packed := product.packed:
            index = (*product.right_index(self.batch, 0, 0)[:-2], self.panel, start, 0)
            return Matrix(group.inputs[packed].view(ravel(index, packed.shape)), width)
        panel = Matrix(self.kernel.scratch(product.dtype, self.schedule.block_depth * width), width)

        def index_of(row: Dim, column: Dim) -> Shape:
            return product.right_index(self.batch, start + row, self.first_column + column)

        stage_panel(group, product.right, index_of, depth, self.columns, panel, self.tile.lanes)
        return panel

    def epilogue(self, sums: Matrix, first_row: Dim, rows: Dim) -> None:
        kernel, product, lanes = self.kernel, self.product, self.tile.lanes
        for step in kernel.loop(rows):
            row = kernel.narrowed(self.first_row + first_row + step, product.rows)
            for vector in kernel.loop(ceil_div(self.columns, lanes)):
                position = vector * lanes + kernel.lane(lanes)
                column = self.first_column + position
                guard = below(column, product.columns) if product.columns % lanes != 0 else ()
                index = product.result_index(self.batch, row, column)
                self.group.provide(product.result, index, sums.buffer.load(step * sums.stride + position))
                self.group.finish({product.result: index}, guard)
