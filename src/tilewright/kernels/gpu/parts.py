"""A variant of a product whose depth was split: it sums the parts in order, and runs the epilogue."""

from dataclasses import dataclass
from functools import reduce

from tilewright.base.symbolic import Dim, Shape, ceil_div, minimum, unravel
from tilewright.kernels import summary
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.generators import Generator
from tilewright.kernels.gpu.machine import GpuMachine, vector_width
from tilewright.kernels.group import Group
from tilewright.kernels.indexing import below
from tilewright.kernels.knobs import Knobs
from tilewright.kernels.values import Value

THREADS = 128


@dataclass(frozen=True)
class SumOfParts:
    splits: int
    most_rows: int
    """The variant's guard allows no more, so the parts stay small in the calls that skip them. 0 is any."""


def shape_of_parts(product: Contraction, splits: int, most_rows: int) -> Shape:
    return splits, minimum(product.rows, most_rows) if most_rows else product.rows, product.columns


def _schedule(group: Group, machine: GpuMachine, knobs: Knobs) -> SumOfParts:
    return SumOfParts(knobs.given["splits"], knobs.given["most_rows"])


def _write(group: Group, schedule: SumOfParts) -> None:
    kernel, product = group.kernel, Contraction(group.anchors[0])
    shape = shape_of_parts(product, schedule.splits, schedule.most_rows)
    parts = next(each for each in group.inputs if each.shape == shape and not each.value.uses)
    lanes = vector_width(product.columns, product.dtype)
    rows, vectors = shape[1], product.columns // lanes
    (block,) = kernel.grid(ceil_div(rows * vectors, THREADS))
    number = block * THREADS + kernel.thread(THREADS)
    with kernel.when(below(number, rows * vectors)):
        row, vector = unravel(number, (rows, vectors))
        row, column = kernel.narrowed(row, product.rows), vector * lanes + kernel.lane(lanes)
        total = reduce(Value.__add__, (group.read(parts, (n, row, column)) for n in range(schedule.splits)))
        index = product.result_index(0, row, column)
        group.provide(product.result, index, total)
        group.finish({product.result: index})


def _flops(group: Group) -> Dim:
    product = Contraction(group.anchors[0])
    return summary.flops(group) - 2 * product.result.type.count * product.depth


SUM_OF_PARTS = Generator("sum of parts", _schedule, _write, suits=lambda group, machine: False, flops=_flops)
"""Only a variant takes it, by its name."""
