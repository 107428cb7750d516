"""The callable model."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from operator import attrgetter
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np

from tilewright.base.dtypes import Array
from tilewright.base.errors import Error
from tilewright.runtime import memory, twm
from tilewright.runtime.boundary import Caller, given_values
from tilewright.runtime.destinations import check_out, place_to_write
from tilewright.runtime.drivers import find_driver, open_device
from tilewright.runtime.hal import AnyArray, Trace
from tilewright.runtime.instance import Instance, Plan
from tilewright.runtime.outputs import Outputs, new_output
from tilewright.runtime.program import ARENA_SLOT, Program
from tilewright.runtime.random_keys import RandomKeys, check_seed
from tilewright.runtime.session import Session
from tilewright.runtime.variants import for_this_machine, full_target

_shape_of = attrgetter("shape")


class Variants(Protocol):
    """Models that are compiled for a call, because the owner's own program cannot run it."""

    reason: str
    """Why no call can do without, or nothing."""

    def model_for(self, owner: "Model", positional: Sequence[Any], named: Mapping[str, Any]) -> "Model":
        """It may be the owner."""


class Model:
    """A compiled model. It may be called from several threads at once, and on the CPU after `fork`.

    A copy shares all that never changes, and counts its own random numbers from where the original is.
    """

    _variants: "Variants | None" = None
    before_saving: Callable[[Path], None] | None = None
    """It refuses the files that the model was made from."""

    def __init__(
        self, program: Program, device: str | None = None, threads: int | None = None, seed: int | None = None
    ) -> None:
        self._threads = _check_threads(threads)
        if device is not None:
            find_driver(device)
        self.program = program
        self._caller = Caller(program, range(len(program.inputs)), range(len(program.outputs)))
        self.inputs, self.outputs = self._caller.inputs, self._caller.outputs
        self.optional_inputs = self._caller.optional_inputs
        self._device = program.binary.driver if device is None else device
        self._instance: Instance | None = None
        self._keys = RandomKeys(program.seed if seed is None else check_seed(seed))
        self._output_types = [type.dtype.numpy for _, type in program.outputs]
        self._output_names = tuple(info.name for info in self.outputs)

    def __call__(self, /, *positional: Any, **named: Any) -> Outputs:
        if self._variants and (variant := self._variants.model_for(self, positional, named)) is not self:
            return variant(*positional, **named)
        if named or len(positional) != len(self.program.inputs) or self._is_nested(positional):
            positional = tuple(given_values(self.program, positional, named))
        instance, plan, inputs = self._prepare(positional)
        outputs = self._new_outputs(plan)
        instance.run(plan, inputs, outputs)
        if not self._caller.is_plain:
            outputs = self._caller.finish(instance.device, positional, outputs)
        return Outputs(self._output_names, outputs, self.program.boundary.results)

    def run(self, inputs: Mapping[str, Any], out: Mapping[str, Any] | Sequence[Any] | None = None) -> Outputs:
        """Call the model, and write the outputs that `out` names or lists into the caller's arrays.

        A tensor on the model's GPU is written there, and is itself what the result holds.
        """
        if not isinstance(inputs, Mapping):
            raise Error(f"run takes a mapping from names to inputs, not a {type(inputs).__name__}")
        if (variant := specialized(self, inputs)) is not self:
            return variant.run(inputs, out)
        values = given_values(self.program, (), inputs)
        instance, plan, arrays = self._prepare(values)
        out = {} if out is None else self._caller.stored_out(instance.device, out)
        targets = check_out(instance.device, self.program, plan.output_shapes, out)
        outputs: list[Any] = [
            new_output(shape, dtype)
            if target is None or target.shape != shape
            else place_to_write(target, dtype, arrays)
            for target, shape, dtype in zip(targets, plan.output_shapes, self._output_types, strict=True)
        ]
        instance.run(plan, arrays, outputs)
        self._caller.drop_spare_axes(outputs)
        for name, target, output in zip(self._output_names, targets, outputs, strict=False):
            if target is not None and target.shape != output.shape:
                raise Error(
                    f"the array for output {name!r} has shape {target.shape}, but it must be {output.shape}"
                )
        for index, target in enumerate(targets):
            if target is None:
                continue
            if isinstance(target, np.ndarray):
                if target is not outputs[index]:
                    target[...], outputs[index] = outputs[index], target
            else:
                if target is not outputs[index]:
                    target.assign(outputs[index])
                outputs[index] = out[self._output_names[index]] if isinstance(out, Mapping) else out[index]
        outputs = self._caller.finish(instance.device, values, outputs)
        return Outputs(self._output_names, outputs, self.program.boundary.results)

    def session(self) -> Session:
        """A new, empty state. All sessions share the model's weights."""
        if not self.program.state:
            raise Error("the model has no state: compile it with one, such as state={'present.*': 'past.*'}")
        return Session(self, self._keys)

    def save(self, path: str | os.PathLike[str]) -> None:
        if self._variants and self._variants.reason:
            raise Error(f"cannot save a model that is compiled when it is called: {self._variants.reason}")
        if self.before_saving:
            self.before_saving(Path(path))
        twm.save(self.program, path)

    def __copy__(self) -> Self:
        return self._drawing_from(self._keys.branch())

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self.__copy__()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_instance": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The weights arrive in ordinary pages, which may even be a buffer of the caller's."""
        if (program := for_this_machine(state["program"], state["_threads"])) is state["program"]:
            weights = memory.allocate(program.weights.nbytes)
            weights[:] = program.weights
            program = replace(program, weights=weights)
        vars(self).update(state, program=program)

    def __repr__(self) -> str:
        inputs, outputs = list(self.program.inputs), [info.name for info in self.outputs]
        return f"<Model for {self.program.target}: {inputs} -> {outputs}>"

    def _is_nested(self, positional: Sequence[Any]) -> bool:
        return bool(self.program.boundary.arguments) and set(map(type, positional)) != {np.ndarray}

    def _drawing_from(self, keys: RandomKeys) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _keys=keys)
        return twin

    def _loaded(self) -> Instance:
        if self._instance is None:
            # First calls that race each make one, and all but one are dropped: `fork` could strand a lock.
            made = Instance(self.program, open_device(self._device, self._threads))
            self._instance = self._instance or made
        return self._instance

    def _prepare(self, values: Sequence[Any]) -> tuple[Instance, Plan, list[AnyArray]]:
        instance = self._instance or self._loaded()
        arrays = self._caller.arrays(instance.device, values)
        plan = instance.plan(*map(_shape_of, arrays))
        if self.program.is_random:
            arrays.append(next(self._keys))
        return instance, plan, arrays

    def _new_outputs(self, plan: Plan) -> list[Array]:
        return list(map(new_output, plan.output_shapes, self._output_types))


