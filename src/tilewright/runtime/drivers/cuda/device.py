"""A GPU as a device. A submission is queued, and has ended only when its event says so."""

import threading
from collections.abc import Iterable, Sequence
from typing import Any, cast

from tilewright.base.errors import Error
from tilewright.runtime import hal
from tilewright.runtime.drivers.cuda.arrays import CudaArray, Rearranger
from tilewright.runtime.drivers.cuda.commands import CudaCommandBuffer, Recorder
from tilewright.runtime.drivers.cuda.context import Context
from tilewright.runtime.drivers.cuda.executable import CudaExecutable
from tilewright.runtime.drivers.cuda.gpu import Gpu
from tilewright.runtime.drivers.cuda.memory import CudaBuffer, Memory
from tilewright.runtime.drivers.cuda.replay import Replay
from tilewright.runtime.drivers.cuda.script import Script
from tilewright.runtime.program import Binary, Command, Dispatch


class CudaEvent(hal.Event):
    def __init__(
        self, context: Context, replay: Replay, idle: list[Replay], after: "Sequence[CudaEvent]"
    ) -> None:
        self._context, self._idle, self._lock = context, idle, threading.Lock()
        self._replay: Replay | None = replay
        self._after = list(after)
        self._spans: Sequence[hal.Span] = ()
        self._failure: tuple[Dispatch, int] | str | None = None

    def precede(self, context: Context) -> None:
        """Make another stream wait for this event."""
        if context is not self._context:
            with self._lock:
                if self._replay is not None:
                    context.api.cuStreamWaitEvent(context.stream, self._replay.done, 0)

    def wait(self) -> Sequence[hal.Span]:
        # A chain of events may be longer than Python's stack.
        pending = [self]
        while pending:
            if earlier := [event for event in pending[-1]._after if event._replay is not None]:
                pending += earlier
            else:
                pending.pop()._settle()
        if self._failure is None:
            return self._spans
        raise Error(self._failure) if isinstance(self._failure, str) else hal.kernel_failure(*self._failure)

    def _settle(self) -> None:
        with self._context, self._lock:
            if (replay := self._replay) is None:
                return
            try:
                self._spans, self._failure = replay.finish()
            except Error as failure:
                self._failure, self._idle = str(failure), []
            self._failure = next((event._failure for event in self._after if event._failure), self._failure)
            self._replay, self._after = None, []
            self._idle.append(replay)


class GpuDevice(hal.Device):
    """What CUDA and HIP have in common."""

    script: type[Script] = Script

    def __init__(self, gpu: Gpu) -> None:
        self.name = gpu.name
        self._context = Context(gpu)
        self._memory = Memory(self._context)
        self._submitting = threading.Lock()

    def allocate(self, nbytes: int) -> CudaBuffer:
        return self._memory.allocate(nbytes)

    def upload(self, array: hal.AnyArray) -> CudaBuffer:
        buffer = self.mirror(array)
        if not isinstance(array, hal.DeviceArray):
            self._memory.write(buffer.address, array)
        return buffer

    def mirror(self, array: hal.AnyArray) -> CudaBuffer:
        if isinstance(array, hal.DeviceArray):
            return cast(CudaArray, array).as_buffer()
        return self._memory.take(array.nbytes)

    def record(
        self, executable: hal.Executable, commands: Sequence[Command], sizes: hal.Sizes
    ) -> CudaCommandBuffer:
        return self.recorder(executable, commands)(sizes)

    def recorder(self, executable: hal.Executable, commands: Sequence[Command]) -> Recorder:
        assert isinstance(executable, CudaExecutable)
        return Recorder(self.script, executable, commands)

    def submit(
        self,
        commands: hal.CommandBuffer,
        table: Sequence[hal.Buffer],
        after: Sequence[hal.Event] = (),
        timed: bool = False,
    ) -> CudaEvent:
        assert isinstance(commands, CudaCommandBuffer) and len(table) >= commands.script.slot_count
        earlier, idle = cast("Sequence[CudaEvent]", after), commands.script.idle[timed]
        with self._context, self._submitting:
            replay = idle.pop() if idle else Replay(self._memory, commands.script, timed)
            for event in earlier:
                event.precede(self._context)
            replay.start(commands.offsets, cast("Sequence[CudaBuffer]", table))
        return CudaEvent(self._context, replay, idle, earlier)


class CudaDevice(GpuDevice):
    def __init__(self, gpu: Gpu) -> None:
        super().__init__(gpu)
        self._rearranger = Rearranger(self._memory)

    def borrow(self, tensor: Any) -> CudaArray:
        return self._rearranger.borrow(tensor)

    def load(self, binary: Binary, kernels: Iterable[str]) -> CudaExecutable:
        self._context.gpu.check(binary)
        return CudaExecutable(self._context, binary.images, kernels)
