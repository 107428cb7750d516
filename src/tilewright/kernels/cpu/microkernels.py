"""The inner loops of contractions. Each is compiled once and called by every kernel that needs it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, ceil_div, minimum
from tilewright.ir import tile
from tilewright.kernels.builder import Buffer, KernelBuilder, Register
from tilewright.kernels.cpu.machine import Dot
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


@dataclass(frozen=True)
class RegisterTile:
    """`rows` by `vectors` accumulators. Each step broadcasts a column of A and loads a row of B."""

    rows: int
    vectors: int
    lanes: int
    unroll: int
    dot: Dot | None = None
    """With it, a step covers several elements of the depth, which lie together in B's rows too."""
    streams: bool = False
    """Whether B is read only once, so that its arrival from memory sets the pace."""

    @property
    def interleave(self) -> int:
        return self.dot.depth if self.dot else 1

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    def height(self, all_rows: Dim, block_rows: Dim, step: Dim) -> Dim:
        """How many rows one of a block's tiles has."""
        return self.rows if all_rows % self.rows == 0 else minimum(self.rows, block_rows - step * self.rows)

    def ahead(self, panel: Buffer, depth: Dim, step: Dim, steps: Dim) -> tuple[Buffer, Dim]:
        """Packed weights are used in the order in which they lie, so tiles share out the next panel."""
        pace = ceil_div(self.columns * self.interleave, steps)
        return panel.view(depth * self.columns + depth // self.interleave * step * pace), pace

    def multiply_rows(
        self,
        rows: Dim,
        all_rows: Dim,
        a: Matrix,
        b: Matrix,
        c: Matrix,
        depth: Dim,
        accumulate: Dim,
        prefetch: tuple[Buffer, Dim] | None = None,
    ) -> None:
        """`rows` of C become A B, plus themselves if `accumulate` is above 0. They are a tile of `all_rows`.

        Each step of the depth also prefetches a line of a buffer, and moves on by a number of elements.
        """
        kernel, (ahead, pace) = c.buffer.kernel, prefetch or (b.buffer, 0)
        types = a.buffer.dtype, b.buffer.dtype, c.buffer.dtype, ahead.dtype
        rest, is_transposed = all_rows % self.rows, a.step != 1
        for height in sorted({self.rows, rest} - {0}) if isinstance(rest, int) else range(1, self.rows + 1):
            verb = ("stream" if self.streams else "multiply") + "_across" * is_transposed
            name = f"{verb}_{height}x{self.columns}_by{self.unroll * self.interleave}_" + "_".join(
                map(str, types)
            )
            arguments = (
                a.buffer,
                b.buffer,
                c.buffer,
                ahead,
                a.step if is_transposed else a.stride,
                b.stride,
                c.stride,
                depth // self.interleave,
                accumulate,
                pace,
            )
            with kernel.when(below(height - 1, rows) + below(rows, height + 1)):
                kernel.call(
                    name, partial(replace(self, rows=height)._define, is_transposed, *types), *arguments
                )

    def _define(
        self,
        is_transposed: bool,
        a_type: DType,
        b_type: DType,
        dtype: DType,
        ahead_type: DType,
        kernel: KernelBuilder,
    ) -> None:
        a, b, c, ahead = (kernel.buffer_argument(type) for type in (a_type, b_type, dtype, ahead_type))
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
            if self.dot:
                word, bytes_ = kernel.lane(self.interleave), kernel.lane(self.lanes * self.interleave)
                starts = {c: n * self.lanes * self.interleave + bytes_ for n, c in enumerate(columns)}
                right = {c: b.load(position * b_stride + starts[c]).convert(self.dot.right) for c in columns}
            else:
                right = {column: b.load(position * b_stride + column).convert(dtype) for column in columns}
            for row in range(self.rows):
                along = position * self.interleave + word if self.dot else position
                left = a.load(row + along * a_stride if is_transposed else row * a_stride + along)
                for column in columns:
                    totals[row, column].value = self._multiply_add(
                        left, right[column], totals[row, column].value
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

    def _multiply_add(self, left: Value, right: Value, total: Value) -> Value:
        if self.dot is None:
            return left.convert(total.dtype).fma(right, total)
        words = left.bitcast(DType.i32).spread(self.lanes).bitcast(left.dtype)
        return total.builder.pure(
            tile.MultiplyOp, tile.Named("dot"), [words, right, total], total.dtype, self.lanes
        )


def widen(source: Buffer, target: Buffer, vectors: Dim, lanes: int) -> None:
    def define(kernel: KernelBuilder) -> None:
        narrow, wide = kernel.buffer_argument(source.dtype), kernel.buffer_argument(target.dtype)
        for vector in kernel.loop(kernel.size_argument()):
            place = vector * lanes + kernel.lane(lanes)
            wide.store(place, narrow.load(place).convert(target.dtype))

    source.kernel.call(f"widen_{lanes}_{source.dtype}_{target.dtype}", define, source, target, vectors)


def settle(bases: Buffer, parts: Buffer, vectors: Dim, lanes: int, is_started: Dim) -> None:
    """`sums.settled`, in memory. Unless `is_started` is above 0, the bases count as zeros."""

    def define(kernel: KernelBuilder) -> None:
        base, part = kernel.buffer_argument(bases.dtype), kernel.buffer_argument(bases.dtype)
        count, started = kernel.size_argument(), kernel.index(kernel.size_argument()) > 0
        for vector in kernel.loop(count):
            place = vector * lanes + kernel.lane(lanes)
            total, rest = settled(started.select(base.load(place), 0), part.load(place))
            base.store(place, total)
            part.store(place, rest)

    bases.kernel.call(f"settle_{lanes}_{bases.dtype}", define, bases, parts, vectors, is_started)


def sum_each(vectors: Sequence[Value]) -> Value:
    """Lane `i` of the result is the sum of vector `i`. There are as many vectors as lanes."""
    while len(vectors) > 1:
        evens, odds = (range(start, 2 * vectors[0].lanes, 2) for start in (0, 1))
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [a.shuffle(evens, b) + a.shuffle(odds, b) for a, b in pairs]
    return vectors[0]


def transpose_square(source: Buffer, target: Matrix, lanes: int) -> None:
    """Write the transpose of a `lanes` by `lanes` block, in log2(lanes) rounds of two-vector shuffles."""

    def define(kernel: KernelBuilder) -> None:
        block, result = kernel.buffer_argument(source.dtype), kernel.buffer_argument(source.dtype)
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

    source.kernel.call(f"transpose_{lanes}_{source.dtype}", define, source, target.buffer, target.stride)
