"""Tiles on a matrix unit, as AMX is: eight registers of 16 rows of 64 bytes.

Operands are read in whole registers. So their depth is filled out with zeros, and A and C have room for
whole tiles of rows, whose spare ones hold anything.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, ceil_div
from tilewright.ir.dialects import tile
from tilewright.kernels.builder import Buffer, KernelBuilder, Register
from tilewright.kernels.cpu.instructions import Instruction
from tilewright.kernels.cpu.microkernels import LINE_BYTES, Matrix, Strip, Tile
from tilewright.kernels.cpu.runs import Runs
from tilewright.kernels.indexing import below

SIDE = 16
REGISTERS = 8
FIRST_LEFT, FIRST_RIGHT = 4, 6
"""The registers before these hold 32 by 32 totals."""
PIECE_ORDER = ((2, 0), (1, 0), (1, 1), (0, 1), (0, 2), (0, 0))
"""The products of pieces that reach an f32's digits. Each shares an operand with the one before."""


class Unit:
    """The instructions, or without an intrinsic the same in plain arithmetic on arrays."""

    def __init__(self, kernel: KernelBuilder, instruction: Instruction) -> None:
        self.kernel, self.instruction, self.is_real = kernel, instruction, bool(instruction.intrinsic)
        self.arrays = [
            kernel.local(DType.u8, SIDE * LINE_BYTES) for _ in range(REGISTERS) if not self.is_real
        ]

    def _emit(self, name: str, registers: Sequence[int], memory: Matrix | None = None) -> None:
        operands = [self.kernel.constant(number, DType.i8).ssa for number in registers]
        if memory:
            operands += [memory.buffer.ssa, self.kernel.index(memory.stride * memory.buffer.dtype.size).ssa]
        self.kernel.emit(tile.EffectOp, tile.Named(name), operands)

    def _lines(self, register: int, memory: Matrix) -> Iterator[tuple[Buffer, Buffer]]:
        for row in self.kernel.loop(SIDE):
            own = self.arrays[register].view(row * LINE_BYTES, DType.u32)
            yield own, memory.buffer.view(row * memory.stride, DType.u32)

    def clear(self, register: int) -> None:
        if self.is_real:
            return self._emit("x86.tilezero", [register])
        for position, _ in self.kernel.vector_loop(SIDE * LINE_BYTES, LINE_BYTES):
            self.arrays[register].store(position, self.kernel.constant(0, DType.u8))

    def load(self, register: int, memory: Matrix) -> None:
        if self.is_real:
            return self._emit("x86.tileloadd64", [register], memory)
        for own, line in self._lines(register, memory):
            own.store(self.kernel.lane(SIDE), line.load(self.kernel.lane(SIDE)))

    def store(self, register: int, memory: Matrix) -> None:
        if self.is_real:
            return self._emit("x86.tilestored64", [register], memory)
        for own, line in self._lines(register, memory):
            line.store(self.kernel.lane(SIDE), own.load(self.kernel.lane(SIDE)))

    def multiply(self, totals: int, left: int, right: int) -> None:
        kernel, dot = self.kernel, self.instruction
        if self.is_real:
            return self._emit(dot.intrinsic, [totals, left, right])
        c = self.arrays[totals].view(0, DType.f32 if dot.left.is_float else DType.i32)
        a, b = self.arrays[left].view(0, dot.left), self.arrays[right].view(0, dot.right)
        for row in kernel.loop(SIDE):
            part, place = Register(kernel, kernel.constant(0, c.dtype, SIDE)), row * SIDE + kernel.lane(SIDE)
            for step in kernel.loop(SIDE):
                own = a.load_raw((row * SIDE + step) * dot.depth + kernel.lane(dot.depth))
                others = b.load_raw(step * SIDE * dot.depth + kernel.lane(SIDE * dot.depth))
                part.value = dot.apply([own], others, part.value)
            c.store(place, c.load(place) + part.value)


