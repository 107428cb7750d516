"""A panel of weights in a few bits each (`ir/formats.py`), as a product reads it.

For a few rows they are decoded in registers. For many, a piece of the panel is decoded into scratch.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, ceil_div
from tilewright.ir import primitives as p
from tilewright.ir.dialects import tile
from tilewright.ir.formats import RUN, Format
from tilewright.kernels import arithmetic
from tilewright.kernels.builder import Buffer, KernelBuilder, Register
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.cpu.microkernels import LINE_BYTES, STREAM_BYTES, Matrix, RegisterTile, Strip
from tilewright.kernels.indexing import below
from tilewright.kernels.values import Value, joined

TABLE_LANES = 16
"""With so many, one permutation looks up the level of a code of up to four bits."""


def format_of(product: Contraction) -> Format | None:
    """If the weights can be read by panels. A table with one entry for each column has a group of 0."""
    if not isinstance(decode := product.right.primitive, p.Decode) or product.dtype is not DType.f32:
        return None
    if not all(
        (x.is_constant and not x.primitive) or isinstance(x.primitive, p.Unpack)
        for x in product.right.operands
    ):
        return None
    form = decode.format
    zeros, scales, offsets = (
        tuple(n * (n < decode.depth) for n in groups) for groups in (form.zeros, form.scales, form.offsets)
    )
    form = replace(form, zeros=zeros, scales=scales, offsets=offsets)
    step = RUN if decode.depth % RUN else RUN // 2
    return None if any(group % step for group in form.groups) else form


@dataclass(frozen=True)
class Panel:
    """Its words and its tables, each as wide as the tile. Steps count from the top of the panel."""

    format: Format
    tile: RegisterTile
    types: tuple[DType, ...]
    permutes: bool

    def call(self, verb: str, define: Callable[[KernelBuilder], None], *arguments: Buffer | Dim) -> None:
        kernel = next(each.kernel for each in arguments if isinstance(each, Buffer))
        described = repr((self.format, self.tile.vectors, self.tile.lanes, self.types, self.permutes))
        kernel.call(
            f"{verb}_{self.format.bits}bits_{hashlib.sha256(described.encode()).hexdigest()[:12]}",
            define,
            *arguments,
        )

    def stream(
        self, buffers: Sequence[Buffer], strip: Strip, a: Matrix, c: Matrix, start: Dim, depth: Dim
    ) -> None:
        """The strip of C gains A times whole runs, or at the top of the panel becomes that."""
        for height in strip.each_height(a.buffer.kernel, self.tile.rows):
            sizes = a.stride, a.step, c.stride, start // RUN, depth // RUN
            define = partial(self._define_stream, height)
            self.call(f"stream_{height}", define, *buffers, a.buffer, c.buffer, *sizes)

    def codes_from(self, buffers: Sequence[Buffer], start: Dim) -> Buffer:
        """For a register tile to prefetch what follows, which takes a byte for each weight at most."""
        return buffers[0].view(start // RUN * self.format.bits * self.tile.columns, DType.u8)

    def widen(self, buffers: Sequence[Buffer], target: Buffer, start: Dim, depth: Dim) -> None:
        self.call("widen", self._define_widen, *buffers, target, start // RUN, ceil_div(depth, RUN))

    def _define_stream(self, height: int, kernel: KernelBuilder) -> None:
        reader, (a, c) = Reader(self, kernel), map(kernel.buffer_argument, [DType.f32] * 2)
        a_stride, a_step, c_stride, first, count = (kernel.size_argument() for _ in range(5))
        places = [(row, column) for row in range(height) for column in reader.columns]
        zero = kernel.constant(0, DType.f32, self.tile.lanes)
        totals = {place: Register(kernel, zero) for place in places}
        scales_sums = not self.format.offsets and 2 * len(places) <= self.tile.lanes
        for run in kernel.loop(count):
            reader.prefetch(first + run)
            for steps in reader.pieces():
                tables = {column: reader.tables(first + run, steps[0], column) for column in reader.columns}
                sums = {place: zero if scales_sums else total.value for place, total in totals.items()}
                for step in steps:
                    left = [a.load(row * a_stride + (run * RUN + step) * a_step) for row in range(height)]
                    for column in reader.columns:
                        weight = reader.level(first + run, step, column)
                        if not scales_sums:
                            weight = arithmetic.decoded(self.format, weight, tables[column])
                        elif self.format.zeros:
                            weight -= tables[column][0]
                        for row in range(height):
                            sums[row, column] = left[row].multiply_add(weight, sums[row, column])
                for (row, column), total in totals.items():
                    own = sums[row, column]
                    total.value = (
                        own.multiply_add(reader.scale(tables[column]), total.value) if scales_sums else own
                    )
        with kernel.when(below(0, first)):
            for (row, column), total in totals.items():
                total.value += c.load(row * c_stride + column)
        for (row, column), total in totals.items():
            c.store(row * c_stride + column, total.value)

    def _define_widen(self, kernel: KernelBuilder) -> None:
        reader, target = Reader(self, kernel), kernel.buffer_argument(DType.f32)
        first, count = kernel.size_argument(), kernel.size_argument()
        for run in kernel.loop(count):
            reader.prefetch_tables(first + run)
            for column in reader.each_column():
                for steps in reader.pieces():
                    tables = reader.tables(first + run, steps[0], column)
                    for step in steps:
                        weight = arithmetic.decoded(
                            self.format, reader.level(first + run, step, column), tables
                        )
                        target.store((run * RUN + step) * self.tile.columns + column, weight)


class Reader:
    def __init__(self, panel: Panel, kernel: KernelBuilder) -> None:
        self.kernel, self.form, self.tile = kernel, panel.format, panel.tile
        self.permutes = panel.permutes
        self.words, *self.buffers = map(kernel.buffer_argument, panel.types)
        self.columns = [n * self.tile.lanes + kernel.lane(self.tile.lanes) for n in range(self.tile.vectors)]

    def each_column(self) -> Iterator[Dim]:
        return (n * self.tile.lanes + self.columns[0] for n in self.kernel.loop(self.tile.vectors))

    def pieces(self, group: int = RUN) -> list[range]:
        """The steps of a run that share their tables' entries."""
        size = RUN // 2 if any(each % RUN for each in (group, *self.form.groups)) else RUN
        return [range(first, first + size) for first in range(0, RUN, size)]

    def prefetch(self, run: Dim) -> None:
        size = self.form.bits * self.tile.columns
        for start in range(0, size, LINE_BYTES // 4):
            self.words.prefetch(run * size + start + STREAM_BYTES // 4)
        self.prefetch_tables(run)

    def prefetch_tables(self, run: Dim) -> None:
        ahead = run + ceil_div(STREAM_BYTES, 4 * self.form.bits * self.tile.columns)
        for table, group in zip(self.buffers, self.form.groups, strict=True):
            if group:
                entries = max(RUN // group, 1) * self.tile.columns
                for start in range(0, entries, LINE_BYTES // table.dtype.size):
                    table.prefetch(ahead * RUN // group * self.tile.columns + start)

    def tables(self, run: Dim, step: int, column: Dim) -> list[Value]:
        rows = (group and (run * RUN + step) // group for group in self.form.groups)
        pairs = zip(self.buffers, rows, strict=True)
        return [table.load(row * self.tile.columns + column).convert(DType.f32) for table, row in pairs]

    def scale(self, tables: Sequence[Value]) -> Value:
        return reduce(Value.__mul__, tables[len(self.form.zeros) :][: len(self.form.scales)])

    def _word(self, run: Dim, number: Dim, column: Dim) -> Value:
        place = (run * self.form.bits + number) * self.tile.columns + column
        return self.kernel.once((self.words, place), lambda: self.words.load(place))

    def codes(self, run: Dim, step: int, column: Dim, count: int = 1) -> Value:
        """So many neighbours, which share each word evenly."""
        if count == 2:
            return self.codes(run, step, column) | self.codes(run, step + 1, column) << 16
        each = 0x01010101 if count == 4 else 1
        parts = (
            (self._word(run, word, column) >> shift & each * ((1 << width) - 1)) << place
            for word, shift, width, place in self.form.fields(step)
        )
        return joined(parts)

    def level(self, run: Dim, step: int, column: Dim) -> Value:
        kernel, form, (field, *others) = self.kernel, self.form, self.form.fields(step)
        if others:
            word, shift = self.codes(run, step // 4 * 4, column, 4), step % 4 * 8
        else:
            word, shift = self._word(run, field.word, column), field.shift
        if self.permutes and form.bits <= 4:
            numbers = kernel.index(kernel.lane(TABLE_LANES)).bitcast(DType.u32) & (1 << form.bits) - 1
            name, operands = "x86.avx512.permvar.sf.512", [arithmetic.level_of(form, numbers), word >> shift]
            return kernel.pure(tile.IntrinsicOp, tile.Named(name), operands, DType.f32, TABLE_LANES)
        if form.book or not self.permutes:
            return arithmetic.level_of(form, word >> shift & (1 << form.bits) - 1)
        return arithmetic.level_in_place(form, word, shift)  # AVX-512 masks and sets the bits in one op.
