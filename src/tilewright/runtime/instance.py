"""A program that is loaded on a device."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from tilewright.base.formulas import Formulas, formulas
from tilewright.base.late_sizes import variable_of
from tilewright.base.signature import State
from tilewright.runtime import hal, memory
from tilewright.runtime.arguments import LATE_SHAPE, bind_symbols, is_late
from tilewright.runtime.buffer_pool import BufferPool
from tilewright.runtime.control import ControlFlow
from tilewright.runtime.hal import Submitted, Trace
from tilewright.runtime.program import FIRST_ARGUMENT_SLOT, Command, Copy, Dispatch, Program, Reference, walk
from tilewright.runtime.state import Family, Held, Move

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
        self._flow = None
        if not is_straight:
            self._flow = device.flow(executable, program) or ControlFlow(program, device, executable)
        self._executable = executable
        self._appended = [Family([s], program.outputs[s.output][1]) for s in program.state if s.axis >= 0]
        record = device.recorder(executable, self._commands) if is_straight else None
        self.plan_for = plan_for = partial(_make_plan, record, formulas([program.arena_bytes]))
        self.plan = lru_cache(CACHED_PLANS)(lambda *shapes: plan_for(program, shapes))
        self._weights = device.upload(memory.aligned(program.weights))
        self._arenas = BufferPool(device.allocate)

    def run(
        self, plan: Plan, inputs: Sequence[hal.AnyArray], outputs: list[Any], trace: Trace | None = None
    ) -> None:
        """An output whose shape depends on data is replaced in the list. With a `trace`, the run is timed."""
        device = self.device
        buffers, results = list(map(device.upload, inputs)), list(map(device.mirror, outputs))
        if self._appended:
            self.move_state(_into_output(each, plan, inputs, buffers, results) for each in self._appended)
        for index, result in enumerate(self.execute(plan, buffers, results, outputs, trace)):
            result.download(outputs[index])

    def execute(
        self,
        plan: Plan,
        inputs: list[hal.Buffer],
        results: list[hal.Buffer],
        outputs: list[Any],
        trace: Trace | None = None,
    ) -> list[hal.Buffer]:
        """Give the buffers that hold the outputs."""
        arena = self._arenas.take(plan.arena_bytes)
        table = [self._weights, arena, *inputs, *results]
        # If the wait is interrupted the device may still use the arena, so only success gives it back.
        if plan.commands is not None:
            spans = self.device.submit(plan.commands, table, timed=trace is not None).wait()
            if trace is not None:
                trace.submissions.append(Submitted(self._commands, plan.sizes, spans))
        elif self._flow:
            self._flow.run(table, outputs, plan.sizes, trace)
            results = table[FIRST_ARGUMENT_SLOT + len(inputs) :][: len(outputs)]
        self._arenas.give_back(arena)
        return results

    def move_state(self, moves: Iterable[Move]) -> None:
        table, copies = list[hal.Buffer](), list[Copy]()
        for sources, targets, offsets, nbytes in moves:
            for pair in zip(sources, targets, strict=True) if nbytes else ():
                slot = len(table)
                copies += [
                    Copy(Reference(slot, old), Reference(slot + 1, new), nbytes) for old, new in offsets
                ]
                table += pair
        self.device.submit(self.device.record(self._executable, copies, hal.Sizes({})), table).wait()


def _into_output(
    family: Family,
    plan: Plan,
    inputs: Sequence[hal.AnyArray],
    buffers: Sequence[hal.Buffer],
    results: Sequence[hal.Buffer],
) -> Move:
    """For a caller who gives the whole state: kernels expect it in its output's buffer."""
    (state,) = family.members
    shape = inputs[state.input].shape
    given = Held(shape, family.length(shape), [buffers[state.input]])
    return family.move(given, Held(shape, plan.sizes[state.capacity], [results[state.output]]), shape)


def _make_plan(
    record: Callable[[hal.Sizes], hal.CommandBuffer] | None,
    arena_bytes: Formulas,
    program: Program,
    shapes: Sequence[tuple[int, ...]],
    room_for: Callable[[State, int], int] = lambda state, length: length,
) -> Plan:
    """`room_for` gives the capacity for a state of some length."""
    sizes = bind_symbols(program, shapes)
    rooms = {
        variable_of(s.capacity).name: room_for(s, sizes[s.new_length]) for s in program.state if s.axis >= 0
    }
    sizes.symbols = {**sizes.symbols, **rooms}
    output_shapes = tuple(
        LATE_SHAPE if is_late(tensor, sizes.symbols) else tuple(map(sizes.__getitem__, tensor.shape))
        for _, tensor in program.outputs
    )
    for (_, tensor), shape in zip(program.outputs, output_shapes, strict=True):
        if (nbytes := math.prod(shape) * tensor.dtype.size) > memory.PHYSICAL_BYTES:
            raise memory.out_of_memory(nbytes)
    return Plan(sizes, output_shapes, arena_bytes(sizes.symbols)[0], record(sizes) if record else None)
