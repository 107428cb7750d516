"""Products of a few rows, which wait for their weights: those go straight from memory into registers.

A workgroup takes a strip of columns. Its threads share the depth, and add up their parts in a fixed order.
"""

from dataclasses import dataclass

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, ceil_div, estimate, minimum, unravel
from tilewright.ir import primitives as p
from tilewright.ir.formats import RUN
from tilewright.kernels.builder import Register
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.gpu import long_sums
from tilewright.kernels.gpu.machine import (
    ACCESS_BYTES,
    GpuMachine,
    outer_products,
    power_of_two_above,
    vector_width,
)
from tilewright.kernels.gpu.teams import across_team
from tilewright.kernels.gpu.tiles import Matrices, decoding_of
from tilewright.kernels.group import Group
from tilewright.kernels.indexing import below
from tilewright.kernels.values import Value

HEIGHTS = 1, 2, 4
"""The rows that one workgroup may take."""
MOST_ROWS = 8
LEAST_WEIGHTS = 1 << 14
LEAST_DEPTH = 64
THREADS = 256
SECTOR_BYTES = 32
"""Memory is read in no smaller pieces."""
LOADS = 8
"""A thread has up to so many on their way."""


@dataclass(frozen=True)
class StreamSchedule:
    rows: int
    lanes: int
    """A thread's columns."""
    across: int
    """Threads side by side."""
    piece: int
    """The steps of the depth that a thread takes at a time."""
    team: int
    """Threads that share the depth."""
    along_depth: bool
    """Whether each column of the weights lies together, rather than each step."""
    subgroup: int

    @property
    def columns(self) -> int:
        return self.lanes * self.across


def streamed_rows(product: Contraction) -> int:
    """How many rows a workgroup should take, or 0 if tiles are better."""
    rows, depth = max(estimate(product.rows), 1), estimate(product.depth)
    suits = rows <= MOST_ROWS and depth >= LEAST_DEPTH and depth * estimate(product.columns) >= LEAST_WEIGHTS
    return min(power_of_two_above(rows), max(HEIGHTS)) * suits


def _dividing(size: Dim, most: int) -> int:
    return next(n for bits in reversed(range(most.bit_length())) if size % (n := 1 << bits) == 0)


