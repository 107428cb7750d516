"""Teams of neighbouring threads, each of which takes a row."""

from collections.abc import Callable
from typing import NamedTuple

from tilewright.base.symbolic import Dim, Shape, ceil_div, minimum, product, unravel
from tilewright.ir.dialects import tile
from tilewright.kernels.builder import KernelBuilder
from tilewright.kernels.indexing import Guard, below
from tilewright.kernels.values import Value


class Seat(NamedTuple):
    """Threads past the last row repeat it, since all must reach the barriers, and must store nothing."""

    row: Shape
    exists: Guard
    slot: Dim
    """The team's number in its workgroup."""
    member: Dim


def seat_in_team(kernel: KernelBuilder, rows: Shape, team: int, threads: int) -> Seat:
    count, slots = product(rows), threads // team
    (block,) = kernel.grid(ceil_div(count, slots))
    slot, member = unravel(kernel.thread(threads), (slots, team))
    number = kernel.bind(kernel.index(minimum(block * slots + slot, count - 1)), 0, count - 1)
    return Seat(unravel(number, rows), below(block * slots + slot, count), slot, member)


def exchanged(value: Value, mask: int) -> Value:
    return value.builder.pure(tile.ExchangeOp, tile.Count(mask), [value], value.dtype, value.lanes)


def across_team(combine: Callable[[Value, Value], Value], value: Value, team: int, spacing: int = 1) -> Value:
    """Combines the values of so many threads of a subgroup, `spacing` apart. Each gets the same bits."""
    for bit in range(team.bit_length() - 1):
        value = combine(value, exchanged(value, spacing << bit))
    return value
