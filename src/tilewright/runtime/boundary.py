"""A program's inputs and outputs as callers see them: nested, complex, strings, optional, or changed."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tilewright.base.dtypes import Array
from tilewright.base.errors import Error
from tilewright.runtime.arguments import TensorInfo, convert_input, describe, order_inputs, view_of
from tilewright.runtime.hal import AnyArray, Device
from tilewright.runtime.program import Program
from tilewright.runtime.trees import flat_call


class Caller:
    """For calls that give the inputs and take the outputs at these positions. Values are in that order."""

    def __init__(self, program: Program, given: Iterable[int], taken: Iterable[int]) -> None:
        boundary, inputs, given, taken = program.boundary, list(program.inputs.items()), [*given], [*taken]
        self.names = dict(inputs[number] for number in given)
        self._complex_inputs = {inputs[number][0] for number in boundary.complex_inputs}
        self._complex_outputs = [n for n, number in enumerate(taken) if number in boundary.complex_outputs]
        self._written = [given.index(number) for number in boundary.written_inputs]
        self._types = [type.dtype.numpy for type in self.names.values()]
        self._ranked = [taken.index(number) for number in boundary.ranked_outputs]
        self._hidden = len(self._written) + len(self._ranked)
        labels = [each for each in boundary.labels if each.output in taken]
        self._labels = {taken.index(each.output): np.array(each.names, object) for each in labels}
        seen = {n: _seen(describe(*inputs[n]), n in boundary.complex_inputs) for n in given}
        self.inputs = tuple(info for n, info in seen.items() if n not in boundary.optional_inputs)
        self.optional_inputs = tuple(info for n, info in seen.items() if n in boundary.optional_inputs)
        shown = taken[: len(taken) - self._hidden]
        infos = [_seen(describe(*program.outputs[n]), n in boundary.complex_outputs) for n in shown]
        for number in self._labels:
            infos[number] = replace(infos[number], dtype=np.dtype(object))
        for number in self._ranked:
            infos[number] = replace(infos[number], shape=None)
        self.outputs, self.output_names = tuple(infos), tuple(info.name for info in infos)
        self.is_plain = not (self._complex_outputs or self._hidden or self._labels)
        """Whether the outputs need no `finish`."""

    def arrays(self, device: Device, values: Sequence[Any]) -> list[AnyArray]:
        if self._complex_inputs:
            values = [
                _pairs(device, value, f"input {name!r}") if name in self._complex_inputs else value
                for name, value in zip(self.names, values, strict=True)
            ]
        return [convert_input(device, *each) for each in zip(self.names, values, self._types, strict=True)]

    def stored_out(self, device: Device, out: Any) -> Any:
        """The caller's `out`, for the tensors that kernels write."""
        pairs = {self.output_names[n] for n in self._complex_outputs if n < len(self.outputs)}

        def stored(name: str, value: Any) -> Any:
            if value is not None and name in (self.output_names[n] for n in self._labels):
                raise Error(f"output {name!r} is strings, so out cannot hold it")
            is_pairs = name in pairs and value is not None
            return _pairs(device, value, f"the array for output {name!r}", writes=True) if is_pairs else value

        if isinstance(out, Mapping):
            return {name: stored(name, value) for name, value in out.items()}
        if isinstance(out, Sequence) and len(out) == len(self.outputs):
            return [*map(stored, self.output_names, out), *[None] * self._hidden]
        return out

    def drop_spare_axes(self, results: list[Any]) -> None:
        for number, rank in zip(self._ranked, results[len(self.outputs) :], strict=False):
            if spare := results[number].ndim - int(rank):
                results[number] = results[number].reshape(results[number].shape[spare:])

    def finish(self, device: Device, values: Sequence[Any], results: list[Any]) -> list[Any]:
        self.drop_spare_axes(results)
        for number in self._complex_outputs:
            results[number] = _joined(results[number])
        for number, names in self._labels.items():
            results[number] = names[results[number], ...]
        targets = [self._writable(device, number, values[number]) for number in self._written]
        for target, result in zip(targets, results[len(self.outputs) :], strict=False):
            target[...] = result
        return results[: len(self.outputs)]

    def _writable(self, device: Device, number: int, value: Any) -> Array:
        what = f"input {self.inputs[number].name!r}"
        array = view_of(device, value, what, writes=True)
        if isinstance(value, np.generic) or not isinstance(array, np.ndarray) or not array.flags.writeable:
            raise Error(f"the model changes {what} in place, so it must be a writable array on the host")
        return array


def defaults_of(program: Program) -> dict[str, Array]:
    """As kernels read them."""
    inputs, found = list(program.inputs.items()), {}
    for number, offset in program.defaults:
        name, type = inputs[number]
        array = np.ndarray(type.shape, type.dtype.numpy, program.weights, offset)  # type: ignore[arg-type]
        found[name] = array
    return found


def given_values(program: Program, positional: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
    """For all inputs, in order."""
    if program.boundary.arguments:
        positional, named = flat_call(program, positional, named)
    if not program.defaults:
        return order_inputs(program.inputs, positional, named)
    pairs = {name for n, name in enumerate(program.inputs) if n in program.boundary.complex_inputs}
    defaults = {name: _joined(x) if name in pairs else x for name, x in defaults_of(program).items()}
    return order_inputs(program.inputs, positional, named, defaults)


def _complex_type(part: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(f"c{2 * part.itemsize}")


def _seen(info: TensorInfo, is_complex: bool) -> TensorInfo:
    return (
        replace(info, dtype=_complex_type(info.dtype), shape=info.shape[:-1])
        if is_complex and info.shape
        else info
    )


def _joined(pairs: Array) -> Array:
    if pairs.strides[-1] != pairs.itemsize:
        pairs = pairs.copy()
    return pairs.view(_complex_type(pairs.dtype))[..., 0]


def _pairs(device: Device, value: Any, what: str, writes: bool = False) -> Array:
    array = view_of(device, value, what, writes)
    if not isinstance(array, np.ndarray) or array.dtype.kind != "c":
        raise Error(f"{what} has type {array.dtype.name}, but the model has a complex one there: cast it")
    return array[..., None].view(array.real.dtype)
