"""A device that runs one command at a time on another, and shows what each kernel read and wrote."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tilewright.base.dtypes import Array
from tilewright.runtime import hal
from tilewright.runtime.program import Barrier, Binary, Command, Copy, Dispatch, Reference

Watcher = Callable[[Dispatch, Mapping[str, int], list[Array], list[Array]], None]
"""Takes a dispatch, the symbols, and the bytes of each binding before and after it."""


@dataclass(frozen=True)
class _Steps(hal.CommandBuffer):
    executable: hal.Executable
    commands: Sequence[Command]
    sizes: hal.Sizes


class SteppingDevice(hal.Device):
    def __init__(self, device: hal.Device, watch: Watcher) -> None:
        self.name, self._device, self._watch = device.name, device, watch

    def allocate(self, nbytes: int) -> hal.Buffer:
        return self._device.allocate(nbytes)

    def upload(self, array: hal.AnyArray) -> hal.Buffer:
        return self._device.upload(array)

    def mirror(self, array: hal.AnyArray) -> hal.Buffer:
        return self._device.mirror(array)

    def load(self, binary: Binary, kernels: Iterable[str]) -> hal.Executable:
        return self._device.load(binary, kernels)

    def record(self, executable: hal.Executable, commands: Sequence[Command], sizes: hal.Sizes) -> _Steps:
        return _Steps(executable, commands, sizes)

    def submit(
        self, commands: hal.CommandBuffer, table: Sequence[hal.Buffer], timed: bool = False
    ) -> hal.Event:
        assert isinstance(commands, _Steps)
        steps = commands

        def run(some: Sequence[Command], buffers: Sequence[hal.Buffer]) -> hal.Event:
            recorded = self._device.record(steps.executable, some, steps.sizes)
            (event := self._device.submit(recorded, buffers)).wait()
            return event

        def read(binding: Reference, nbytes: int) -> Array:
            mirror = self._device.mirror(array := np.empty(max(nbytes, 0), np.uint8))
            run([Copy(binding, Reference(len(table)), array.size)], [*table, mirror])
            mirror.download(array)
            return array

        def contents(dispatch: Dispatch) -> list[Array]:
            return list(map(read, dispatch.bindings, map(steps.sizes.__getitem__, dispatch.extents)))

        for command in steps.commands:
            if isinstance(command, Dispatch):
                before = contents(command)
                run([command], table)
                self._watch(command, steps.sizes.symbols, before, contents(command))
            elif not isinstance(command, Barrier):
                run([command], table)
        return run([], table)
