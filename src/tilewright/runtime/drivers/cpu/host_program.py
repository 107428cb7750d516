"""Call the native interpreter on host code, and do what it stops for."""

import ctypes
import struct
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tilewright.base.dtypes import Array
from tilewright.base.errors import Error
from tilewright.base.late_sizes import check_bounds, check_requirement, variable_of
from tilewright.base.signature import Requirement
from tilewright.runtime import hal, memory
from tilewright.runtime import program as rt
from tilewright.runtime.drivers.cpu.buffers import CpuBuffer
from tilewright.runtime.drivers.cpu.host_code import TOO_LARGE, Frame, HostCode, Op, Stop
from tilewright.runtime.drivers.cpu.linker import Library
from tilewright.runtime.drivers.cpu.pool import POOL

LOG_ENTRIES = 4096

Allocator = Callable[[int], CpuBuffer]
Provide = Callable[[int, list[int]], CpuBuffer]
"""Makes the output of a number, in a shape."""


class KernelError(Error):
    pass


class _Frame:
    def __init__(self, registers: Array) -> None:
        self.registers = registers.copy()
        self.address = self.registers.ctypes.data
        self.buffers: dict[int, CpuBuffer] = {}
        """By address, since they change slots."""

    def grow(self, allocate: Allocator) -> None:
        """By a quarter or more, so that rising sizes seldom stop the interpreter."""
        slot, wanted = self.registers[Frame.SUBJECT : Frame.BYTES + 1].tolist()
        address, capacity = self.registers[slot : slot + 2].tolist()
        if wanted >= 1 << 62:
            raise memory.out_of_memory(wanted)
        self.buffers.pop(address, None)
        buffer = allocate(max(wanted, capacity + capacity // 4, 1))
        self.buffers[buffer.address] = buffer
        self.registers[slot : slot + 2] = buffer.address, buffer.nbytes


class HostProgram:
    """It keeps a frame for each call that was in flight at once, and has no lock for `fork` to strand."""

    def __init__(self, code: HostCode, library: Library, threads: int, allocate: Allocator) -> None:
        self.code, self._library, self._threads, self._allocate = code, library, threads, allocate
        self._words, self._registers = np.array(code.words, np.int64), np.array(code.registers, np.int64)
        for name, register in code.kernels.items():
            self._registers[register] = library.addresses.get(name) or POOL.addresses[name]
        self._address = self._words.ctypes.data
        self._pack = struct.Struct(f"{code.given_slots}q").pack
        self._idle: list[_Frame] = []

    def packed(self, sizes: hal.Sizes) -> bytes:
        try:
            return struct.pack(
                f"{len(self.code.symbols)}q", *map(sizes.symbols.__getitem__, self.code.symbols)
            )
        except struct.error:
            raise Error(TOO_LARGE) from None

    def run(
        self,
        symbols: bytes,
        table: Sequence[CpuBuffer],
        provide: Provide | None = None,
        log: list[int] | None = None,
    ) -> None:
        """With a `log`, the run is timed. A frame that was interrupted is dropped."""
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = _Frame(self._registers)
        given: bytes | None = symbols + self._pack(*[buffer.address for buffer in table])
        threads, registers = self._threads, frame.registers
        entries = None if log is None else np.empty(2 * LOG_ENTRIES + 4, np.int64)
        while True:
            if entries is not None:
                registers[Frame.LOG : Frame.LOG_END + 1] = entries.ctypes.data, entries[-4:].ctypes.data
            stop = POOL.advance(POOL.state(threads), threads, self._address, frame.address, given)
            if entries is not None and log is not None:
                log += entries[: (int(registers[Frame.LOG]) - entries.ctypes.data) // 8].tolist()
                registers[Frame.LOG] = 0
            if not stop or stop >= Stop.KERNEL_FAILED:
                break
            given = None
            if stop == Stop.NEEDS_MEMORY:
                frame.grow(self._allocate)
            elif stop == Stop.NEEDS_OUTPUT and provide:
                slot, number, *sizes = self._operands(int(registers[Frame.PLACE]))
                registers[slot] = provide(number, registers[sizes].tolist()).address
        try:
            if stop:
                self._fail(registers)
        finally:
            self._idle.append(frame)

    def events(self, log: Sequence[int]) -> Iterator[tuple[rt.Instruction | str, int, int]]:
        """A command with its start and end, an allocation with its bytes, or a symbol's name and value."""
        names = {register: name for name, register in self.code.symbol_registers.items()}
        clock, words = 0, self.code.words
        for place, value in zip(log[::2], log[1::2], strict=True):
            if not place:
                clock = value
            elif words[place] == Op.RUN:
                yield self.code.origins[place], clock, value
                clock = value
            else:
                yield self.code.origins.get(place) or names[words[place + 2]], value, value

    def _operands(self, place: int) -> list[int]:
        return self.code.words[place + 2 : place + self.code.words[place + 1]]

    def _fail(self, registers: Array) -> None:
        symbols = {name: int(registers[number]) for name, number in self.code.symbol_registers.items()}
        match origin := self.code.origins.get(int(registers[Frame.PLACE])):
            case rt.Dispatch():
                status = ctypes.c_int32(int(registers[Frame.STATUS])).value
                raise KernelError(str(hal.kernel_failure(origin, status)))
            case rt.Measure():
                variable = variable_of(origin.symbol)
                check_bounds(variable, symbols[variable.name], symbols, origin.nodes)
            case Requirement():
                check_requirement(origin, symbols)
        raise Error(TOO_LARGE)
