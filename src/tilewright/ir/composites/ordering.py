"""Order, search and group elements as numbers compare: the two zeros are equal, and NaN is the largest."""

from collections.abc import Callable
from typing import NamedTuple

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, bounds
from tilewright.ir import primitives as p
from tilewright.ir.composites import argsort, positions_along, sort_key, take, where
from tilewright.ir.composites.places import Places, flat
from tilewright.ir.control import nonzero, while_loop
from tilewright.ir.tensor import Tensor, elementwise


def order_key(x: Tensor) -> Tensor:
    """Integers in the order of the elements."""
    if not x.dtype.is_float:
        return sort_key(x)
    key = where(elementwise("equal", x, 0), 0, sort_key(x))
    return where(elementwise("equal", x, x), key, key.dtype.highest)


def sorted_positions(x: Tensor, axis: int, descending: bool = False, count: Dim | None = None) -> Tensor:
    """Equal elements keep their order."""
    return argsort(~order_key(x) if descending else order_key(x), axis, count)


def extreme_position(kind: str, x: Tensor, axis: int, last: bool = False) -> Tensor:
    """A NaN is the extreme of either kind, as in NumPy. The axis keeps a size of 1."""
    x.builder.require_at_most(1, x.shape[axis], "the size of the axis to search must reach one")
    found = elementwise("equal", x, x.reduce(kind, [axis])) | elementwise("not_equal", x, x)
    pick, elsewhere = ("max", 0) if last else ("min", DType.i64.highest)
    return where(found, positions_along(x, axis), elsewhere).reduce(pick, [axis])


def lexical_order(keys: Tensor) -> Tensor:
    """Stable sorts of the rows of a matrix of integers, by the last column first."""
    builder, (length, columns) = keys.builder, keys.shape
    if columns == 1:
        return argsort(flat(keys), 0)

    def step(column: Tensor, order: Tensor) -> list[Tensor]:
        return [column - 1, take(order, argsort(take(take(keys, column, 1), order, 0), 0), 0)]

    initial = [builder.scalar(columns - 1, DType.i64), builder.iota(length)]
    return while_loop(lambda column, _: column >= 0, step, initial)[1]


def inverted(permutation: Tensor) -> Tensor:
    builder, (length,) = permutation.builder, permutation.shape
    blank = builder.scalar(0, DType.i64).broadcast_to((length,))
    return blank.apply(p.Scatter("replace", (-1,), unique=True), builder.iota(length), permutation)


class Runs(NamedTuple):
    """Of equal rows that follow each other."""

    starts: Tensor
    counts: Tensor
    numbers: Tensor
    """The run that each row belongs to."""


def runs_of(rows: Tensor) -> Runs:
    builder, length = rows.builder, rows.shape[0]
    places = builder.iota(length)
    differs = elementwise("not_equal", rows, take(rows, places - 1, 0)).reduce("max", [1])
    is_first = flat(differs) | elementwise("equal", places, 0)
    starts = nonzero(is_first)
    following = builder.iota(starts.shape[0]) + 1
    counts = where(following < starts.shape[0], take(starts, following, 0), length) - starts
    return Runs(starts, counts, is_first.cast(DType.i64).apply(p.Scan("add", 0)) - 1)


def bisect(like: Tensor, length: Dim, is_before: Callable[[Tensor], Tensor]) -> Tensor:
    """For each element of `like`, the first of `length` positions that `is_before` rejects."""

    def step(low: Tensor, high: Tensor) -> list[Tensor]:
        middle = elementwise("shift_right", low + high, 1)
        goes_up = is_before(middle) & (low < high)
        return [where(goes_up, middle + 1, low), where(goes_up, high, middle)]

    builder = like.builder
    ends = [builder.scalar(end, DType.i64).broadcast_to(like.shape) for end in (0, length)]
    if (most := bounds(length)[1]) < 2**24:
        for _ in range(int(most).bit_length()):
            ends = step(*ends)
        return ends[0]
    initial = [builder.scalar(length, DType.i64), *ends]
    return while_loop(lambda span, *_: span > 0, lambda span, *ends: [span / 2, *step(*ends)], initial)[1]


def bounds_passed(ends: Tensor, length: Dim) -> Tensor:
    """For each of `length` positions, how many of the `ends` along the last axis are no further."""
    one, axis = ends.builder.scalar(1, DType.i64), ends.rank - 1
    marks = ends.builder.scalar(0, DType.i64).broadcast_to((*ends.shape[:-1], length))
    places = Places((*range(axis), -1), ends.shape, [ends.cast(DType.i64)])
    return places.write("add", marks, one).apply(p.Scan("add", axis))
