"""The inner loops of contractions. Each is compiled once and called by every kernel that needs it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, ceil_div, minimum
from tilewright.kernels.builder import Buffer, KernelBuilder, Register
from tilewright.kernels.cpu.instructions import Instruction
from tilewright.kernels.cpu.runs import Runs
from tilewright.kernels.indexing import below
from tilewright.kernels.sums import settled
from tilewright.kernels.values import Value

LINE_BYTES = 64
STREAM_BYTES = 8192
"""How far ahead a streaming tile prefetches."""


@dataclass(frozen=True)
class Matrix:
    """Element `(row, column)` is at `row * stride + column * step`."""

    buffer: Buffer
    stride: Dim
    step: Dim = 1

    def below(self, rows: Dim) -> "Matrix":
        return Matrix(self.buffer.view(rows * self.stride), self.stride, self.step)

    def right_of(self, columns: Dim) -> "Matrix":
        return Matrix(self.buffer.view(columns * self.step), self.stride, self.step)


class Strip(NamedTuple):
    """The rows of a block that one register tile takes: this is `number` of so many `strips`."""

    number: Dim
    strips: Dim
    first: Dim
    rows: Dim
    heights: Sequence[int]
    """All that `rows` can be."""

    def each_height(self, kernel: KernelBuilder, most: int) -> Iterator[int]:
        """Writes a branch for each of `heights` up to `most`."""
        for height in (each for each in self.heights if each <= most):
            for _ in kernel.maybe(below(height - 1, self.rows) + below(self.rows, height + 1)):
                yield height


@dataclass(frozen=True)
class Tile(ABC):
    """The totals that are computed at once: `rows` of `vectors`."""

    rows: int
    vectors: int
    lanes: int
    instruction: Instruction
    """The elements of the depth that it takes at once lie together in B's rows too."""

    @property
    def multiple(self) -> int:
        """Both operands have zeros up to a multiple of this in their depth."""
        return self.interleave

    @property
    def interleave(self) -> int:
        return self.instruction.depth

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    def strips(self, kernel: KernelBuilder, rows: Dim, totals: Sequence[Dim]) -> Iterator[Strip]:
        """Loops over a block, whose rows beyond a whole number of tiles are those of one of `totals`."""
        rests, count = {total % self.rows for total in totals}, ceil_div(rows, self.rows)
        is_known = all(isinstance(rest, int) for rest in rests)
        heights = [n for n in range(1, self.rows + 1) if n in rests or n == self.rows or not is_known]
        for number in kernel.loop(count):
            height = self.rows if rests == {0} else minimum(self.rows, rows - number * self.rows)
            yield Strip(number, count, number * self.rows, height, heights)

    def ready(self, kernel: KernelBuilder) -> AbstractContextManager[None]:
        """Around all of a workgroup's calls."""
        return nullcontext()

    @abstractmethod
    def multiply(
        self,
        strip: Strip,
        a: Matrix | Runs,
        b: Matrix,
        c: Matrix,
        depth: Dim,
        accumulate: Dim,
        packed: Buffer | None = None,
    ) -> None:
        """A strip of C becomes A B, plus itself if `accumulate` is above 0.

        Packed weights are used in the order in which they lie, so strips share out what follows `packed`.
        """


