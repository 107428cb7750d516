"""The CPU as a device. Buffers are host memory, and a submission has ended when `submit` returns."""

import ctypes
import mmap
import struct
from collections.abc import Iterable, Sequence
from typing import cast

import llvmlite.binding as llvm

from tilewright.base.dtypes import Array
from tilewright.base.errors import Error
from tilewright.runtime import hal, memory
from tilewright.runtime.buffer_pool import BufferPool
from tilewright.runtime.drivers.cpu.commands import CpuCommandBuffer, Template
from tilewright.runtime.drivers.cpu.cores import usable_cores
from tilewright.runtime.drivers.cpu.linker import Library, check_runs_here
from tilewright.runtime.drivers.cpu.native import MAX_THREADS, STATUS_MASK
from tilewright.runtime.drivers.cpu.pool import POOL
from tilewright.runtime.program import Binary, Command, Dispatch

MARGIN_PAGES = 64


class CpuBuffer(hal.Buffer):
    __slots__ = ("address", "array", "nbytes")

    def __init__(self, array: Array) -> None:
        self.array, self.address, self.nbytes = array, array.ctypes.data, array.nbytes

    @staticmethod
    def at(address: int) -> "CpuBuffer":
        """For a kernel's argument alone. The caller keeps the memory alive, and has checked its size."""
        buffer = CpuBuffer.__new__(CpuBuffer)
        buffer.address = address
        return buffer

    def download(self, array: hal.AnyArray) -> None:
        if array is not self.array:
            assert not isinstance(array, hal.DeviceArray) and array.nbytes == self.nbytes
            ctypes.memmove(array.ctypes.data, self.address, self.nbytes)


class CpuEvent(hal.Event):
    def __init__(self, spans: Sequence[hal.Span] = (), failure: tuple[Dispatch, int] | None = None) -> None:
        self.spans, self.failure = spans, failure

    def wait(self) -> Sequence[hal.Span]:
        if self.failure:
            raise hal.kernel_failure(*self.failure)
        return self.spans


_SUCCESS = CpuEvent()


class CpuDevice(hal.Device):
    name = "cpu"

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._scratch = BufferPool(CpuDevice.allocate)
        POOL.compile()

    @staticmethod
    def allocate(nbytes: int) -> CpuBuffer:
        """A padded window's loads start outside a tensor, with their lanes masked off. Where no page is
        present, that slowed a small depthwise convolution 2.3 times on Zen 5. Reading a page makes it so."""
        margin = min(nbytes // 4 // mmap.PAGESIZE, MARGIN_PAGES) * mmap.PAGESIZE
        block = memory.allocate(nbytes + 2 * margin)
        for edge in (block[:margin], block[margin + nbytes :]) if margin else ():
            edge[:: mmap.PAGESIZE].any()
        return CpuBuffer(block[margin : margin + nbytes])

    def upload(self, array: hal.AnyArray) -> CpuBuffer:
        return CpuBuffer(array)  # type: ignore[arg-type]  # This device borrows no `DeviceArray`.

    mirror = upload

    def load(self, binary: Binary, kernels: Iterable[str]) -> Library:
        check_runs_here(binary)
        return Library(binary.images, kernels)

    def record(
        self, executable: hal.Executable, commands: Sequence[Command], sizes: hal.Sizes
    ) -> CpuCommandBuffer:
        return self.recorder(executable, commands)(sizes)

    def recorder(self, executable: hal.Executable, commands: Sequence[Command]) -> Template:
        assert isinstance(executable, Library)
        return Template(executable, commands)

    def submit(
        self,
        commands: hal.CommandBuffer,
        table: Sequence[hal.Buffer],
        after: Sequence[hal.Event] = (),
        timed: bool = False,
    ) -> hal.Event:
        assert isinstance(commands, CpuCommandBuffer) and len(table) >= commands.slots
        for event in after:
            if cast(CpuEvent, event).failure:
                return event
        addresses = struct.pack(f"{len(table)}q", *[b.address for b in cast("Sequence[CpuBuffer]", table)])
        times = (ctypes.c_int64 * (len(commands.encoded) + 1))() if timed else None
        scratch = self._scratch.take(commands.scratch_stride * self.threads)
        state = POOL.state(self.threads)
        stop = POOL.advance(state, self.threads, commands.address, addresses, scratch.address, times, None)
        while stop and not stop & STATUS_MASK:  # A pause, in which Python runs its signal handlers.
            state, first = POOL.state(self.threads), stop >> 32
            stop = POOL.advance(
                state, self.threads, commands.address, addresses, scratch.address, times, first
            )
        self._scratch.give_back(scratch)
        if stop:
            dispatch = cast(Dispatch, commands.encoded[stop >> 32])
            return CpuEvent(failure=(dispatch, ctypes.c_int32(stop).value))
        return _SUCCESS if times is None else CpuEvent(commands.spans(times[:]))


class CpuDriver(hal.Driver):
    def describe(self) -> dict[str, str]:
        return {"cpu": f"{llvm.get_host_cpu_name()}, {llvm.get_process_triple()}, {usable_cores()} threads"}

    def open(self, index: int, threads: int | None) -> CpuDevice:
        if index:
            raise Error(f"there is no device 'cpu:{index}': all cores together are the device 'cpu'")
        if threads is not None and not 1 <= threads <= MAX_THREADS:
            raise Error(f"threads must be from 1 to {MAX_THREADS}, not {threads}")
        return CpuDevice(threads or min(usable_cores(), MAX_THREADS))

    def check(self, binary: Binary) -> None:
        check_runs_here(binary)
