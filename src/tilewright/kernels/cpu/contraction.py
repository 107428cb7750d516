"""Matrix products and convolutions. A workgroup multiplies a block of rows by one panel of columns."""

from tilewright.base.symbolic import ceil_div, evaluate
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.cpu.block_product import BlockProduct
from tilewright.kernels.cpu.contraction_schedule import ContractionSchedule
from tilewright.kernels.cpu.loops import even_blocks, share
from tilewright.kernels.cpu.staging import left_rows
from tilewright.kernels.group import Group
from tilewright.kernels.indexing import below

MAX_UNROLLED_EPILOGUE = 8
"""Ops. Unrolled across a row, a short epilogue loads its biases once for all rows."""


def generate_contraction(group: Group, schedule: ContractionSchedule) -> None:
    kernel, tile, product = group.kernel, schedule.tile, Contraction(group.anchors[0])
    blocks, each = even_blocks(product.rows, schedule.block_rows, tile.rows)
    panels = ceil_div(product.columns, tile.columns)
    if schedule.panels_outermost:
        batch, panel, block = kernel.grid(product.batches, panels, blocks)
    else:
        batch, block, panel = kernel.grid(product.batches, blocks, panels)
    first_row, rows = share(product.rows, each, block)
    first_column, columns = share(product.columns, tile.columns, panel)
    number, vectors = batch * blocks + block, ceil_div(columns, tile.lanes)
    left = left_rows(
        group, product, batch, first_row, rows, schedule.block_rows, tile, number, schedule.stages_left
    )
    unrolls = isinstance(vectors, int) and len(group.epilogue) <= MAX_UNROLLED_EPILOGUE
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
