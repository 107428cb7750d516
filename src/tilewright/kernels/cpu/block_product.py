"""A block of rows times a panel of columns, over the whole depth. It knows no grid and no epilogue."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tilewright.base.symbolic import Dim, Shape, ceil_div, maximum, minimum, ravel
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.cpu.contraction_schedule import ContractionSchedule
from tilewright.kernels.cpu.loops import few_or_many, share
from tilewright.kernels.cpu.microkernels import Matrix, settle, widen
from tilewright.kernels.cpu.staging import stage_panel
from tilewright.kernels.group import Group
from tilewright.kernels.indexing import Guard, below, never_holds
from tilewright.kernels.sums import LONGEST_CHAIN, is_long_sum


@dataclass(frozen=True)
class BlockProduct:
    group: Group
    product: Contraction
    schedule: ContractionSchedule
    batch: Dim
    panel: Dim

    def tiles(self, left: Matrix, block_rows: Dim) -> Iterator[tuple[Matrix, Dim, Dim]]:
        """The sums of each register tile once they are whole, with its first row and its height."""
        kernel, tile, product, schedule = self.group.kernel, self.schedule.tile, self.product, self.schedule
        has_few_rows, has_many_rows = few_or_many(product.rows, schedule.streamed_rows)
        passes = maximum(ceil_div(product.depth, schedule.block_depth), 1)
        size = (tile.rows if passes == 1 else schedule.block_rows) * tile.columns
        sums = Matrix(kernel.scratch(product.dtype, size), tile.columns)
        is_long = is_long_sum("add", product.dtype, passes)
        bases = Matrix(kernel.scratch(product.dtype, size), tile.columns) if is_long else sums
        for number in kernel.loop(passes):
            start = number * schedule.block_depth
            depth = minimum(schedule.block_depth, product.depth - start)
            right = self._right(start, depth)
            wide = self._widened(right, depth, has_many_rows)
            for strip in tile.strips(kernel, block_rows, [product.rows]):
                place = 0 if passes == 1 else strip.first
                a, c, whole = left.below(strip.first).right_of(start), sums.below(place), bases.below(place)
                for _ in kernel.maybe(has_few_rows):
                    streaming = replace(tile, rows=schedule.streamed_rows, streams=True)
                    streaming.multiply(strip, a, right, c, depth, number)
                for _ in kernel.maybe(has_many_rows):
                    ahead = right.buffer if schedule.prefetches and product.packed else None
                    tile.multiply(strip, a, wide, c, depth, number, ahead)
                if is_long:  # Chains of passes are counted back from the last.
                    with kernel.when(below((passes - 1 - number) % LONGEST_CHAIN, 1)):
                        settle(
                            whole.buffer,
                            c.buffer,
                            strip.rows * tile.vectors,
                            tile.lanes,
                            number // LONGEST_CHAIN,
                        )
                with kernel.when(below(passes - 2, number)):
                    yield whole, strip.first, strip.rows

    def _right(self, start: Dim, depth: Dim) -> Matrix:
        group, product, schedule, tile = self.group, self.product, self.schedule, self.schedule.tile
        if packed := product.packed:
            assert packed.shape[-1] == tile.columns * tile.interleave
            index = (*product.right_index(self.batch, 0, 0)[:-2], self.panel, start // tile.interleave, 0)
            return Matrix(group.inputs[packed].view(ravel(index, packed.shape)), packed.shape[-1])
        panel = Matrix(group.kernel.scratch(product.dtype, schedule.block_depth * tile.columns), tile.columns)
        first_column, columns = share(product.columns, tile.columns, self.panel)

        def index_of(row: Dim, column: Dim) -> Shape:
            return product.right_index(self.batch, start + row, first_column + column)

        ahead = schedule.block_depth * schedule.prefetches
        stage_panel(group, product.right, index_of, depth, columns, panel, tile.lanes, ahead)
        return panel

    def _widened(self, panel: Matrix, depth: Dim, is_needed: Guard) -> Matrix:
        """Converting inside the register tile would take turns from its FMAs."""
        kernel, tile, dtype = self.group.kernel, self.schedule.tile, self.product.dtype
        if tile.interleave > 1 or panel.buffer.dtype is dtype or never_holds(is_needed):
            return panel
        wide = kernel.scratch(dtype, self.schedule.block_depth * tile.columns)
        with kernel.when(is_needed):
            widen(panel.buffer, wide, depth * tile.vectors, tile.lanes)
        return Matrix(wide, panel.stride)
