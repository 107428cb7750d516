"""The inner loops of contractions. Each is compiled once and called by every kernel that needs it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, ceil_div, minimum
from tilewright.kernels.builder import Buffer, KernelBuilder, Register
from tilewright.kernels.cpu.instructions import Instruction
from tilewright.kernels.indexing import below
from tilewright.kernels.sums import settled
from tilewright.kernels.values import Value

LINE_BYTES = 64
STREAM_BYTES = 4096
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


@dataclass(frozen=True)
class RegisterTile:
    """`rows` by `vectors` accumulators. Each step broadcasts a column of A and loads a row of B."""

    rows: int
    vectors: int
    lanes: int
    unroll: int
    instruction: Instruction
    """The elements of the depth that it takes at once lie together in B's rows too."""
    streams: bool = False
    """Whether B is read only once, so that its arrival from memory sets the pace."""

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

    def multiply(
        self,
        strip: Strip,
        a: Matrix,
        b: Matrix,
        c: Matrix,
        depth: Dim,
        accumulate: Dim,
        packed: Buffer | None = None,
    ) -> None:
        """A strip of C becomes A B, plus itself if `accumulate` is above 0.

        Packed weights are used in the order in which they lie, so strips share out what follows `packed`.
        """
        kernel, steps, is_transposed = c.buffer.kernel, depth // self.interleave, a.step != 1
        pace = ceil_div(self.columns * self.interleave, strip.strips) if packed else 0
        ahead = packed.view(depth * self.columns + steps * strip.number * pace) if packed else b.buffer
        buffers, strides = (
            (a.buffer, b.buffer, c.buffer, ahead),
            (a.step if is_transposed else a.stride, b.stride, c.stride),
        )
        types = [buffer.dtype for buffer in buffers]
        verb = ("stream" if self.streams else "multiply") + "_across" * is_transposed
        for height in strip.heights:
            name = f"{verb}_{height}x{self.vectors}x{self.lanes}_by{self.unroll}_{self.instruction}_"
            is_needed = below(height - 1, strip.rows) + below(strip.rows, height + 1)
            for _ in kernel.maybe(is_needed) if height <= self.rows else ():
                define = partial(replace(self, rows=height)._define, is_transposed, types)
                kernel.call(
                    name + "_".join(map(str, types)), define, *buffers, *strides, steps, accumulate, pace
                )

    def _define(self, is_transposed: bool, types: Sequence[DType], kernel: KernelBuilder) -> None:
        (a, b, c, ahead), (_, b_type, dtype, _) = map(kernel.buffer_argument, types), types
        a_stride, b_stride, c_stride, depth, accumulate, ahead_step = (
            kernel.size_argument() for _ in range(6)
        )
        columns = [vector * self.lanes + kernel.lane(self.lanes) for vector in range(self.vectors)]
        zero = kernel.constant(0, dtype, self.lanes)
        totals = {(row, column): Register(kernel, zero) for row in range(self.rows) for column in columns}

        def step(position: Dim) -> None:
            if self.streams:
                for start in range(0, self.columns * self.interleave, LINE_BYTES // b_type.size):
                    b.prefetch(position * b_stride + start + STREAM_BYTES // b_type.size)
            size = self.lanes * self.interleave
            places = (position * b_stride + n * size + kernel.lane(size) for n in range(self.vectors))
            right = [b.load(place).convert(self.instruction.right) for place in places]
            along = position * self.interleave + kernel.lane(self.interleave)
            for row in range(self.rows):
                left = a.load(row + along * a_stride if is_transposed else row * a_stride + along)
                for column, vector in zip(columns, right, strict=True):
                    totals[row, column].value = self.instruction.apply(
                        left, vector, totals[row, column].value
                    )

        for turn in kernel.loop(depth // self.unroll):
            if not self.streams:
                ahead.prefetch(turn * self.unroll * ahead_step)
            for offset in range(self.unroll):
                step(turn * self.unroll + offset)
        for position in kernel.loop(depth, depth // self.unroll * self.unroll):
            step(position)
        # Adding C last makes each call's depth a block of its own, which rounds less than one long chain.
        with kernel.when(below(0, accumulate)):
            for (row, column), total in totals.items():
                total.value += c.load(row * c_stride + column)
        for (row, column), total in totals.items():
            c.store(row * c_stride + column, total.value)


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
