"""A block of rows times a panel of columns, over the whole depth. It knows no grid and no epilogue."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from tilewright.base.symbolic import Dim, Shape, ceil_div, maximum, ravel, round_up
from tilewright.graph.matching import scalar_value
from tilewright.ir.tensor import Tensor
from tilewright.kernels.builder import Buffer
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.cpu import splitting
from tilewright.kernels.cpu.contraction_schedule import ContractionSchedule
from tilewright.kernels.cpu.decoding import Panel, format_of
from tilewright.kernels.cpu.loops import few_or_many, share
from tilewright.kernels.cpu.microkernels import Matrix, RegisterTile, Strip, settle, widen
from tilewright.kernels.cpu.runs import Runs
from tilewright.kernels.cpu.scaled_groups import Bytes
from tilewright.kernels.cpu.staging import stage_panel
from tilewright.kernels.group import Group
from tilewright.kernels.indexing import Guard, below, never_holds
from tilewright.kernels.sums import LONGEST_CHAIN, is_long_sum

Multiply = Callable[[Strip, Matrix], None]
"""Adds a strip's product with one piece of the panel to its sums, or for the first piece writes them."""


class Left(NamedTuple):
    """A block of the left operand, in each form that its schedule multiplies."""

    numbers: Matrix | Runs
    pieces: splitting.Pieces | None = None
    codes_and_scales: tuple[Matrix, Matrix] | None = None