def schedule_stream(group: Group, machine: GpuMachine, rows: int) -> StreamSchedule:
    product = Contraction(group.anchors[0])
    decoding, depth = decoding_of(product.right), max(estimate(product.depth), 1)
    stored = (decoding.operands[0] if decoding else product.right).dtype
    if Matrices.right(group, product).layout(outer_products(DType.f32), 1, 1).depth_is_inner:
        piece = _dividing(product.depth, ACCESS_BYTES // stored.size)
        team = min(power_of_two_above(depth // piece), THREADS // 2)
        lanes = _dividing(product.columns, 4)
        return StreamSchedule(rows, lanes, THREADS // 2 // team, piece, team, True, machine.subgroup)
    lanes = vector_width(product.columns, stored)
    across = SECTOR_BYTES // (lanes * stored.size)
    vectors = estimate(product.batches) * estimate(product.columns) // lanes
    while across < machine.subgroup and vectors // (2 * across) >= 2 * machine.multiprocessors:
        across *= 2
    is_packed = decoding and isinstance(decoding.primitive, p.Decode)
    least, most = (LOADS, RUN) if is_packed else (1, LOADS)
    piece = _dividing(product.depth, min(max(depth * across // THREADS, least), most))
    team = min(max(power_of_two_above(depth // piece), machine.subgroup // across), THREADS // across)
    return StreamSchedule(rows, lanes, across, piece, team, False, machine.subgroup)


def generate_stream(group: Group, schedule: StreamSchedule) -> None:
    _Strip(group, schedule).write()


class _Strip:
    """Threads past the last row or column repeat it, and their sums are not stored."""

    def __init__(self, group: Group, schedule: StreamSchedule) -> None:
        self.group, self.schedule = group, schedule
        kernel, product = self.kernel, self.product = group.kernel, Contraction(group.anchors[0])
        self.batch, strip, block = kernel.grid(
            product.batches,
            ceil_div(product.columns, schedule.columns),
            ceil_div(product.rows, schedule.rows),
        )
        self.first_row, self.first_column = block * schedule.rows, strip * schedule.columns
        self.thread = kernel.thread(schedule.across * schedule.team)
        if schedule.along_depth:
            self.slot, self.member = unravel(self.thread, (schedule.across, schedule.team))
        else:
            self.member, self.slot = unravel(self.thread, (schedule.team, schedule.across))
        vector = self._clamped(strip * schedule.across + self.slot, product.columns // schedule.lanes)
        self.column = vector * schedule.lanes
        self.rows = [self._clamped(self.first_row + n, product.rows) for n in range(schedule.rows)]
        self.dtype = outer_products(product.dtype).total
        self.totals = [Register(kernel, kernel.constant(0, self.dtype, schedule.lanes)) for _ in self.rows]

    def _clamped(self, number: Dim, count: Dim) -> Dim:
        return self.kernel.narrowed(minimum(number, count - 1), count)

    def write(self) -> None:
        kernel, piece, team = self.kernel, self.schedule.piece, self.schedule.team
        pieces = self.product.depth // piece
        turns = ceil_div(pieces, team)
        length = long_sums.RUN // piece * long_sums.is_long(turns * piece, self.dtype)
        for run in long_sums.runs_of(kernel, turns, length, self.totals):
            for turn in map(run.step, kernel.loop(run.count)):
                with kernel.when(below(number := turn * team + self.member, pieces)):
                    self.multiply(kernel.narrowed(number, pieces) * piece)
        self.finish()

    def weights(self, first: Dim) -> list[Value]:
        """This thread's columns, for each step of a piece."""
        product, lanes, piece = self.product, self.schedule.lanes, self.schedule.piece

        def read(step: Dim, column: Dim, count: int) -> Value:
            index = product.right_index(self.batch, first + step, self.column + column)
            return self.group.read(product.right, index).convert(self.dtype).spread(count)

        if not self.schedule.along_depth:
            return [read(step, self.kernel.lane(lanes), lanes) for step in range(piece)]
        one, *others = (read(self.kernel.lane(piece), column, piece) for column in range(lanes))
        return [one.shuffle(range(step, lanes * piece, piece), *others) for step in range(piece)]

    def multiply(self, first: Dim) -> None:
        product, weights = self.product, self.weights(first)
        width = min(ACCESS_BYTES // product.left.dtype.size, len(weights))
        width = _dividing(product.depth_shape[-1], width)
        sums = [total.value for total in self.totals]
        for start in range(0, len(weights), width):
            for number, row in enumerate(self.rows):
                index = product.left_index(self.batch, row, first + start + self.kernel.lane(width))
                factors = self.group.read(product.left, index).convert(self.dtype).spread(width)
                for step in range(width):
                    sums[number] = weights[start + step].fma(factors.shuffle([step]), sums[number])
        for total, value in zip(self.totals, sums, strict=True):
            total.value = value

    def finish(self) -> None:
        """A subgroup adds up its members' sums, and the subgroups' meet in shared memory."""
        kernel, schedule, product = self.kernel, self.schedule, self.product
        spacing = 1 if schedule.along_depth else schedule.across
        together = min(schedule.subgroup // spacing, schedule.team)
        parts, size = schedule.team // together, schedule.rows * schedule.columns
        shared = kernel.shared(self.dtype, parts * size, "sums")
        for number, total in enumerate(self.totals):
            value = across_team(Value.__add__, total.value, together, spacing)
            own = number * schedule.columns + self.slot * schedule.lanes + kernel.lane(schedule.lanes)
            shared.store(self.member // together * size + own, value, below(self.member % together, 1))
        kernel.barrier()
        for turn in kernel.loop(ceil_div(size, kernel.threads)):
            place = turn * kernel.threads + self.thread
            row = self.first_row + place // schedule.columns
            column = self.first_column + place % schedule.columns
            with kernel.when(below(place, size) + below(row, product.rows) + below(column, product.columns)):
                first, *others = (shared.load(part * size + place) for part in range(parts))
                index = product.result_index(
                    self.batch, kernel.narrowed(row, product.rows), kernel.narrowed(column, product.columns)
                )
                self.group.provide(product.result, index, sum(others, first).convert(product.dtype))
                self.group.finish({product.result: index})
