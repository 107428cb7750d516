"""A GPU as a device. A submission is queued, and has ended only when its event says so."""

import threading
from collections.abc import Iterable, Sequence
from typing import cast

from tilewright.base.errors import Error
from tilewright.runtime import hal
from tilewright.runtime.drivers.cuda_hip.commands import GpuCommandBuffer, Recorder
from tilewright.runtime.drivers.cuda_hip.context import Context
from tilewright.runtime.drivers.cuda_hip.driver import Gpu
from tilewright.runtime.drivers.cuda_hip.executable import GpuExecutable
from tilewright.runtime.drivers.cuda_hip.memory import GpuBuffer, Memory
from tilewright.runtime.drivers.cuda_hip.replay import Replay
from tilewright.runtime.drivers.cuda_hip.script import Script
from tilewright.runtime.program import Binary, Command, Dispatch


class GpuEvent(hal.Event):
    def __init__(self, context: Context, replay: Replay, idle: list[Replay]) -> None:
        self._context, self._idle, self._lock = context, idle, threading.Lock()
        self._replay: Replay | None = replay
        self._spans: Sequence[hal.Span] = ()
        self._failure: tuple[Dispatch, int] | str | None = None

    def wait(self) -> Sequence[hal.Span]:
        with self._context, self._lock:
            if (replay := self._replay) is not None:
                try:
                    self._spans, self._failure = replay.finish()
                except Error as failure:
                    self._failure, self._idle = str(failure), []
                self._replay = None
                self._idle.append(replay)
        if self._failure is None:
            return self._spans
        raise Error(self._failure) if isinstance(self._failure, str) else hal.kernel_failure(*self._failure)


class GpuDevice(hal.Device):
    executable: type[GpuExecutable]
    script: type[Script]
    replay: type[Replay] = Replay

    def __init__(self, gpu: Gpu) -> None:
        self.name = gpu.name
        self._context = Context(gpu)
        self._memory = Memory(self._context)
        self._submitting = threading.Lock()

    def allocate(self, nbytes: int) -> GpuBuffer:
        return self._memory.allocate(nbytes)

    def upload(self, array: hal.AnyArray) -> GpuBuffer:
        buffer = self.mirror(array)
        if not isinstance(array, hal.DeviceArray):
            self._memory.write(buffer.address, array)
        return buffer

    def mirror(self, array: hal.AnyArray) -> GpuBuffer:
        if isinstance(array, hal.DeviceArray):
            assert array.is_plain
            return GpuBuffer(self._memory, array.view.address, array.view.nbytes, array.view.owner)
        return self._memory.take(array.nbytes)

    def load(self, binary: Binary, kernels: Iterable[str]) -> GpuExecutable:
        self._context.gpu.check(binary)
        return self.executable(self._context, binary.images, kernels)

    def record(
        self, executable: hal.Executable, commands: Sequence[Command], sizes: hal.Sizes
    ) -> GpuCommandBuffer:
        return self.recorder(executable, commands)(sizes)

    def recorder(self, executable: hal.Executable, commands: Sequence[Command]) -> Recorder:
        assert isinstance(executable, GpuExecutable)
        return Recorder(self.script, executable, commands)

    def submit(
        self, commands: hal.CommandBuffer, table: Sequence[hal.Buffer], timed: bool = False
    ) -> GpuEvent:
        assert isinstance(commands, GpuCommandBuffer) and len(table) >= commands.script.slot_count
        idle = commands.script.idle[timed]
        with self._context, self._submitting:
            replay = idle.pop() if idle else self.replay(self._memory, commands.script, timed)
            replay.start(commands.offsets, cast("Sequence[GpuBuffer]", table))
        return GpuEvent(self._context, replay, idle)