@dataclass(frozen=True)
class BlockProduct:
    group: Group
    product: Contraction
    schedule: ContractionSchedule
    batch: Dim
    panel: Dim

    def tiles(self, left: Left, block_rows: Dim) -> Iterator[tuple[Matrix, Dim, Dim]]:
        """The sums of each strip once they are whole, with its first row and its height."""
        kernel, product, schedule = self.group.kernel, self.product, self.schedule
        tile, passes = schedule.widest, maximum(ceil_div(product.depth, schedule.block_depth), 1)
        size = (tile.rows if passes == 1 else schedule.block_rows) * tile.columns
        sums = Matrix(kernel.scratch(product.dtype, size), tile.columns)
        is_long = is_long_sum("add", product.dtype, passes)
        bases = Matrix(kernel.scratch(product.dtype, size), tile.columns) if is_long else sums
        for number in kernel.loop(passes):
            multiply = self._pass(left, number)
            for strip in tile.strips(kernel, block_rows, [product.rows]):
                place = 0 if passes == 1 else strip.first
                c, whole = sums.below(place), bases.below(place)
                multiply(strip, c)
                if is_long:  # Chains of passes are counted back from the last.
                    with kernel.when(below((passes - 1 - number) % LONGEST_CHAIN, 1)):
                        vectors = strip.rows * tile.vectors
                        settle(whole.buffer, c.buffer, vectors, tile.lanes, number // LONGEST_CHAIN)
                with kernel.when(below(passes - 2, number)):
                    yield whole, strip.first, strip.rows

    def _pass(self, left: Left, number: Dim) -> Multiply:
        """Readies a piece of the panel."""
        kernel, product, schedule, tile = self.group.kernel, self.product, self.schedule, self.schedule.tile
        start, depth = share(product.depth, schedule.block_depth, number)
        has_few_rows, has_many_rows = few_or_many(product.rows, schedule.streamed_rows)
        form, packed = format_of(product), [self._panel_of(each) for each in product.packed]

        def numbers(strip: Strip) -> Matrix | Runs:
            return left.numbers.below(strip.first).right_of(start)

        if form and isinstance(tile, RegisterTile):
            coded = Panel(form, tile, tuple(each.dtype for each in packed), schedule.permutes)
            ahead: Buffer | None = coded.codes_from(packed, start)

            def few(strip: Strip, c: Matrix) -> None:
                a = numbers(strip)
                assert isinstance(a, Matrix)
                replace(coded, tile=replace(tile, rows=schedule.streamed_rows)).stream(
                    packed, strip, a, c, start, depth
                )

            if left.codes_and_scales:
                many = self._on_bytes(*left.codes_and_scales, coded, packed, number, has_many_rows)
                return _either(has_few_rows, few, has_many_rows, many)
            wide = Matrix(kernel.scratch(product.dtype, schedule.block_depth * tile.columns), tile.columns)
            for _ in kernel.maybe(has_many_rows):
                coded.widen(packed, wide.buffer, start, depth)
        else:
            right = self._right(packed, start, depth)
            wide = self._widened(right, depth, has_many_rows)
            ahead = right.buffer if schedule.prefetches and packed else None

            def few(strip: Strip, c: Matrix) -> None:
                assert isinstance(tile, RegisterTile)
                streaming = replace(tile, rows=schedule.streamed_rows, streams=True)
                streaming.multiply(strip, numbers(strip), right, c, depth, number)

        def plain(strip: Strip, c: Matrix) -> None:
            tile.multiply(strip, numbers(strip), wide, c, depth, number, ahead)

        unsplit = _either(has_few_rows, few, has_many_rows, plain)
        return self._on_pieces(left.pieces, wide, number, ahead, unsplit) if left.pieces else unsplit

    def _on_bytes(
        self, codes: Matrix, scales: Matrix, coded: Panel, packed: list[Buffer], number: Dim, is_needed: Guard
    ) -> Multiply:
        start, depth = share(self.product.depth, self.schedule.block_depth, number)
        group, origin = self.schedule.scaled_group, int(scalar_value(self.product.left.operands[1]) or 0)
        levels = Bytes(self.group.kernel, coded.tile, group, self.schedule.block_depth)
        for _ in self.group.kernel.maybe(is_needed):
            levels.fill(coded, packed, origin, start, depth)

        def multiply(strip: Strip, c: Matrix) -> None:
            a = codes.below(strip.first).right_of(start)
            own = scales.below(strip.first).right_of(start // group)
            levels.multiply(strip, a, own, c, depth, number)

        return multiply

    def _on_pieces(
        self, left: splitting.Pieces, wide: Matrix, number: Dim, ahead: Buffer | None, unsplit: Multiply
    ) -> Multiply:
        kernel, product, schedule, unit = self.group.kernel, self.product, self.schedule, self.schedule.split
        assert unit is not None
        start, depth = share(product.depth, schedule.block_depth, number)
        is_tall = below(splitting.LEAST_ROWS - 1, product.rows)
        right = splitting.split_panel(wide, unit, schedule.block_depth, depth, is_tall)

        def multiply(strip: Strip, c: Matrix) -> None:
            is_tame = (left.wild.load(strip.number) | right.wild.load(0)).equals(0)
            suits = is_tame & mask if (mask := kernel.mask(is_tall)) else is_tame
            with kernel.when(suits):
                a = left.matrix.below(strip.first).right_of(splitting.PIECES * start)
                unit.multiply(strip, a, right.matrix, c, depth, number, ahead)
            with kernel.when(~suits):
                for part in schedule.tile.strips(kernel, strip.rows, [product.rows]):
                    count = unit.rows // schedule.tile.rows
                    within = part._replace(
                        number=strip.number * count + part.number,
                        strips=(strip.strips - 1) * count + part.strips,
                        first=strip.first + part.first,
                    )
                    unsplit(within, c.below(part.first))

        return multiply

    def _panel_of(self, packed: Tensor) -> Buffer:
        index = (*self.product.right_index(self.batch, 0, 0)[:-2], self.panel, 0, 0)
        return self.group.inputs[packed].view(ravel(index, packed.shape))

    def _right(self, packed: list[Buffer], start: Dim, depth: Dim) -> Matrix:
        group, product, schedule, tile = self.group, self.product, self.schedule, self.schedule.tile
        width = tile.columns * tile.interleave
        if packed:
            return Matrix(packed[0], width).below(start // tile.interleave)
        size = round_up(schedule.block_depth, tile.lanes * tile.interleave) * tile.columns
        panel = Matrix(group.kernel.scratch(tile.instruction.right, size), width)
        first_column, columns = share(product.columns, tile.columns, self.panel)

        def index_of(row: Dim, column: Dim) -> Shape:
            return product.right_index(self.batch, start + row, first_column + column)

        ahead = schedule.block_depth * schedule.prefetches
        stage_panel(group, product.right, index_of, depth, columns, panel, tile, ahead)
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


def _either(first_guard: Guard, first: Multiply, second_guard: Guard, second: Multiply) -> Multiply:
    def multiply(strip: Strip, c: Matrix) -> None:
        for guard, chosen in (first_guard, first), (second_guard, second):
            for _ in c.buffer.kernel.maybe(guard):
                chosen(strip, c)

    return multiply
