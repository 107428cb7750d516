"""Read a convolution's rows where they lie, through a table with the address of each run of channels.

So no window, padding or concatenation is copied. Padding points at a run of its fill.
"""

from dataclasses import dataclass

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import (
    Dim,
    Shape,
    at_most,
    ceil_div,
    product,
    round_up,
    substitute,
    unravel,
    variables,
)
from tilewright.ir import primitives as p
from tilewright.ir.tensor import Tensor
from tilewright.kernels.builder import Buffer, Location
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.group import Group
from tilewright.kernels.strides import probe, stride

SHORTEST_RUN = 8
"""The register tile loads an address for each row and run, which shorter ones would not repay."""


@dataclass(frozen=True)
class Runs:
    """The address of a row's run is at `row + run * stride`."""

    table: Buffer
    stride: int
    length: int
    dtype: DType

    def below(self, rows: Dim) -> "Runs":
        return Runs(self.table.view(rows), self.stride, self.length, self.dtype)

    def right_of(self, columns: Dim) -> "Runs":
        return Runs(
            self.table.view(columns // self.length * self.stride), self.stride, self.length, self.dtype
        )


def _depth_shape(whole: Contraction) -> Shape:
    """Where the channels are few, those of a row of taps make a run together."""
    *taps, channels = shape = whole.depth_shape
    return (*taps[:-1], taps[-1] * channels) if taps and at_most(channels, SHORTEST_RUN - 1) else shape


def _fill_of(tensor: Tensor) -> Tensor | None:
    """The first scalar that its views pad it with."""
    pending = [tensor]
    for each in pending:
        if isinstance(each.primitive, p.Pad):
            return each.operands[1]
        if each is not tensor and not each.shape:
            return each
        pending += [x for x in each.operands if isinstance(each.primitive, p.View) and x not in pending]
    return None


def run_length(group: Group, whole: Contraction, most: int, multiple: int) -> int:
    """The longest that divides the channels and never straddles two places, or 0."""
    *outer, channels = _depth_shape(whole)
    if not isinstance(channels, int):
        return 0
    lengths = [
        n for n in range(min(channels, most), SHORTEST_RUN - 1, -1) if channels % n == n % multiple == 0
    ]
    batch, row = probe("batch", whole.batches).expr, probe("row", whole.rows).expr
    taps = tuple(probe(f"tap{axis}", size).expr for axis, size in enumerate(outer))
    for length in lengths or [channels] * (SHORTEST_RUN <= channels <= 2 * most and channels % multiple == 0):
        if _starts(group, whole, batch, row, taps, probe("run", channels // length).expr, length):
            return length
    return 0


def _starts(
    group: Group, whole: Contraction, batch: Dim, row: Dim, taps: tuple[Dim, ...], run: Dim, length: int
) -> list[Location] | None:
    element, starts = probe("element", length), []
    index = whole.left_index(
        batch, row, taps + unravel(run * length + element.expr, whole.depth_shape[len(taps) :])
    )
    for buffer, offset, guard in group.places(whole.left, index, _fill_of(whole.left)) or ():
        conditions = tuple(each // length if element in variables(each) else each for each in guard)
        if stride(offset, element) != 1 or element in variables(*conditions):
            return None
        starts.append(Location(buffer, substitute(offset, {"%element": 0}), conditions))
    return starts


class RunTable:
    def __init__(self, group: Group, whole: Contraction, most_rows: int, length: int, lanes: int) -> None:
        self.group, self.whole, self.lanes = group, whole, lanes // 2
        *taps, channels = _depth_shape(whole)
        self.shape = (*taps, channels // length)
        spacing = -(-most_rows // lanes) * lanes
        self.padding = group.kernel.scratch(whole.left.dtype, round_up(length, lanes))
        self.runs = Runs(
            group.kernel.scratch(DType.i64, spacing * product(self.shape)), spacing, length, whole.left.dtype
        )

    def fill(self, batch: Dim, first: Dim, rows: Dim) -> None:
        """Rows are lanes. Those past the last get addresses that nothing reads."""
        kernel, whole, runs = self.group.kernel, self.whole, self.runs
        lane = kernel.lane(self.lanes)
        if fill := _fill_of(whole.left):
            for vector in kernel.loop(ceil_div(runs.length, self.lanes)):
                self.padding.store(vector * self.lanes + lane, self.group.read(fill, ()))
        for vector in kernel.loop(ceil_div(rows, self.lanes)):
            row = kernel.bind(kernel.index(first + vector * self.lanes + lane, DType.i64), 0, whole.rows - 1)
            for position in unravel(row, whole.row_shape):
                kernel.index(position, DType.i64)  # Divided here, and not again for each run.
            for number in kernel.loop(product(self.shape)):
                *taps, run = unravel(number, self.shape)
                address = self.padding.address(0)
                for buffer, offset, guard in (
                    _starts(self.group, whole, batch, row, tuple(taps), run, runs.length) or ()
                ):
                    mask = kernel.mask(guard)
                    address = mask.select(buffer.address(offset), address) if mask else buffer.address(offset)
                runs.table.store(number * runs.stride + vector * self.lanes + lane, address)
