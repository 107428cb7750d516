"""Calls that carry a model's state from one to the next, on the device."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Protocol
from weakref import WeakSet

import numpy as np

from tilewright.base.dtypes import Array
from tilewright.base.errors import Error
from tilewright.base.signature import State, TensorType
from tilewright.runtime import hal
from tilewright.runtime.arguments import first_sizes, order_inputs
from tilewright.runtime.boundary import Caller, defaults_of
from tilewright.runtime.instance import Instance, Plan
from tilewright.runtime.outputs import Outputs, new_output
from tilewright.runtime.program import Program
from tilewright.runtime.random_keys import RandomKeys
from tilewright.runtime.state import Family, Held, Shape, room_for
from tilewright.system import HOST


class _Model(Protocol):
    program: Program

    def _loaded(self) -> Instance: ...


class Session:
    """It takes the model's inputs and gives its outputs, without those that are state.

    A state starts as its default. Without one it is empty along each size that only it has, and zeros
    otherwise. A call that fails leaves it as it was. Sessions are independent of each other; calls on one
    take turns. A copy is a branch: it starts from the same state and random numbers, and shares only the
    model.
    """

    def __init__(self, model: _Model, keys: RandomKeys) -> None:
        self._model, self._keys, self._lock = model, keys, threading.Lock()
        program = model.program
        inputs, outputs = list(program.inputs.items()), program.outputs
        self._given = [n for n in range(len(inputs)) if all(each.input != n for each in program.state)]
        self._taken = [n for n in range(len(outputs)) if all(each.output != n for each in program.state)]
        self._caller = Caller(program, self._given, self._taken)
        self._names, self.inputs, self.outputs = self._caller.names, self._caller.inputs, self._caller.outputs
        self._defaults = {name: x for name, x in defaults_of(program).items() if name in self._names}
        alike: dict[tuple[TensorType, TensorType, int], list[State]] = {}
        for each in program.state:
            alike.setdefault((inputs[each.input][1], outputs[each.output][1], each.axis), []).append(each)
        self._families = [Family(members, type) for (type, _, _), members in alike.items()]
        firsts = [family.members[0] for family in self._families]
        self._signature = replace(
            program,
            inputs=dict(inputs[each.input] for each in firsts) | self._names,
            outputs=tuple(outputs[n] for n in (*(each.output for each in firsts), *self._taken)),
            state=tuple(firsts),
        )
        """With one tensor for each family, so that a call checks few shapes."""
        self._held: Sequence[Held] = ()
        """It is replaced in one step, so an interrupt or a fork never finds half of a call's changes."""
        _SESSIONS.add(self)

    def reset(self) -> None:
        """Forget the state, and free its memory."""
        with self._lock:
            self._held = ()

    @property
    def length(self) -> int:
        """How many positions it holds of a state that is appended to."""
        return max(
            (family.length(held.shape) for family, held in zip(self._families, self._held, strict=False)),
            default=0,
        )

    def rewind(self, length: int) -> None:
        """Keep only the first positions of the state. Nothing is copied."""
        if not all(family.appends for family in self._families):
            raise Error(
                "cannot rewind a state that each call replaces: branch with copy.copy(session) instead"
            )
        with self._lock:
            pairs = list(zip(self._families, self._held, strict=False))
            most = min((family.length(held.shape) for family, held in pairs), default=0)
            if isinstance(length, bool) or not isinstance(length, Integral) or not 0 <= int(length) <= most:
                raise Error(
                    f"cannot rewind to {length!r}: give a whole number from 0 to the session's length, {most}"
                )
            self._held = [
                held._replace(shape=family.resized(held.shape, int(length))) for family, held in pairs
            ]

    def __call__(self, /, *positional: Any, **named: Any) -> Outputs:
        instance, values = self._model._loaded(), order_inputs(self._names, positional, named, self._defaults)
        arrays = self._caller.arrays(instance.device, values)
        with self._lock:
            return self._step(instance, values, arrays)

    def __copy__(self) -> "Session":
        with self._lock:
            branch = Session(self._model, self._keys.branch())
            branch._held = [
                _copied(self._model._loaded(), family, held, held.room)
                for family, held in zip(self._families, self._held, strict=False)
            ]
        return branch

    def __deepcopy__(self, memo: dict[int, Any]) -> "Session":
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        with self._lock:
            state = [
                (held.shape, _downloaded(self._model._loaded(), family, held))
                for family, held in zip(self._families, self._held, strict=False)
            ]
            return Session, (self._model, self._keys.branch()), state

    def __setstate__(self, state: Sequence[tuple[Shape, Sequence[Array]]]) -> None:
        self._held = [
            Held(shape, family.length(shape), self._uploaded(tensors))
            for family, (shape, tensors) in zip(self._families, state, strict=False)
        ]

    def _uploaded(self, tensors: Sequence[Array]) -> list[hal.Buffer]:
        """Calls write to these buffers, so none may be the memory of an array that came from outside."""
        return [self._model._loaded().device.upload(tensor.copy()) for tensor in tensors]

    def _first_state(self, shapes: list[Shape]) -> list[Held]:
        sizes = first_sizes(self._signature, dict(zip(self._names, shapes, strict=True)))
        defaults, names = defaults_of(self._model.program), list(self._model.program.inputs)
        state = []
        for family in self._families:
            shape, dtype = tuple(sizes[size] for size in family.type.shape), family.type.dtype.numpy
            tensors = [defaults.get(names[each.input], np.zeros(shape, dtype)) for each in family.members]
            state.append(Held(shape, family.length(shape), self._uploaded(tensors)))
        return state

    def _plan(self, instance: Instance, state: Sequence[Held], shapes: list[Shape]) -> Plan:
        rooms = {
            family.members[0].input: held.room for family, held in zip(self._families, state, strict=True)
        }

        def room(kept: State, length: int) -> int:
            return rooms[kept.input] if 0 < length <= rooms[kept.input] else room_for(length)

        try:
            return instance.plan_for(self._signature, [*(held.shape for held in state), *shapes], room)
        except Error as reason:
            if not self._held:
                raise
            raise Error(
                f"the call does not fit the session's state, which reset() clears: {reason}"
            ) from None

    def _step(self, instance: Instance, values: Sequence[Any], arrays: list[hal.AnyArray]) -> Outputs:
        device, program, families = instance.device, self._model.program, self._families
        shapes = [array.shape for array in arrays]
        state = self._held or self._first_state(shapes)
        plan = self._plan(instance, state, shapes)
        inputs: list[Any] = [None] * len(program.inputs)
        results: list[Any] = [None] * len(program.outputs)
        outputs: list[Any] = results.copy()
        for number, array in zip(self._given, arrays, strict=True):
            inputs[number] = device.upload(array)
        for number, shape in zip(self._taken, plan.output_shapes[len(families) :], strict=True):
            outputs[number] = new_output(shape, program.outputs[number][1].dtype.numpy)
            results[number] = device.mirror(outputs[number])
        for family, held, shape in zip(families, state, plan.output_shapes, strict=False):
            buffers = _buffers(instance, family, held, plan, shape)
            for each, old, new in zip(family.members, *buffers, strict=True):
                inputs[each.input], results[each.output] = old, new
        if program.is_random:
            inputs.append(device.upload(next(self._keys)))
        results = instance.execute(plan, inputs, results, outputs)
        for number in self._taken:
            results[number].download(outputs[number])
        finished = self._caller.finish(device, values, [outputs[number] for number in self._taken])
        taken = Outputs(self._caller.output_names, finished)
        self._held = [
            Held(
                shape if (late := outputs[family.members[0].output]) is None else late.shape,
                plan.sizes[family.members[0].capacity],
                [results[each.output] for each in family.members],
                () if family.appends else held.buffers,
            )
            for family, held, shape in zip(families, state, plan.output_shapes, strict=False)
        ]
        return taken


