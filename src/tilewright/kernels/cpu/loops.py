"""Loop nests that several generators share."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from tilewright.base.symbolic import (
    Atom,
    Dim,
    Shape,
    at_most,
    bounds,
    ceil_div,
    estimate,
    maximum,
    minimum,
    product,
    round_up,
    unravel,
    variables,
)
from tilewright.kernels.builder import KernelBuilder
from tilewright.kernels.indexing import Guard, below
from tilewright.kernels.knobs import Knobs
from tilewright.kernels.strides import probe

ELEMENTS_PER_WORKGROUP = 4096
"""Enough that claiming a workgroup costs a few percent at most."""

GATHER_COST = 8
"""A scattered vector access, in contiguous ones."""


def choose_grain(knobs: Knobs) -> int:
    """How many elements a workgroup takes."""
    return knobs.choose("grain", ELEMENTS_PER_WORKGROUP, (1 << bits for bits in range(9, 17)))


def vector_axes(shape: Shape, lanes: int, scattered: Callable[[Shape, Atom], int]) -> int:
    """The first of the trailing axes to run through as one, with vectors.

    More axes leave fewer masked tails, as long as `scattered(index, position)` accesses do not appear.
    """
    costs = {}
    for axis in range(len(shape)):
        count = product(shape[axis:])
        if count == 1 or count == 0:
            continue
        position = probe("position", count)
        outer = tuple(probe(f"outer{number}", size).expr for number, size in enumerate(shape[:axis]))
        gathers = scattered(outer + unravel(position.expr, shape[axis:]), position)
        size = max(estimate(count), 1)
        divisions = sum(each != 1 for each in shape[axis:]) - 1 if gathers else 0
        costs[axis] = (1 + GATHER_COST * (gathers + divisions)) * -(-size // lanes) / size
    return min(costs, key=costs.__getitem__, default=0)


def share(count: Dim, each: Dim, number: Dim) -> tuple[Dim, Dim]:
    """The start and the length of one of the pieces that cut `count` into lengths of `each`."""
    if count % each == 0:
        return number * each, each
    return number * each, count if at_most(count, each) else minimum(each, count - number * each)


def few_or_many(count: Dim, few: int) -> tuple[Guard, Guard]:
    """Where a count is at most `few`, and where it is more. With 0, every count is many."""
    return (below(count, few + 1), below(few, count)) if few else ((-1,), ())


class Spread(NamedTuple):
    """How a call whose sizes turn out small is still cut into enough workgroups."""

    workgroups: int = 1
    least_rows: int = 1


def even_blocks(count: Dim, most: int, multiple: int, others: Dim, spread: Spread) -> tuple[Dim, Dim]:
    """How many blocks of at most `most` it takes, and their even length. Each makes `others` workgroups."""
    if isinstance(count, int) and isinstance(others, int):
        return ceil_div(count, most), most
    wanted = minimum(ceil_div(spread.workgroups, maximum(others, 1)), count // spread.least_rows)
    blocks = maximum(maximum(ceil_div(count, most), wanted), 1)
    each = minimum(maximum(round_up(ceil_div(count, blocks), multiple), multiple), most)
    return ceil_div(count, each), each


def planned(size: Dim, least: int) -> int:
    """An estimate that is no less than the size may well be. A chain of strides takes a plain one to 0."""
    is_told = any(each.typical for each in variables(size))
    return max(estimate(size), 0 if is_told else int(min(least, bounds(size)[1])), 1)


def rows_of_workgroup(
    kernel: KernelBuilder, rows: Dim, row_size: Dim, grain: int, pieces: Dim = 1
) -> Iterator[tuple[Dim, Dim]]:
    """Spread rows over workgroups. A long row may be cut in `pieces`, whose number comes with each row."""
    each = max(grain // max(estimate(row_size), 1), 1)
    block, piece = kernel.grid(ceil_div(rows, each), pieces)
    first, count = share(rows, each, block)
    for row in kernel.loop(count):
        yield kernel.narrowed(first + row, rows), piece
