"""A program that is loaded on a device."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

from tilewright.runtime import hal, memory
from tilewright.runtime.arguments import bind_symbols
from tilewright.runtime.buffer_pool import BufferPool
from tilewright.runtime.program import Dispatch, Program

CACHED_PLANS = 128


@dataclass(frozen=True)
class Plan:
    """All that follows from the shapes of the inputs."""

    sizes: hal.Sizes
    output_shapes: tuple[tuple[int, ...], ...]
    arena_bytes: int
    commands: hal.CommandBuffer


class Instance:
    """It is in no reference cycle, so code and memory are freed as soon as the model is dropped."""

    def __init__(self, program: Program, device: hal.Device) -> None:
        kernels = {command.kernel for command in program.commands if isinstance(command, Dispatch)}
        executable = device.load(program.binary, kernels)
        self.device = device
        self.plan = lru_cache(CACHED_PLANS)(partial(_make_plan, program, device, executable))
        self._weights = device.upload(memory.aligned(program.weights))
        self._arenas = BufferPool(device.allocate)

    def run(
        self, plan: Plan, inputs: Sequence[hal.AnyArray], outputs: Sequence[hal.AnyArray], timed: bool = False
    ) -> Sequence[hal.Span]:
        device = self.device
        results = list(map(device.mirror, outputs))
        arena = self._arenas.take(plan.arena_bytes)
        table = [self._weights, arena, *map(device.upload, inputs), *results]
        # If the wait is interrupted the device may still use the arena, so only success gives it back.
        spans = device.submit(plan.commands, table, (), timed).wait()
        self._arenas.give_back(arena)
        for index, result in enumerate(results):
            result.download(outputs[index])
        return spans


def _make_plan(
    program: Program, device: hal.Device, executable: hal.Executable, *shapes: tuple[int, ...]
) -> Plan:
    sizes = bind_symbols(program, shapes)
    output_shapes = tuple(tuple(sizes[dim] for dim in tensor.shape) for _, tensor in program.outputs)
    for (_, tensor), shape in zip(program.outputs, output_shapes, strict=True):
        if (nbytes := math.prod(shape) * tensor.dtype.size) > memory.PHYSICAL_BYTES:
            raise memory.out_of_memory(nbytes)
    commands = device.record(executable, program.commands, sizes)
    return Plan(sizes, output_shapes, sizes[program.arena_bytes], commands)