def _check_threads(threads: object) -> int | None:
    if threads is None:
        return None
    if not isinstance(threads, Integral) or int(threads) < 1:
        raise Error(f"threads must be a whole number of 1 or more, not {threads!r}")
    return int(threads)


def load(
    path: str | os.PathLike[str],
    device: str | None = None,
    threads: int | None = None,
    seed: int | None = None,
) -> Model:
    """Open a `.twm` file. It holds machine code: trust it as you would a shared library.

    `seed` takes the place of the one that the model was compiled with.
    """
    program = twm.load(path, _check_threads(threads))
    driver, _ = find_driver(program.binary.driver if device is None else device)
    try:
        driver.check(program.binary)
    except Error as reason:
        among = f"no variant of {full_target(program)} can run here: " * bool(program.variants)
        raise Error(f"cannot load '{os.fspath(path)}': {among}{reason}") from None
    return Model(program, device, threads, seed)


def specialized(model: Model, inputs: Mapping[str, Any]) -> Model:
    """The model whose program runs for these inputs: the same one, unless it is compiled when called."""
    return model._variants.model_for(model, (), inputs) if model._variants else model


def time_commands(model: Model, inputs: Mapping[str, Any]) -> Trace:
    """Run once, and tell which commands were issued, at what sizes and when."""
    instance, plan, arrays = model._prepare(given_values(model.program, (), inputs))
    trace = Trace(working_bytes={ARENA_SLOT: plan.arena_bytes})
    instance.run(plan, arrays, model._new_outputs(plan), trace)
    return trace