@dataclass(frozen=True)
class RegisterTile(Tile):
    """Each step broadcasts a column of A and loads a row of B."""

    unroll: int = 1
    streams: bool = False
    """Whether B is read only once, so that its arrival from memory sets the pace."""
    by_element: bool = False
    """Whether each row of A is loaded once for all the `unroll` steps, which take a lane each."""

    def multiply(
        self,
        strip: Strip,
        a: Matrix | Runs,
        b: Matrix,
        c: Matrix,
        depth: Dim,
        accumulate: Dim,
        packed: Buffer | None = None,
    ) -> None:
        kernel, steps = c.buffer.kernel, ceil_div(depth, self.interleave)
        pace = ceil_div(self.columns * self.interleave, strip.strips) if packed else 0
        ahead = packed.view(depth * self.columns + steps * strip.number * pace) if packed else b.buffer
        spacing: Dim
        if isinstance(a, Runs):
            layout, left, spacing = "runs", a.table, a.stride
            sizes = [depth // a.length, a.length // self.interleave]
        else:
            layout, left, sizes = "rows" if a.step == 1 else "across", a.buffer, [steps]
            spacing = a.stride if a.step == 1 else a.step
        buffers = left, b.buffer, c.buffer, ahead
        types = [a.dtype if isinstance(a, Runs) else left.dtype, *(buffer.dtype for buffer in buffers[1:])]
        verb = f"{'stream' if self.streams else 'multiply'}_{layout}" + "_lanes" * self.by_element
        for height in strip.each_height(kernel, self.rows):
            name = f"{verb}_{height}x{self.vectors}x{self.lanes}_by{self.unroll}_{self.instruction}_"
            define = partial(replace(self, rows=height)._define, layout, types)
            arguments = *buffers, spacing, b.stride, c.stride, accumulate, pace, *sizes
            kernel.call(name + "_".join(map(str, types)), define, *arguments)

    def _define(self, layout: str, types: Sequence[DType], kernel: KernelBuilder) -> None:
        a_type, b_type, dtype, _ = types
        a, b, c, ahead = map(kernel.buffer_argument, [DType.i64 if layout == "runs" else a_type, *types[1:]])
        a_stride, b_stride, c_stride, accumulate, ahead_step = (kernel.size_argument() for _ in range(5))
        runs, depth = kernel.size_argument() if layout == "runs" else 1, kernel.size_argument()
        totals = Accumulators(kernel, self, dtype)

        def steps(starts: Sequence[Buffer], panel: Buffer, first: Dim, count: int) -> None:
            together = count if self.by_element and layout != "across" else 1
            for position in (first + offset for offset in range(0, count, together)):
                if self.streams:
                    for start in range(
                        0, together * self.columns * self.interleave, LINE_BYTES // b_type.size
                    ):
                        panel.prefetch(position * b_stride + start + STREAM_BYTES // b_type.size)
                along = position * self.interleave + kernel.lane(together * self.interleave)
                rows = range(self.rows)
                offsets = (
                    row + along * a_stride if layout == "across" else row * a_stride + along for row in rows
                )
                left = [(start, along) for start in starts] or [(a, offset) for offset in offsets]
                if together > 1:
                    totals.steps_by_element(left, panel, [(position + n) * b_stride for n in range(together)])
                else:
                    totals.step(left, panel, position * b_stride)

        for run in kernel.loop(runs):
            addresses = [a.load(run * a_stride + row) for row in range(self.rows) if layout == "runs"]
            starts = [kernel.buffer_at(each, a_type) for each in addresses]
            panel = b.view(run * depth * b_stride)
            for turn in kernel.loop(depth // self.unroll):
                if not self.streams:
                    ahead.prefetch((run * depth + turn * self.unroll) * ahead_step)
                steps(starts, panel, turn * self.unroll, self.unroll)
            for position in kernel.loop(depth, depth // self.unroll * self.unroll):
                steps(starts, panel, position, 1)
        # Adding C last makes each call's depth a block of its own, which rounds less than one long chain.
        with kernel.when(below(0, accumulate)):
            for row, column, total in totals.results():
                c.store(row * c_stride + column, total + c.load(row * c_stride + column))
        with kernel.when(below(accumulate, 1)):
            for row, column, total in totals.results():
                c.store(row * c_stride + column, total)


class Accumulators:
    """A register tile's totals, as its instruction holds them."""

    def __init__(self, kernel: KernelBuilder, tile: Tile, dtype: DType) -> None:
        self.kernel, self.tile, self.dot = kernel, tile, tile.instruction
        self.columns = [vector * tile.lanes + kernel.lane(tile.lanes) for vector in range(tile.vectors)]
        zero, count = kernel.constant(0, dtype, tile.lanes), tile.vectors * self.dot.rows
        self.totals = [
            [Register(kernel, zero) for _ in range(count)] for _ in range(0, tile.rows, self.dot.rows)
        ]

    def restart(self, values: Sequence[Value]) -> None:
        for row in self.totals:
            for total, value in zip(row, values, strict=True):
                total.value = value

    def step(self, left: Sequence[tuple[Buffer, Dim]], panel: Buffer, start: Dim) -> None:
        """`left` says where each row's elements lie."""
        dot, right = self.dot, list(self._right(panel, start))
        for number, row in enumerate(self.totals):
            own = [self._load(*left[min(number * dot.rows + n, len(left) - 1)]) for n in range(dot.rows)]
            for total, vector in zip(row, right, strict=True):
                total.value = dot.apply(own, vector, total.value)

    def steps_by_element(
        self, left: Sequence[tuple[Buffer, Dim]], panel: Buffer, starts: Sequence[Dim]
    ) -> None:
        """`left` has the elements of all the steps. It takes B a vector at a time."""
        dot, rows = self.dot, [self._load(*each) for each in left]
        for step, start in enumerate(starts):
            own = [_lane(row, step, dot.depth) for row in rows]
            for column, vector in enumerate(self._right(panel, start)):
                for elements, totals in zip(own, self.totals, strict=True):
                    totals[column].value = dot.apply([elements], vector, totals[column].value)

    def _load(self, buffer: Buffer, offset: Dim) -> Value:
        return buffer.load_raw(offset) if self.dot.depth > 1 else buffer.load(offset)

    def _right(self, panel: Buffer, start: Dim) -> Iterator[Value]:
        size = self.tile.lanes * self.dot.depth // self.dot.rows
        for n in range(len(self.totals[0])):
            yield self._load(panel, start + n * size + self.kernel.lane(size)).convert(self.dot.right)

    def results(self) -> Iterator[tuple[int, Dim, Value]]:
        together, lanes = self.dot.rows, self.tile.lanes
        width = lanes // together
        for row in range(self.tile.rows):
            for n, column in enumerate(self.columns):
                first, *others = (x.value for x in self.totals[row // together][n * together :][:together])
                picks = [k // width * lanes + row % together * width + k % width for k in range(lanes)]
                yield row, column, first.shuffle(picks, *others)


def _lane(row: Value, number: int, depth: int) -> Value:
    return (
        row.shuffle([number]) if depth == 1 else row.bitcast(DType.i32).shuffle([number]).bitcast(row.dtype)
    )


def widen(source: Buffer, target: Buffer, vectors: Dim, lanes: int) -> None:
    define = partial(_define_widen, source.dtype, target.dtype, lanes)
    source.kernel.call(f"widen_{lanes}_{source.dtype}_{target.dtype}", define, source, target, vectors)


def _define_widen(source: DType, target: DType, lanes: int, kernel: KernelBuilder) -> None:
    narrow, wide = kernel.buffer_argument(source), kernel.buffer_argument(target)
    for vector in kernel.loop(kernel.size_argument()):
        place = vector * lanes + kernel.lane(lanes)
        wide.store(place, narrow.load(place).convert(target))


def settle(bases: Buffer, parts: Buffer, vectors: Dim, lanes: int, is_started: Dim) -> None:
    """`sums.settled`, in memory. Unless `is_started` is above 0, the bases count as zeros."""
    define = partial(_define_settle, bases.dtype, lanes)
    bases.kernel.call(f"settle_{lanes}_{bases.dtype}", define, bases, parts, vectors, is_started)


def _define_settle(dtype: DType, lanes: int, kernel: KernelBuilder) -> None:
    base, part = kernel.buffer_argument(dtype), kernel.buffer_argument(dtype)
    count, started = kernel.size_argument(), kernel.index(kernel.size_argument()) > 0
    for vector in kernel.loop(count):
        place = vector * lanes + kernel.lane(lanes)
        total, rest = settled(started.select(base.load(place), 0), part.load(place))
        base.store(place, total)
        part.store(place, rest)


def sum_each(vectors: Sequence[Value]) -> Value:
    """Lane `i` of the result is the sum of vector `i`. There are as many vectors as lanes."""
    while len(vectors) > 1:
        evens, odds = (range(start, 2 * vectors[0].lanes, 2) for start in (0, 1))
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [a.shuffle(evens, b) + a.shuffle(odds, b) for a, b in pairs]
    return vectors[0]


def transpose_square(source: Buffer, target: Matrix, lanes: int) -> None:
    """Write the transpose of a `lanes` by `lanes` block, in log2(lanes) rounds of two-vector shuffles."""
    define = partial(_define_transpose, source.dtype, lanes)
    source.kernel.call(f"transpose_{lanes}_{source.dtype}", define, source, target.buffer, target.stride)


def _define_transpose(dtype: DType, lanes: int, kernel: KernelBuilder) -> None:
    block, result = kernel.buffer_argument(dtype), kernel.buffer_argument(dtype)
    stride, lane, half = kernel.size_argument(), kernel.lane(lanes), lanes // 2
    rows = [block.load(row * lanes + lane) for row in range(lanes)]
    for _ in range(lanes.bit_length() - 1):
        rows = [
            rows[pair].shuffle([start + n // 2 + n % 2 * lanes for n in range(lanes)], rows[pair + half])
            for pair in range(half)
            for start in (0, half)
        ]
    for row, value in enumerate(rows):
        result.store(row * stride + lane, value)