_SESSIONS: WeakSet[Session] = WeakSet()


def _renew_locks() -> None:
    """The thread that was in a call does not exist in a forked child, so that call never happened there."""
    for session in _SESSIONS:
        session._lock = threading.Lock()


HOST.at_fork(after_in_child=_renew_locks)


def _copied(instance: Instance, family: Family, held: Held, room: int) -> Held:
    """The same state in new buffers. One that is appended to gets this room."""
    copy = family.allocate(instance.device, held.shape, room)
    instance.move_state([family.move(held, copy, held.shape)])
    return copy


def _downloaded(instance: Instance, family: Family, held: Held) -> list[Array]:
    """The bytes of each tensor, without its spare room."""
    dense = _copied(instance, family, held, family.length(held.shape))
    tensors = [np.empty(buffer.nbytes, np.uint8) for buffer in dense.buffers]
    for buffer, tensor in zip(dense.buffers, tensors, strict=True):
        buffer.download(tensor)
    return tensors


def _buffers(
    instance: Instance, family: Family, held: Held, plan: Plan, shape: Shape
) -> tuple[Sequence[hal.Buffer], Sequence[hal.Buffer]]:
    """Those that the call reads, and those that it writes."""
    if family.appends:
        room = plan.sizes[family.members[0].capacity]
        roomy = held if room == held.room else _copied(instance, family, held, room)
        return roomy.buffers, roomy.buffers
    if held.spares and held.spares[0].nbytes >= family.nbytes(shape):
        return held.buffers, held.spares
    return held.buffers, family.allocate(instance.device, shape).buffers
