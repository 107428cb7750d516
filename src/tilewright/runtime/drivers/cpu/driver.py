"""The CPU as a device. Buffers are host memory, and a submission has ended when `submit` returns."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import cast

import llvmlite.binding as llvm

from tilewright.base.errors import Error
from tilewright.processes.cores import usable_cores
from tilewright.runtime import hal
from tilewright.runtime.drivers.cpu.buffers import CpuBuffer, allocate
from tilewright.runtime.drivers.cpu.host_code import HostCode, code_of
from tilewright.runtime.drivers.cpu.host_program import HostProgram, KernelError
from tilewright.runtime.drivers.cpu.linker import Library
from tilewright.runtime.drivers.cpu.native import MAX_THREADS
from tilewright.runtime.drivers.cpu.pool import POOL
from tilewright.runtime.drivers.cpu.processor import check_runs_here
from tilewright.runtime.outputs import late_output
from tilewright.runtime.program import Allocate, Barrier, Binary, Command, Program, references, symbols_in


class CpuCommandBuffer(hal.CommandBuffer):
    """Each command ends before the next starts, so a barrier needs no code."""

    def __init__(self, program: HostProgram, commands: Sequence[Command], sizes: hal.Sizes) -> None:
        self.program, self.commands, self.symbols = program, commands, program.packed(sizes)

    def spans(self, log: Sequence[int]) -> list[hal.Span]:
        lengths, clock, spans = (end - start for _, start, end in self.program.events(log)), 0, []
        for command in self.commands:
            spans.append(
                hal.Span(clock, clock := clock + (0 if isinstance(command, Barrier) else next(lengths)))
            )
        return spans


class CpuEvent(hal.Event):
    def __init__(self, spans: Sequence[hal.Span] = (), failure: str = "") -> None:
        self.spans, self.failure = spans, failure

    def wait(self) -> Sequence[hal.Span]:
        if self.failure:
            raise Error(self.failure)
        return self.spans


_SUCCESS = CpuEvent()


class CpuFlow(hal.Flow):
    def __init__(self, host: HostProgram, program: Program) -> None:
        self._host, self._outputs = host, program.outputs

    def run(
        self, table: list[hal.Buffer], outputs: list[hal.AnyArray], sizes: hal.Sizes, trace: hal.Trace | None
    ) -> None:
        def provide(number: int, shape: list[int]) -> CpuBuffer:
            array = outputs[number] = late_output(shape, self._outputs[number][1].dtype.numpy)
            buffer = table[number - len(outputs)] = CpuBuffer(array)
            return buffer

        log: list[int] = []
        self._host.run(
            self._host.packed(sizes), cast("list[CpuBuffer]", table), provide, log if trace else None
        )
        if trace:
            self._read(log, sizes, trace)

    def _read(self, log: Sequence[int], sizes: hal.Sizes, trace: hal.Trace) -> None:
        """A submission is all the commands between two changes of a symbol."""
        commands, spans = list[Command](), list[hal.Span]()
        for subject, first, last in self._host.events(log):
            if isinstance(subject, str):
                commands, spans, sizes = [], [], hal.Sizes({**sizes.symbols, subject: first})
            elif isinstance(subject, Allocate):
                trace.working_bytes[subject.slot] = max(first, trace.working_bytes.get(subject.slot, 0))
            elif isinstance(subject, Command):
                if not commands:
                    trace.submissions.append(hal.Submitted(commands, sizes, spans))
                start = spans[-1].end if spans else 0
                commands.append(subject)
                spans.append(hal.Span(start, start + last - first))


class CpuDevice(hal.Device):
    name = "cpu"

    def __init__(self, threads: int) -> None:
        self.threads = threads
        POOL.compile()

    allocate = staticmethod(allocate)

    def upload(self, array: hal.AnyArray) -> CpuBuffer:
        return CpuBuffer(array)  # type: ignore[arg-type]  # This device borrows no `DeviceArray`.

    mirror = upload

    def load(self, binary: Binary, kernels: Iterable[str]) -> Library:
        check_runs_here(binary)
        return Library(binary.images, kernels)

    def record(
        self, executable: hal.Executable, commands: Sequence[Command], sizes: hal.Sizes
    ) -> hal.CommandBuffer:
        return self.recorder(executable, commands)(sizes)

    def recorder(
        self, executable: hal.Executable, commands: Sequence[Command]
    ) -> Callable[[hal.Sizes], hal.CommandBuffer]:
        """The native code works out the sizes, so all recordings share it."""
        assert isinstance(executable, Library)
        slots = max((each.slot + 1 for command in commands for each in references(command)), default=0)
        code = HostCode(commands, symbols_in(commands), slots)
        return partial(CpuCommandBuffer, HostProgram(code, executable, self.threads, self.allocate), commands)

    def flow(self, executable: hal.Executable, program: Program) -> CpuFlow:
        assert isinstance(executable, Library)
        return CpuFlow(HostProgram(code_of(program), executable, self.threads, self.allocate), program)

    def submit(
        self, commands: hal.CommandBuffer, table: Sequence[hal.Buffer], timed: bool = False
    ) -> hal.Event:
        assert isinstance(commands, CpuCommandBuffer)
        program, log = commands.program, list[int]() if timed else None
        try:
            program.run(commands.symbols, table[: program.code.given_slots], None, log)  # type: ignore[arg-type]
        except KernelError as failure:
            return CpuEvent(failure=str(failure))
        return _SUCCESS if log is None else CpuEvent(commands.spans(log))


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