@dataclass(frozen=True)
class MatrixTile(Tile):
    pieces: tuple[int, int] = (1, 1)
    """How many of each operand follow one another in each step of the depth (see `splitting.py`)."""

    @staticmethod
    def of(instruction: Instruction, columns: int, pieces: tuple[int, int] = (1, 1)) -> "MatrixTile":
        return MatrixTile(2 * SIDE, -(-columns // SIDE), SIDE, instruction, pieces)

    @property
    def multiple(self) -> int:
        return LINE_BYTES // self.instruction.left.size

    @contextmanager
    def ready(self, kernel: KernelBuilder) -> Iterator[None]:
        """Palette 1, then each register's bytes in a row as 16 bits, then its rows as 8."""
        if not self.instruction.intrinsic:
            yield
            return
        each = (0x0001_0001_0001_0001 * LINE_BYTES, 0x0101_0101_0101_0101 * SIDE)
        configuration = kernel.local(DType.u64, 8)
        for place, word in enumerate([1, 0, each[0], each[0], 0, 0, each[1], 0]):
            configuration.store(place, kernel.constant(word, DType.u64))
        kernel.emit(tile.EffectOp, tile.Named("x86.ldtilecfg"), [configuration.ssa])
        yield
        kernel.emit(tile.EffectOp, tile.Named("x86.tilerelease"), [])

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
        assert isinstance(a, Matrix)
        kernel, steps, pairs = c.buffer.kernel, ceil_div(depth, self.multiple), range(0, self.vectors, 2)
        size = packed.dtype.size if packed else 0
        lines = ceil_div(self.multiple * self.columns * size // LINE_BYTES, strip.strips * len(pairs))
        for first in pairs:
            share = (strip.number * len(pairs) + first // 2) * steps * lines * LINE_BYTES
            following = packed.view(depth * self.columns, DType.u8).view(share) if packed else None
            right, totals = b.right_of(first * SIDE * self.interleave), c.right_of(first * SIDE)
            buffers = a.buffer, right.buffer, totals.buffer, following or b.buffer.view(0, DType.u8)
            across = min(2, self.vectors - first)
            for down, guard in (1, below(strip.rows, SIDE + 1)), (2, below(SIDE, strip.rows)):
                name = f"multiply_{down}x{across}_{self.instruction}_{self.pieces[0]}by{self.pieces[1]}"
                define = partial(self._define, down, across, [each.dtype for each in buffers])
                for _ in kernel.maybe(guard):
                    kernel.call(
                        name, define, *buffers, a.stride, b.stride, c.stride, accumulate, lines, steps
                    )

    def _define(self, down: int, across: int, types: Sequence[DType], kernel: KernelBuilder) -> None:
        *buffers, ahead = map(kernel.buffer_argument, types)
        a, b, c = (Matrix(buffer, kernel.size_argument()) for buffer in buffers)
        accumulate, lines, steps = (kernel.size_argument() for _ in range(3))
        unit, corners = Unit(kernel, self.instruction), [(i, j) for i in range(down) for j in range(across)]
        with kernel.when(below(0, accumulate)):
            for i, j in corners:
                unit.load(2 * i + j, c.below(i * SIDE).right_of(j * SIDE))
        with kernel.when(below(accumulate, 1)):
            for i, j in corners:
                unit.clear(2 * i + j)
        for step in kernel.loop(steps):
            for line in kernel.loop(lines):
                ahead.prefetch((step * lines + line) * LINE_BYTES)
            held: dict[int, int] = {}
            for left, right in PIECE_ORDER:
                for i, j in corners if left < self.pieces[0] and right < self.pieces[1] else ():
                    if held.get(FIRST_LEFT + i) != left:
                        start = (step * self.pieces[0] + left) * self.multiple
                        unit.load(FIRST_LEFT + i, a.below(i * SIDE).right_of(start))
                    if held.get(FIRST_RIGHT + j) != right:
                        start = (step * self.pieces[1] + right) * SIDE
                        unit.load(FIRST_RIGHT + j, b.below(start).right_of(j * SIDE * self.interleave))
                    held |= {FIRST_LEFT + i: left, FIRST_RIGHT + j: right}
                    unit.multiply(2 * i + j, FIRST_LEFT + i, FIRST_RIGHT + j)
        for i, j in corners:
            unit.store(2 * i + j, c.below(i * SIDE).right_of(j * SIDE))
