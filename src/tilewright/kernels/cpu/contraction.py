"""Matrix products and convolutions. A workgroup multiplies a block of rows by one panel of columns."""

from dataclasses import replace

from tilewright.base.symbolic import Dim, Shape, ceil_div, evaluate, maximum, minimum, ravel
from tilewright.kernels.builder import Buffer
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.cpu.contraction_schedule import ContractionSchedule
from tilewright.kernels.cpu.loops import even_blocks, few_or_many, share
from tilewright.kernels.cpu.microkernels import Matrix, settle, widen
from tilewright.kernels.cpu.staging import left_rows, stage_panel
from tilewright.kernels.group import Group
from tilewright.kernels.indexing import below, never_holds
from tilewright.kernels.sums import LONGEST_CHAIN, is_long_sum

MAX_UNROLLED_EPILOGUE = 8
"""Ops. Unrolled across a row, a short epilogue loads its biases once for all rows."""


def generate_contraction(group: Group, schedule: ContractionSchedule) -> None:
    _Workgroup(group, schedule).write()


class _Workgroup:
    def __init__(self, group: Group, schedule: ContractionSchedule) -> None:
        self.group, self.kernel, self.schedule, self.tile = group, group.kernel, schedule, schedule.tile
        self.product = product = Contraction(group.anchors[0])
        blocks, each = even_blocks(product.rows, schedule.block_rows, self.tile.rows)
        panels = ceil_div(product.columns, self.tile.columns)
        if schedule.panels_outermost:
            self.batch, self.panel, block = self.kernel.grid(product.batches, panels, blocks)
        else:
            self.batch, block, self.panel = self.kernel.grid(product.batches, blocks, panels)
        self.block_number = self.batch * blocks + block
        self.first_row, self.rows = share(product.rows, each, block)
        self.first_column, self.columns = share(product.columns, self.tile.columns, self.panel)
        self.has_few_rows, self.has_many_rows = few_or_many(product.rows, schedule.streamed_rows)

    def write(self) -> None:
        kernel, tile, product, schedule = self.kernel, self.tile, self.product, self.schedule
        left = left_rows(
            self.group,
            product,
            self.batch,
            self.first_row,
            self.rows,
            schedule.block_rows,
            tile,
            self.block_number,
            schedule.stages_left,
        )
        passes = maximum(ceil_div(product.depth, schedule.block_depth), 1)
        sums = kernel.scratch(
            product.dtype, (tile.rows if passes == 1 else schedule.block_rows) * tile.columns
        )
        is_long = is_long_sum("add", product.dtype, passes)
        bases = kernel.scratch(product.dtype, schedule.block_rows * tile.columns) if is_long else None
        for number in kernel.loop(passes):
            start = number * schedule.block_depth
            depth = minimum(schedule.block_depth, product.depth - start)
            right = self.right_panel(start, depth)
            wide = self.widened(right, depth)
            steps = ceil_div(self.rows, tile.rows)
            for step in kernel.loop(steps):
                row = step * tile.rows
                rows = tile.height(product.rows, self.rows, step)
                c = Matrix(sums if passes == 1 else sums.view(row * tile.columns), tile.columns)
                ahead = (
                    tile.ahead(right.buffer, depth, step, steps)
                    if schedule.prefetches and product.packed
                    else None
                )
                a = left.below(row).right_of(start)
                for _ in kernel.maybe(self.has_few_rows):
                    streaming = replace(tile, rows=schedule.streamed_rows, streams=True)
                    streaming.multiply_rows(rows, product.rows, a, right, c, depth, number)
                for _ in kernel.maybe(self.has_many_rows):
                    tile.multiply_rows(rows, product.rows, a, wide, c, depth, number, ahead)
                if bases:
                    c = self.settled(c, bases.view(row * tile.columns), rows, number, passes)
                with kernel.when(below(passes - 2, number)):
                    self.epilogue(c, row, rows)

    def settled(self, sums: Matrix, bases: Buffer, rows: Dim, number: Dim, passes: Dim) -> Matrix:
        """Where the whole sums are after the last pass. Chains of passes are counted back from that one."""
        with self.kernel.when(below((passes - 1 - number) % LONGEST_CHAIN, 1)):
            settle(bases, sums.buffer, rows * self.tile.vectors, self.tile.lanes, number // LONGEST_CHAIN)
        return Matrix(bases, sums.stride)

    def right_panel(self, start: Dim, depth: Dim) -> Matrix:
        group, product, width = self.group, self.product, self.tile.columns
        if packed := product.packed:
            index = (
                *product.right_index(self.batch, 0, 0)[:-2],
                self.panel,
                start // self.tile.interleave,
                0,
            )
            return Matrix(group.inputs[packed].view(ravel(index, packed.shape)), packed.shape[-1])
        panel = Matrix(self.kernel.scratch(product.dtype, self.schedule.block_depth * width), width)

        def index_of(row: Dim, column: Dim) -> Shape:
            return product.right_index(self.batch, start + row, self.first_column + column)

        stage_panel(
            group,
            product.right,
            index_of,
            depth,
            self.columns,
            panel,
            self.tile.lanes,
            self.schedule.block_depth * self.schedule.prefetches,
        )
        return panel

    def widened(self, panel: Matrix, depth: Dim) -> Matrix:
        """Converting inside the register tile would take turns from its FMAs."""
        tile, dtype = self.tile, self.product.dtype
        if tile.dot or panel.buffer.dtype is dtype or never_holds(self.has_many_rows):
            return panel
        wide = self.kernel.scratch(dtype, self.schedule.block_depth * tile.columns)
        with self.kernel.when(self.has_many_rows):
            widen(panel.buffer, wide, depth * tile.vectors, tile.lanes)
        return Matrix(wide, panel.stride)

    def epilogue(self, sums: Matrix, first_row: Dim, rows: Dim) -> None:
        kernel, product, lanes = self.kernel, self.product, self.tile.lanes
        for step in kernel.loop(rows):
            row = kernel.narrowed(self.first_row + first_row + step, product.rows)
            vectors = ceil_div(self.columns, lanes)
            unrolls = isinstance(vectors, int) and len(self.group.epilogue) <= MAX_UNROLLED_EPILOGUE
            for vector in range(evaluate(vectors, {})) if unrolls else kernel.loop(vectors):
                position = vector * lanes + kernel.lane(lanes)
                column = self.first_column + position
                guard = below(column, product.columns) if product.columns % lanes != 0 else ()
                index = product.result_index(self.batch, row, column)
                self.group.provide(product.result, index, sums.buffer.load(step * sums.stride + position))
                self.group.finish({product.result: index}, guard)
