"""Matrix products and convolutions. A workgroup multiplies a block of rows by one panel of columns."""

from dataclasses import replace

from tilewright.base.symbolic import Dim, ceil_div, evaluate, maximum, minimum
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.cpu import splitting
from tilewright.kernels.cpu.block_product import BlockProduct, Left
from tilewright.kernels.cpu.contraction_schedule import ContractionSchedule
from tilewright.kernels.cpu.instructions import multiply_add
from tilewright.kernels.cpu.loops import even_blocks, share
from tilewright.kernels.cpu.microkernels import Matrix, Tile
from tilewright.kernels.cpu.runs import RunTable
from tilewright.kernels.cpu.staging import left_rows, once_for
from tilewright.kernels.group import Group
from tilewright.kernels.indexing import below

MAX_UNROLLED_EPILOGUE = 8
"""Ops. Unrolled across a row, a short epilogue loads its biases once for all rows."""


def generate_contraction(group: Group, schedule: ContractionSchedule) -> None:
    kernel, tile, product = group.kernel, schedule.widest, Contraction(group.anchors[0])
    panels = ceil_div(product.columns, tile.columns)
    blocks, each = even_blocks(
        product.rows, schedule.block_rows, tile.rows, product.batches * panels, schedule.spread
    )
    if schedule.panels_outermost:
        batch, panel, block = kernel.grid(product.batches, panels, blocks)
    else:
        batch, block, panel = kernel.grid(product.batches, blocks, panels)
    first_row, rows = share(product.rows, each, block)
    first_column, columns = share(product.columns, tile.columns, panel)
    left = _left(group, product, schedule, batch, first_row, rows, batch * blocks + block)
    vectors = ceil_div(columns, tile.lanes)
    unrolls = isinstance(vectors, int) and len(group.epilogue) <= MAX_UNROLLED_EPILOGUE
    with tile.ready(kernel):
        for sums, first, height in BlockProduct(group, product, schedule, batch, panel).tiles(left, rows):
            for step in kernel.loop(height):
                row = kernel.narrowed(first_row + first + step, product.rows)
                for vector in range(evaluate(vectors, {})) if unrolls else kernel.loop(vectors):
                    position = vector * tile.lanes + kernel.lane(tile.lanes)
                    column = first_column + position
                    guard = below(column, product.columns) if product.columns % tile.lanes != 0 else ()
                    index = product.result_index(batch, row, column)
                    group.provide(product.result, index, sums.buffer.load(step * sums.stride + position))
                    group.finish({product.result: index}, guard)


def _left(
    group: Group,
    product: Contraction,
    schedule: ContractionSchedule,
    batch: Dim,
    first: Dim,
    rows: Dim,
    number: Dim,
) -> Left:
    kernel, tile = group.kernel, schedule.tile
    if schedule.run:
        table = RunTable(group, product, schedule.block_rows, schedule.run, tile.lanes)
        with once_for(kernel, number):
            table.fill(batch, first, rows)
        return Left(table.runs)

    def block(whole: Contraction, tile: Tile, count: Dim = rows) -> Matrix:
        return left_rows(
            group, whole, batch, first, count, schedule.block_rows, tile, number, schedule.stages_left
        )

    if schedule.scaled_group:
        codes, _, scales = map(product.with_left, product.left.operands)
        plain = replace(tile, instruction=multiply_add(product.dtype))
        is_few = minimum(maximum(schedule.streamed_rows + 1 - product.rows, 0), 1)
        return Left(block(product, plain, rows * is_few), None, (block(codes, tile), block(scales, plain)))
    numbers = block(product, tile)
    if not schedule.split:
        return Left(numbers)
    pieces = splitting.room_for_rows(kernel, schedule.split, schedule.block_rows, product.depth)
    with once_for(kernel, number), kernel.when(below(splitting.LEAST_ROWS - 1, product.rows)):
        splitting.split_rows(numbers, pieces, schedule.split, rows, product.depth)
    return Left(numbers, pieces)
