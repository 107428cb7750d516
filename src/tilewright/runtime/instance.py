"""A program that is loaded on a device."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from tilewright.runtime import hal, memory
from tilewright.runtime.arguments import LATE_SHAPE, bind_symbols, is_late
from tilewright.runtime.buffer_pool import BufferPool
from tilewright.runtime.control import ControlFlow, Submitted, Trace
from tilewright.runtime.program import FIRST_ARGUMENT_SLOT, Command, Dispatch, Program, walk

CACHED_PLANS = 128


@dataclass(frozen=True)
class Plan:
    """All that follows from the shapes of the inputs."""

    sizes: hal.Sizes
    output_shapes: tuple[tuple[int, ...], ...]
    arena_bytes: int
    commands: hal.CommandBuffer | None
    """None if the program has control flow."""


class Instance:
    """It is in no reference cycle, so code and memory are freed as soon as the model is dropped."""

    def __init__(self, program: Program, device: hal.Device) -> None:
        kernels = {command.kernel for command in walk(program.commands) if isinstance(command, Dispatch)}
        executable = device.load(program.binary, kernels)
        self.device = device
        self._commands = [command for command in program.commands if isinstance(command, Command)]
        is_straight = len(self._commands) == len(program.commands)
        self._flow = None if is_straight else ControlFlow(program, device, executable)
        record = partial(device.record, executable, self._commands) if is_straight else None
        self.plan = lru_cache(CACHED_PLANS)(partial(_make_plan, program, record))
        self._weights = device.upload(memory.aligned(program.weights))
        self._arenas = BufferPool(device.allocate)

    def run(
        self, plan: Plan, inputs: Sequence[hal.AnyArray], outputs: list[Any], trace: Trace | None = None
    ) -> None:
        """An output whose shape depends on data is replaced in the list. With a `trace`, the run is timed."""
        device = self.device
        results = list(map(device.mirror, outputs))
        arena = self._arenas.take(plan.arena_bytes)
        table = [self._weights, arena, *map(device.upload, inputs), *results]
        # If the wait is interrupted the device may still use the arena, so only success gives it back.
        if plan.commands is not None:
            spans = device.submit(plan.commands, table, (), trace is not None).wait()
            if trace is not None:
                trace.submissions.append(Submitted(self._commands, plan.sizes, spans))
        elif self._flow:
            self._flow.run(table, outputs, plan.sizes, trace)
            results = table[FIRST_ARGUMENT_SLOT + len(inputs) :][: len(outputs)]
        self._arenas.give_back(arena)
        for index, result in enumerate(results):
            result.download(outputs[index])


def _make_plan(
    program: Program, record: Callable[[hal.Sizes], hal.CommandBuffer] | None, *shapes: tuple[int, ...]
) -> Plan:
    sizes = bind_symbols(program, shapes)
    output_shapes = tuple(
        LATE_SHAPE if is_late(tensor, sizes.symbols) else tuple(sizes[dim] for dim in tensor.shape)
        for _, tensor in program.outputs
    )
    for (_, tensor), shape in zip(program.outputs, output_shapes, strict=True):
        if (nbytes := math.prod(shape) * tensor.dtype.size) > memory.PHYSICAL_BYTES:
            raise memory.out_of_memory(nbytes)
    return Plan(sizes, output_shapes, sizes[program.arena_bytes], record(sizes) if record else None)
