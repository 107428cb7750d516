"""Tiles of a product's operands in shared memory, and the copies that fill them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, Expr, Shape, ceil_div
from tilewright.graph.matching import is_decoded
from tilewright.ir import primitives as p
from tilewright.ir.tensor import Tensor
from tilewright.kernels import arithmetic
from tilewright.kernels.builder import Buffer, Location
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.gpu.machine import ACCESS_BYTES, MatrixInstruction
from tilewright.kernels.group import Group
from tilewright.kernels.indexing import Guard, below
from tilewright.kernels.strides import probe
from tilewright.kernels.values import Value

BANK_CHUNKS = 8
"""Shared memory serves this many 16-byte chunks at once, if their numbers differ modulo it."""

MOST_TURNS = 16
"""A thread with more chunks to copy takes them in a loop, or their loads would fill its registers."""

Turn = TypeVar("Turn", int, Dim)
Transfer = tuple[Buffer, Dim, Value]
"""Where something goes, and that as it is stored."""


@dataclass(frozen=True)
class TileLayout:
    """`extent` rows of the left operand, or columns of the right one, by `depth`. Both are powers of two."""

    instruction: MatrixInstruction
    extent: int
    depth: int
    depth_is_inner: bool
    is_right: bool = False

    @property
    def dtype(self) -> DType:
        return (self.is_right and self.instruction.right_operand) or self.instruction.operand

    @property
    def chunk(self) -> int:
        return ACCESS_BYTES // self.dtype.size

    @property
    def row_chunks(self) -> int:
        return (self.depth if self.depth_is_inner else self.extent) // self.chunk


@dataclass(frozen=True)
class SharedTile:
    layout: TileLayout
    buffer: Buffer

    def offset(self, position: Dim, depth: Dim) -> Dim:
        """Chunks are swizzled, so that the rows that a fragment load reads at once lie in different banks."""
        layout, kernel = self.layout, self.buffer.kernel
        outer, inner = (position, depth) if layout.depth_is_inner else (depth, position)
        number = outer * layout.row_chunks + inner // layout.chunk
        rows_in_line = max(BANK_CHUNKS // layout.row_chunks, 1)
        if layout.depth_is_inner or layout.dtype.size == 2:
            key = outer // max(layout.instruction.row_spacing, rows_in_line) % BANK_CHUNKS
        else:  # A row is read by single words, two chunks at a time.
            key = outer // rows_in_line * 2 % BANK_CHUNKS
        bank = number % BANK_CHUNKS
        swizzled = kernel.once(
            ("swizzle", bank, key),
            lambda: kernel.bind(kernel.index(bank) ^ kernel.index(key), 0, BANK_CHUNKS - 1),
        )
        return (number // BANK_CHUNKS * BANK_CHUNKS + swizzled) * layout.chunk + inner % layout.chunk


def decoding_of(tensor: Tensor) -> Tensor | None:
    """The op that makes it of narrower codes, if only views follow that."""
    tensor = tensor.under_views
    return tensor if is_decoded(tensor) or isinstance(tensor.primitive, p.Decode) else None


@dataclass(frozen=True)
class Matrices:
    """One operand of a contraction, indexed by batch, by row or column, and by depth."""

    group: Group
    tensor: Tensor
    index: Callable[[Dim, Dim, Dim], Shape]
    batches: Dim
    extent: Dim
    depth: Dim
    prefers_depth: bool

    @staticmethod
    def left(group: Group, product: Contraction) -> "Matrices":
        sizes = product.batches, product.rows, product.depth
        return Matrices(group, product.left, product.left_index, *sizes, prefers_depth=True)

    @staticmethod
    def right(group: Group, product: Contraction) -> "Matrices":
        def index(batch: Dim, column: Dim, depth: Dim) -> Shape:
            return product.right_index(batch, depth, column)

        return Matrices(group, product.right, index, product.batches, product.columns, product.depth, False)

    def _any_chunk(self, depth_is_inner: bool, chunk: int) -> tuple[Shape, Guard]:
        inner, outer = (self.depth, self.extent) if depth_is_inner else (self.extent, self.depth)
        along = probe("chunk", ceil_div(inner, chunk) + 1).expr * chunk + self.group.kernel.lane(chunk)
        across, batch = probe("across", outer + 1).expr, probe("batch", self.batches).expr
        index = self.index(batch, across, along) if depth_is_inner else self.index(batch, along, across)
        return index, below(along, inner)

    def layout(self, instruction: MatrixInstruction, extent: int, depth: int) -> TileLayout:
        """A tile lies as its source does, so that copying it never transposes."""
        chunk = ACCESS_BYTES // instruction.operand.size
        lane = self.group.kernel.lane(chunk)
        assert isinstance(lane, Expr) and lane.atom
        atom = lane.atom

        def gathers(depth_is_inner: bool) -> int:
            return self.group.scattered_reads(self.tensor, self._any_chunk(depth_is_inner, chunk)[0], atom)

        depth_is_inner = min(self.prefers_depth, not self.prefers_depth, key=gathers)
        return TileLayout(
            instruction, extent, depth, depth_is_inner, self.tensor.dtype is instruction.right_operand
        )

    def is_plain(self, layout: TileLayout) -> bool:
        """Whether each chunk is 16 aligned bytes of a buffer, or zeros."""
        kernel, (index, guard) = self.group.kernel, self._any_chunk(layout.depth_is_inner, layout.chunk)
        found = self.group.locate(self.tensor, index)
        if found is None or self.tensor.dtype is not layout.dtype:
            return False
        start, varying = kernel.split_uniform(found.offset)
        aligned = varying == kernel.lane(layout.chunk) and start % layout.chunk == 0
        return aligned and all(map(kernel.is_uniform, guard + found.guard))

    def padding(self, layout: TileLayout) -> Location:
        """For a plain chunk that is known to lie in the padding: a place whose guard never holds."""
        found = self.group.locate(self.tensor, self._any_chunk(layout.depth_is_inner, layout.chunk)[0])
        assert found is not None
        return Location(found.buffer, self.group.kernel.lane(layout.chunk), (-1,))


@dataclass(frozen=True)
class TileCopy:
    """One tile on its way to shared memory. What lies past the matrix's depth becomes zero."""

    source: Matrices
    tile: SharedTile
    thread: Dim
    batch: Dim
    first: Dim
    first_depth: Dim

    @property
    def turns(self) -> int:
        layout = self.tile.layout
        return -(-layout.extent * layout.depth // (layout.chunk * self.tile.buffer.kernel.threads))

    def _chunks(self, turns: Iterable[Turn]) -> Iterator[tuple[Turn, Dim, Dim]]:
        """The turn, and the position and depth in the tile of each of this thread's chunks."""
        layout, kernel = self.tile.layout, self.tile.buffer.kernel
        decoding = decoding_of(self.source.tensor)
        shares_words = (
            decoding and isinstance(decoding.primitive, p.Decode) and kernel.threads >= layout.row_chunks
        )
        for turn in turns:
            number = turn * kernel.threads + self.thread
            if shares_words:  # A thread takes neighbouring steps, whose codes it loads at once.
                row = self.thread // layout.row_chunks * self.turns + turn
                number = row * layout.row_chunks + self.thread % layout.row_chunks
            outer = number // layout.row_chunks
            inner = number % layout.row_chunks * layout.chunk + kernel.lane(layout.chunk)
            with kernel.when(below(number, layout.extent * layout.depth // layout.chunk)):
                yield (turn, outer, inner) if layout.depth_is_inner else (turn, inner, outer)

    def _source(self, position: Dim, depth: Dim) -> tuple[Shape, Guard, Guard]:
        source, position, depth = self.source, self.first + position, self.first_depth + depth
        return (
            source.index(self.batch, position, depth),
            below(position, source.extent),
            below(depth, source.depth),
        )

    def _read(self, position: Dim, depth: Dim) -> Value:
        """As it is stored."""
        group, tensor, dtype = self.source.group, self.source.tensor, self.tile.layout.dtype
        index, exists, counts = self._source(position, depth)
        found = group.locate(tensor, index)
        if found and tensor.dtype is dtype and group.kernel.lanes_of(found.offset) > 1:
            return found.buffer.load_raw(found.offset, exists + counts + found.guard)
        value = group.read(tensor, index, exists + counts).convert(dtype.computed_as)
        return arithmetic.to_stored(group.kernel.masked(counts, value, 0), dtype)

    def transfers(self) -> Iterator[Transfer]:
        for _, position, depth in self._chunks(range(self.turns)):
            yield self.tile.buffer, self.tile.offset(position, depth), self._read(position, depth)

    def directly(self) -> None:
        turns: Sequence[Dim] = range(self.turns)
        at_once = MOST_TURNS // 2 if len(turns) > MOST_TURNS else len(turns)
        for batch in self.tile.buffer.kernel.loop(ceil_div(len(turns), at_once)):
            for _, position, depth in self._chunks([batch * at_once + turn for turn in turns[:at_once]]):
                self.tile.buffer.store_raw(self.tile.offset(position, depth), self._read(position, depth))

    def asynchronously(self) -> None:
        source = self.source
        for _, position, depth in self._chunks(range(self.turns)):
            index, exists, counts = self._source(position, depth)
            found = source.group.locate(source.tensor, index) or source.padding(self.tile.layout)
            guard = exists + counts + found.guard
            self.tile.buffer.copy_async(self.tile.offset(position, depth), found.buffer, found.offset, guard)

    def registers(self, name: str) -> list[Buffer]:
        layout = self.tile.layout
        return [self.tile.buffer.kernel.local(layout.dtype, layout.chunk, name) for _ in range(self.turns)]

    def to_registers(self, registers: list[Buffer]) -> None:
        lane = self.tile.buffer.kernel.lane(self.tile.layout.chunk)
        for turn, position, depth in self._chunks(range(self.turns)):
            registers[turn].store_raw(lane, self._read(position, depth))

    def from_registers(self, registers: list[Buffer]) -> None:
        lane = self.tile.buffer.kernel.lane(self.tile.layout.chunk)
        for turn, position, depth in self._chunks(range(self.turns)):
            self.tile.buffer.store_raw(self.tile.offset(position, depth), registers[turn].load_raw(lane))


class InFlight:
    """A copy through registers that holds what it loads as it is, and decodes that once it has arrived."""

    def __init__(self, group: Group, transfers: Callable[[], Iterator[Transfer]], name: str) -> None:
        self.group, self.transfers, self.name = group, transfers, name
        self.mark = self.group.kernel.mark()
        self.registers: list[Buffer] = []

    def to_registers(self) -> None:
        kernel = self.group.kernel

        def keep(tensor: Tensor, offset: Dim, guard: Guard) -> Value:
            raw = self.group.inputs[tensor].load_raw(offset, guard)
            with kernel.back_at(self.mark):
                self.registers.append(kernel.local(raw.dtype, raw.lanes, self.name))
            self.registers[-1].store_raw(kernel.lane(raw.lanes), raw)
            return arithmetic.from_stored(raw, tensor.dtype)

        self.group.loader = keep
        list(self.transfers())
        self.group.loader = None

    def from_registers(self) -> None:
        """The same loads are asked for, in the same order."""
        kernel, registers = self.group.kernel, iter(self.registers)

        def kept(tensor: Tensor, offset: Dim, guard: Guard) -> Value:
            raw = next(registers).load_raw(kernel.lane(kernel.lanes_of(offset)))
            return arithmetic.from_stored(raw, tensor.dtype)

        self.group.loader = kept
        for buffer, offset, value in self.transfers():
            buffer.store_raw(offset, value)
        self.group.loader = None
