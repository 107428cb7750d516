"""Write a kernel with loops, buffers and symbolic offsets."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects import scf
from xdsl.ir import Block, Region, SSAValue

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, Shape, at_most, bounds, product, round_up, unravel
from tilewright.base.tensor_maps import TensorMap
from tilewright.ir.dialects import tile
from tilewright.kernels.arithmetic import from_stored, to_stored
from tilewright.kernels.indexing import Guard, IndexBuilder, below, never_holds
from tilewright.kernels.values import Value

SCRATCH_ALIGNMENT = 64

Functions = dict[str, Callable[["KernelBuilder"], None]]
"""Those that a kernel calls, each with what writes it. All kernels share them by name."""


@dataclass(frozen=True, eq=False)
class Buffer:
    """Flat memory. Elements are loaded as, and stored from, the type that they are computed in."""

    ssa: SSAValue
    dtype: DType
    kernel: KernelBuilder

    def view(self, offset: Dim, dtype: DType | None = None) -> Buffer:
        dtype = dtype or self.dtype
        operands = [self.ssa, self.kernel.index(offset).ssa]
        (result,) = self.kernel.emit(tile.ViewOp, None, operands, tile.buffer_type(dtype))
        return Buffer(result, dtype, self.kernel)

    def _address(self, offset: Dim, guard: Guard) -> tuple[tile.Access, list[SSAValue]]:
        kernel, lanes = self.kernel, self.kernel.lanes_of(offset)
        uniform, varying = kernel.split_uniform(offset)
        if contiguous := varying == kernel.lane(lanes):
            address = [self.ssa, kernel.index(uniform).ssa]
        else:
            address = [self.view(uniform).ssa, kernel.index(varying).ssa]
        mask = kernel.mask(guard)
        assert mask is None or mask.lanes in (1, lanes)
        aligned = contiguous and not isinstance(self.ssa.owner, tile.ViewOp) and uniform % lanes == 0
        return tile.Access(aligned), [*address, mask.ssa] if mask else address

    def load_raw(self, offset: Dim, guard: Guard = ()) -> Value:
        """As stored. A vector if the offset depends on the lane; zero where the guard does not hold."""
        dtype, lanes = self.dtype.stored_as, self.kernel.lanes_of(offset)
        (result,) = self.kernel.emit(
            tile.LoadOp, *self._address(offset, guard), tile.value_type(dtype, lanes)
        )
        return Value(result, dtype, lanes, self.kernel)

    def load(self, offset: Dim, guard: Guard = ()) -> Value:
        return from_stored(self.load_raw(offset, guard), self.dtype)

    def store_raw(self, offset: Dim, value: Value, guard: Guard = ()) -> None:
        value = value.spread(self.kernel.lanes_of(offset))
        access, address = self._address(offset, guard)
        self.kernel.emit(tile.StoreOp, access, [value.ssa, *address])

    def store(self, offset: Dim, value: Value, guard: Guard = ()) -> None:
        self.store_raw(offset, to_stored(value, self.dtype), guard)

    def copy_async(self, offset: Dim, source: Buffer, source_offset: Dim, guard: Guard = ()) -> None:
        operands = [*self._address(offset, ())[1], *source._address(source_offset, guard)[1]]
        self.kernel.emit(tile.AsyncCopyOp, None, operands)

    def address(self, offset: Dim) -> Value:
        position = self.kernel.index(offset, DType.i64)
        type = tile.value_type(DType.i64, position.lanes)
        (result,) = self.kernel.emit(tile.AddressOp, None, [self.ssa, position.ssa], type)
        return Value(result, DType.i64, position.lanes, self.kernel)

    def prefetch(self, offset: Dim) -> None:
        self.kernel.emit(tile.PrefetchOp, None, [self.ssa, self.kernel.index(offset).ssa])


class Location(NamedTuple):
    """Where an element lies. Where the guard fails, it is zero instead."""

    buffer: Buffer
    offset: Dim
    guard: Guard


class Register:
    """A variable that keeps its value from one iteration of a loop to the next."""

    def __init__(self, kernel: KernelBuilder, initial: Value) -> None:
        self._memory, self._lane = kernel.local(initial.dtype, initial.lanes), kernel.lane(initial.lanes)
        self.value = initial

    @property
    def value(self) -> Value:
        return self._memory.load(self._lane)

    @value.setter
    def value(self, value: Value) -> None:
        self._memory.store(self._lane, value)


class KernelBuilder(IndexBuilder):
    def __init__(self, index_type: DType = DType.i64, has_vectors: bool = False) -> None:
        super().__init__(index_type)
        self.has_vectors = has_vectors
        """Whether lanes are those of a CPU's registers, so that shuffles and branches cost little."""
        self.functions: Functions = {}
        self.workgroups: Dim = 1
        self.threads = 1
        self.scratch_bytes: Dim = 0
        self.tensor_maps: list[TensorMap] = []

    def buffer_argument(self, dtype: DType) -> Buffer:
        return Buffer(self.entry.insert_arg(tile.buffer_type(dtype), len(self.entry.args)), dtype, self)

    def buffer_at(self, address: Value, dtype: DType) -> Buffer:
        return Buffer(
            self.emit(tile.BufferAtOp, None, [address.ssa], tile.buffer_type(dtype))[0], dtype, self
        )

    def size_argument(self, low: int = 0) -> Dim:
        argument = self.entry.insert_arg(tile.value_type(self.index_type), len(self.entry.args))
        return self.bind(Value(argument, self.index_type, 1, self), low)

    def special(self, name: str, count: Dim) -> Dim:
        return self.bind(self.pure(tile.SpecialOp, tile.Named(name), (), self.index_type, 1), 0, count - 1)

    def special_buffer(self, name: str, dtype: DType) -> Buffer:
        (result,) = self.emit(tile.SpecialOp, tile.Named(name), (), tile.buffer_type(dtype))
        return Buffer(result, dtype, self)

    def grid(self, *counts: Dim) -> Shape:
        """Sets how many workgroups run, and gives this one's position. The last axis varies fastest."""
        self.workgroups = product(counts)
        return unravel(self.special("workgroup", self.workgroups), counts)

    def local(self, dtype: DType, count: int, name: str = "") -> Buffer:
        (result,) = self.emit(tile.LocalOp, tile.Named(name), (), tile.buffer_type(dtype, count))
        return Buffer(result, dtype, self)

    def shared(self, dtype: DType, count: int, name: str, phase: int = 0) -> Buffer:
        (result,) = self.emit(tile.SharedOp, tile.Shared(name, phase), (), tile.buffer_type(dtype, count))
        return Buffer(result, dtype, self)

    def barrier(self) -> None:
        self.emit(tile.BarrierOp, None, ())

    def thread(self, threads: int) -> Dim:
        """Sets how many threads a workgroup has, and gives this one's number."""
        self.threads = threads
        return self.special("thread", threads)

    def scratch(self, dtype: DType, count: Dim) -> Buffer:
        """Memory of the worker, after the first line, which `Dispatch` describes."""
        start = self.scratch_bytes or SCRATCH_ALIGNMENT
        self.scratch_bytes = start + round_up(count * dtype.size, SCRATCH_ALIGNMENT)
        return self.special_buffer("scratch", DType.u8).view(start, dtype)

    def loop(self, stop: Dim, start: Dim = 0) -> Iterator[Dim]:
        """Use as `for i in kernel.loop(n)`. The body is written once."""
        if at_most(stop, start):
            return
        if stop - start == 1:
            yield start
            return
        with self.counting([self.index(end).ssa for end in (start, stop, 1)]) as counter:
            yield self.bind(counter, int(max(bounds(start)[0], 0)), stop - 1)

    @contextmanager
    def counting(self, ends: Sequence[SSAValue]) -> Iterator[Value]:
        """A loop from its start, stop and step."""
        with self.inside(body := Block(arg_types=[ends[0].type])):
            yield Value(body.args[0], self.index_type, 1, self)
        body.add_op(scf.YieldOp.create())
        self.block.add_op(scf.ForOp.create(operands=ends, regions=[Region(body)]))

    def pipeline(
        self,
        name: str,
        count: Dim,
        parts: Sequence[tile.Placement] = (),
        producers: int = 0,
        teams: int = 1,
        common: Sequence[str] = (),
    ) -> Iterator[Dim]:
        """Like `loop`, for a body made of `statement`s. See `tile.PipelineOp`."""
        body, trips = Block(arg_types=[tile.value_type(self.index_type)]), self.index(count).ssa
        with self.inside(body):
            yield self.bind(Value(body.args[0], self.index_type, 1, self), 0, count - 1)
        record = tile.Pipeline(name, tuple(parts), producers, teams, tuple(common))
        self.block.add_op(tile.PipelineOp.of(record, [trips], regions=[Region(body)]))

    @contextmanager
    def statement(self, name: str, stage: int, order: int) -> Iterator[None]:
        with self.inside(body := Block()):
            yield
        self.block.add_op(tile.StatementOp.of(tile.Placement(name, stage, order), regions=[Region(body)]))

    def loops(self, shape: Sequence[Dim]) -> Iterator[Shape]:
        if not shape:
            yield ()
            return
        for first in self.loop(shape[0]):
            for rest in self.loops(shape[1:]):
                yield (first, *rest)

    def vector_loop(
        self, count: Dim, lanes: int, first: Dim = 0, whole: bool = False
    ) -> Iterator[tuple[Dim, Guard]]:
        """Positions from vector number `first` up to `count`: whole vectors, then a masked tail.

        `whole` promises that there is no tail.
        """
        lane = self.lane(lanes)
        for step in self.loop(count // lanes, first):
            yield step * lanes + lane, ()
        if count % lanes != 0 and not whole:
            with self.when(below(0, count % lanes)):
                yield count // lanes * lanes + lane, below(lane, count % lanes)

    @contextmanager
    def when(self, condition: Guard | Value) -> Iterator[None]:
        """The condition must be the same in all lanes."""
        bit = condition if isinstance(condition, Value) else self.mask(condition)
        if bit is None:
            yield
            return
        body = Block()
        with self.inside(body):
            yield
        body.add_op(scf.YieldOp.create())
        self.block.add_op(scf.IfOp.create(operands=[bit.ssa], regions=[Region(body), Region()]))

    def maybe(self, guard: Guard) -> Iterator[None]:
        """`when` as a loop of at most one turn, so that no code is written if the guard never holds."""
        if not never_holds(guard):
            with self.when(guard):
                yield

    def call(self, name: str, define: Callable[[KernelBuilder], None], *arguments: Buffer | Dim) -> None:
        """Call a shared function, whose buffers may not overlap. `define` must pickle."""
        self.functions[name] = define
        operands = [a.ssa if isinstance(a, Buffer) else self.index(a).ssa for a in arguments]
        self.emit(tile.CallOp, tile.Named(name), operands)
