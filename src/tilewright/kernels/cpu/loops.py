"""Loop nests that several generators share."""

from collections.abc import Callable, Iterator

from tilewright.base.symbolic import (
    Atom,
    Dim,
    Shape,
    at_most,
    ceil_div,
    estimate,
    minimum,
    product,
    round_up,
    unravel,
)
from tilewright.kernels.builder import KernelBuilder
from tilewright.kernels.group import probe
from tilewright.kernels.indexing import Guard, below
from tilewright.kernels.knobs import Knobs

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
        costs[axis] = (1 + GATHER_COST * gathers) * -(-size // lanes) / size
    return min(costs, key=costs.__getitem__, default=0)


def share(count: Dim, each: Dim, number: Dim) -> tuple[Dim, Dim]:
    """The start and the length of one of the pieces that cut `count` into lengths of `each`."""
    return number * each, each if count % each == 0 else count if at_most(count, each) else minimum(
        each, count - number * each
    )


def few_or_many(count: Dim, few: int) -> tuple[Guard, Guard]:
    """Where a count is at most `few`, and where it is more. With 0, every count is many."""
    return (below(count, few + 1), below(few, count)) if few else ((-1,), ())


def even_blocks(count: Dim, most: int, multiple: int) -> tuple[Dim, Dim]:
    """How many blocks of at most `most` it takes, and a length that shares the count evenly among them."""
    blocks = ceil_div(count, most)
    return blocks, most if isinstance(count, int) else minimum(
        round_up(ceil_div(count, blocks), multiple), most
    )


def rows_of_workgroup(
    kernel: KernelBuilder, rows: Dim, row_size: Dim, grain: int, pieces: Dim = 1
) -> Iterator[tuple[Dim, Dim]]:
    """Spread rows over workgroups. A long row may be cut in `pieces`, whose number comes with each row."""
    each = max(grain // max(estimate(row_size), 1), 1)
    block, piece = kernel.grid(ceil_div(rows, each), pieces)
    first, count = share(rows, each, block)
    for row in kernel.loop(count):
        yield kernel.narrowed(first + row, rows), piece
