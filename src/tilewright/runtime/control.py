"""Run a program that has control flow, for a device that has no `Flow` of its own.

The host follows the structure, and submits each straight run of commands as one command buffer. Python
runs between any two of those, so a signal is answered even in an endless loop.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial

import numpy as np

from tilewright.base.late_sizes import check_bounds, check_requirement, variable_of
from tilewright.base.signature import Requirement, TensorType
from tilewright.base.symbolic import Dim
from tilewright.runtime import hal, memory
from tilewright.runtime import program as rt
from tilewright.runtime.buffer_pool import BufferPool
from tilewright.runtime.hal import Submitted, Trace
from tilewright.runtime.outputs import late_output

CACHED_RECORDINGS = 32
"""For each segment."""


@dataclass
class _Call:
    table: list[hal.Buffer]
    outputs: list[hal.AnyArray]
    sizes: hal.Sizes
    trace: Trace | None
    word: np.ndarray[tuple[int], np.dtype[np.uint8]] = field(default_factory=lambda: np.zeros(8, np.uint8))
    pools: dict[int, BufferPool[hal.Buffer]] = field(default_factory=dict)
    """Where the buffer in each slot goes when it is freed."""


_Action = Callable[[_Call], object]


class _Segment:
    """If it has a `read`, it ends by bringing that number to the host, through the table's last buffer."""

    def __init__(
        self, device: hal.Device, code: hal.Executable, commands: Sequence[rt.Command], read: rt.Copy | None
    ) -> None:
        self.device, self.commands, self.read = device, commands, read
        issued = [*commands, rt.Barrier(), read] if read else commands
        self.names = rt.symbols_in(issued)
        self.recorded = lru_cache(CACHED_RECORDINGS)(
            partial(_record, device.recorder(code, issued), self.names)
        )

    def __call__(self, call: _Call) -> None:
        recorded = self.recorded(*map(call.sizes.symbols.__getitem__, self.names))
        spans = self.device.submit(recorded, call.table, timed=call.trace is not None).wait()
        if call.trace is not None:
            call.trace.submissions.append(Submitted(self.commands, call.sizes, spans[: len(self.commands)]))
        if self.read:
            call.table[-1].download(call.word)


def _record(
    record: Callable[[hal.Sizes], hal.CommandBuffer], names: list[str], *values: int
) -> hal.CommandBuffer:
    return record(hal.Sizes(dict(zip(names, values, strict=True))))


class ControlFlow(hal.Flow):
    """A program's instructions as actions. Like `Instance`, it is in no reference cycle."""

    def __init__(self, program: rt.Program, device: hal.Device, code: hal.Executable) -> None:
        self._device, self._code, self._outputs = device, code, program.outputs
        self._first_output = program.given_slots - len(program.outputs)
        self._word_slot = rt.slot_count(program.commands, program.given_slots)
        self._actions = self._prepare(program.commands)

    def run(
        self, table: list[hal.Buffer], outputs: list[hal.AnyArray], sizes: hal.Sizes, trace: Trace | None
    ) -> None:
        call = _Call(table, outputs, sizes, trace)
        table += [table[rt.WEIGHTS_SLOT]] * (self._word_slot - len(table))
        table.append(self._device.mirror(call.word))
        _run(self._actions, call)

    def _prepare(
        self, instructions: Sequence[rt.Instruction], last: rt.Reference | None = None
    ) -> list[_Action]:
        """With `last`, the actions end by reading that condition."""
        actions: list[_Action] = []
        commands: list[rt.Command] = []
        frees: list[_Action] = []  # They wait, so that a read can join the commands before it.

        def submit(source: rt.Reference | None = None, width: int = 1) -> None:
            read = rt.Copy(source, rt.Reference(self._word_slot), width) if source else None
            if commands or read:
                actions.append(_Segment(self._device, self._code, tuple(commands), read))
            actions.extend(frees)
            commands.clear()
            frees.clear()

        for each in instructions:
            match each:
                case rt.Dispatch() | rt.Fill() | rt.Copy() | rt.Barrier():
                    commands.append(each)
                case rt.Free(slot):
                    frees.append(partial(_free, slot))
                case rt.Measure():
                    submit(each.source, 8)
                    actions.append(partial(_measure, each))
                case rt.If(condition, then, otherwise):
                    submit(condition)
                    actions.append(partial(_branch, self._prepare(then), self._prepare(otherwise)))
                case rt.While(test, condition, body):
                    submit()
                    actions.append(partial(_loop, self._prepare(test, condition), self._prepare(body)))
                case _:
                    submit()
                    actions.append(self._host_action(each))
        submit(last)
        return actions

    def _host_action(self, each: rt.Allocate | rt.Provide | rt.Move | rt.Bind | Requirement) -> _Action:
        match each:
            case rt.Allocate():
                return partial(_allocate, each, BufferPool(self._device.allocate))
            case rt.Provide(number):
                return partial(_provide, self._device, number, self._outputs[number][1], self._first_output)
            case rt.Move():
                return partial(_move, each)
            case rt.Bind(symbols, values):
                return partial(_bind, [variable_of(symbol).name for symbol in symbols], values)
        return lambda call: check_requirement(each, call.sizes.symbols)


def _run(actions: Sequence[_Action], call: _Call) -> None:
    for action in actions:
        action(call)


def _branch(then: Sequence[_Action], otherwise: Sequence[_Action], call: _Call) -> None:
    _run(then if call.word[0] else otherwise, call)


def _loop(test: Sequence[_Action], body: Sequence[_Action], call: _Call) -> None:
    _run(test, call)
    while call.word[0]:
        _run(body, call)
        _run(test, call)


def _bind(names: Sequence[str], values: Sequence[Dim], call: _Call) -> None:
    sizes = call.sizes
    call.sizes = hal.Sizes({**sizes.symbols, **{n: sizes[v] for n, v in zip(names, values, strict=True)}})


def _measure(measure: rt.Measure, call: _Call) -> None:
    variable, value = variable_of(measure.symbol), call.word.view(np.int64).item()
    check_bounds(variable, value, call.sizes.symbols, measure.nodes)
    _bind([variable.name], [value], call)


def _allocate(allocate: rt.Allocate, pool: BufferPool[hal.Buffer], call: _Call) -> None:
    slot, nbytes = allocate.slot, max(call.sizes[allocate.bytes], 0)
    if nbytes >= 1 << 62:
        raise memory.out_of_memory(nbytes)
    call.table[slot], call.pools[slot] = pool.take(nbytes), pool
    if call.trace is not None:
        call.trace.working_bytes[slot] = max(nbytes, call.trace.working_bytes.get(slot, 0))


def _free(slot: int, call: _Call) -> None:
    call.pools[slot].give_back(call.table[slot])


def _move(move: rt.Move, call: _Call) -> None:
    held = [(call.table[slot], call.pools[slot]) for slot in move.sources]
    for slot, (buffer, pool) in zip(move.targets, held, strict=True):
        call.table[slot], call.pools[slot] = buffer, pool


def _provide(device: hal.Device, number: int, type: TensorType, first_slot: int, call: _Call) -> None:
    call.outputs[number] = late_output([call.sizes[dim] for dim in type.shape], type.dtype.numpy)
    call.table[first_slot + number] = device.mirror(call.outputs[number])
