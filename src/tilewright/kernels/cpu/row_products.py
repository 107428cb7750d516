"""A few rows times a large row-major matrix that was not packed, as in decoding with a framework's weights.

A panel would take a few lines from each of the matrix's rows, and so wait for a page walk at every step.
Here a workgroup reads long runs of several rows at once, and keeps its sums in scratch.
"""

from dataclasses import dataclass

from tilewright.base.symbolic import Dim, at_most, ceil_div, estimate, evaluate, round_up
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.cpu.contraction_schedule import STREAMED_ROWS, is_heavy
from tilewright.kernels.cpu.loops import share
from tilewright.kernels.cpu.machine import CpuMachine
from tilewright.kernels.cpu.microkernels import settle
from tilewright.kernels.group import Group
from tilewright.kernels.indexing import below
from tilewright.kernels.knobs import Knobs
from tilewright.kernels.strides import probe, stride
from tilewright.kernels.sums import LONGEST_CHAIN

MAX_RUN_BYTES = 8 << 10
STEPS = 8
"""Rows of the matrix that are read side by side."""


@dataclass(frozen=True)
class RowProductSchedule:
    lanes: int
    block_columns: int


def is_row_product(group: Group, machine: CpuMachine) -> bool:
    product = Contraction(group.anchors[0])
    if not (
        isinstance(product.rows, int) and at_most(product.rows, STREAMED_ROWS) and product.dtype.is_float
    ):
        return False
    column = probe("column", product.columns)
    found = group.locate(
        product.right, product.right_index(0, probe("depth", product.depth).expr, column.expr)
    )
    is_row_major = found is not None and stride(found.offset, column) == 1
    return is_row_major and not product.has_constant_weights and is_heavy(product, machine)


def schedule_row_product(group: Group, machine: CpuMachine, knobs: Knobs) -> RowProductSchedule:
    product = Contraction(group.anchors[0])
    lanes, columns = machine.lanes(product.dtype), max(estimate(product.columns), 1)
    blocks = round_up(-(-columns * product.dtype.size // MAX_RUN_BYTES), machine.cores)
    widths = [evaluate(round_up(ceil_div(columns, blocks * more), lanes), {}) for more in (1, 2, 4)]
    return RowProductSchedule(lanes, knobs.choose("block_columns", widths[0], widths))


def generate_row_product(group: Group, schedule: RowProductSchedule) -> None:
    kernel, product = group.kernel, Contraction(group.anchors[0])
    lanes, width = schedule.lanes, schedule.block_columns
    rows, dtype = range(evaluate(product.rows, {})), product.dtype
    (block,) = kernel.grid(ceil_div(product.columns, width))
    first, count = share(product.columns, width, block)
    sums, bases = (kernel.scratch(dtype, len(rows) * width) for _ in range(2))
    whole = product.columns % lanes == 0

    def add(start: Dim, steps: int) -> None:
        depths = [kernel.narrowed(start + step, product.depth) for step in range(steps)]
        left = [
            [group.read(product.left, product.left_index(0, row, d)).convert(dtype) for d in depths]
            for row in rows
        ]
        for position, guard in kernel.vector_loop(count, lanes, whole=whole):
            places = (product.right_index(0, depth, first + position) for depth in depths)
            right = [group.read(product.right, place, guard).convert(dtype) for place in places]
            for row in rows:
                total = left[row][0] * right[0]
                for a, b in zip(left[row][1:], right[1:], strict=True):
                    total = a.multiply_add(b, total)
                sums.store(row * width + position, sums.load(row * width + position) + total)

    for position, _ in kernel.vector_loop(len(rows) * width, lanes):
        for buffer in (sums, bases):
            buffer.store(position, kernel.constant(0, dtype))
    for turn in kernel.loop(product.depth // STEPS):
        add(turn * STEPS, STEPS)
        with kernel.when(below(LONGEST_CHAIN - 2, turn % LONGEST_CHAIN)):
            settle(bases, sums, len(rows) * width // lanes, lanes, 1)
    for depth in kernel.loop(product.depth, product.depth // STEPS * STEPS):
        add(depth, 1)
    for row in kernel.loop(len(rows)):
        for position, guard in kernel.vector_loop(count, lanes, whole=whole):
            index, place = product.result_index(0, row, first + position), row * width + position
            group.provide(product.result, index, bases.load(place) + sums.load(place))
            group.finish({product.result: index}, guard)
