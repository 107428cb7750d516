"""Models that are compiled when they are called: inputs decide their structure, or replace their weights."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, TypeAlias, TypeVar

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from tilewright.base.errors import Error
from tilewright.compiler import compile_module
from tilewright.frontend.sources import OnnxSource
from tilewright.frontend.specialization import NeedsValuesError
from tilewright.ir.tensor import GraphBuilder
from tilewright.lowering.workers import Workers
from tilewright.runtime.arguments import TensorInfo, bind_symbols, order_inputs
from tilewright.runtime.drivers import open_device
from tilewright.runtime.hal import AnyArray, Device
from tilewright.runtime.model import Model, Variants
from tilewright.settings import Settings

CACHED_VARIANTS = 16
"""Each holds its own packed weights."""

_Value: TypeAlias = tuple[str, np.dtype[Any], tuple[int, ...], bytes]
_Sizes: TypeAlias = tuple[tuple[str, int], ...]
T = TypeVar("T")


def model_of(source: Any, settings: Settings, threads: int | None, workers: Workers | None = None) -> Model:
    try:
        module = source.graph(settings.shapes, {})
    except NeedsValuesError as reason:
        if settings.state or not isinstance(source, OnnxSource):
            raise
        model = Specializations(source := source.kept(), reason, settings, threads).new_owner()
    else:
        model = Model(compile_module(module, settings, workers), settings.device, threads)
    if isinstance(source, OnnxSource) and not source.given and not settings.state:
        held = {n: info for n, info in source.initialized_inputs().items() if n not in model.program.inputs}
        model.optional_inputs += tuple(TensorInfo(name, *info) for name, info in held.items())
        if held:
            kept = source if model._variants else source.kept()
            model._variants = _Overrides(kept, frozenset(held), model._variants, settings, threads)
    return model


class _Overrides:
    """Initializers that are compiled in, and that a call may still give by name."""

    def __init__(
        self,
        source: OnnxSource,
        names: frozenset[str],
        others: Variants | None,
        settings: Settings,
        threads: int | None,
    ) -> None:
        self.reason, self._names, self._others = others.reason if others else "", names, others
        self._source, self._settings, self._threads = source, copy.deepcopy(settings), threads
        self._latest: dict[frozenset[str], Model] = {}

    def model_for(self, owner: Model, positional: Sequence[Any], named: Mapping[str, Any]) -> Model:
        if not (given := self._names.intersection(named)):
            return self._others.model_for(owner, positional, named) if self._others else owner
        if (variant := self._latest.get(given)) is None:
            variant = model_of(replace(self._source, given=given), self._settings, self._threads)
            variant._loaded()
            self._latest = dict([*self._latest.items(), (given, variant)][-CACHED_VARIANTS:])
        return variant._drawing_from(owner._keys)


class Specializations:
    """A program for each value of the inputs and sizes that decide a model's structure, such as a rank.

    It takes no lock, which `fork` could strand: first calls that race each compile, and one is kept.
    """

    def __init__(
        self, source: OnnxSource, reason: NeedsValuesError, settings: Settings, threads: int | None
    ) -> None:
        self._source, self._settings, self._threads = source, copy.deepcopy(settings), threads
        self.reason, self._signature = str(reason), source.signature(settings.shapes)
        self._fixed = self._with_needs((frozenset(), frozenset()), reason)
        self._compile = partial(_compile, source, self._settings, threads)
        self._variant = lru_cache(CACHED_VARIANTS)(self._compile)

    def new_owner(self) -> Model:
        """It has the declared signature and an empty program, and hands each call to a variant."""
        empty = compile_module(GraphBuilder().finish([], []), self._settings)
        owner = Model(replace(empty, inputs=self._signature.inputs), self._settings.device, self._threads)
        owner.outputs = tuple(TensorInfo(*output) for output in self._signature.outputs)
        owner._variants = self
        return owner

    def graph_for(self, owner: Model, inputs: Mapping[str, Any]) -> ModuleOp:
        return self._fitted(owner, partial(_graph, self._source, self._settings), (), inputs)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_variant": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._variant = lru_cache(CACHED_VARIANTS)(self._compile)

    def model_for(self, owner: Model, positional: Sequence[Any], named: Mapping[str, Any]) -> Model:
        variant = self._fitted(owner, self._variant, positional, named)
        return variant._drawing_from(owner._keys) if variant.program.is_random else variant

    def _fitted(
        self,
        owner: Model,
        make: Callable[[_Sizes, tuple[_Value, ...]], T],
        positional: Sequence[Any],
        named: Mapping[str, Any],
    ) -> T:
        names, device = self._signature.inputs, open_device(owner._device, owner._threads)
        given = order_inputs(names, positional, named)
        arrays = dict(zip(names, owner._caller.arrays(device, given), strict=True))
        sizes = bind_symbols(owner.program, [array.shape for array in arrays.values()]).symbols
        while True:
            inputs, symbols = fixed = self._fixed
            values = tuple(_frozen(device, name, arrays[name]) for name in sorted(inputs))
            try:
                return make(tuple((name, sizes[name]) for name in sorted(symbols)), values)
            except NeedsValuesError as reason:
                self._fixed = self._with_needs(fixed, reason)

    def _with_needs(
        self, fixed: tuple[frozenset[str], frozenset[str]], reason: NeedsValuesError
    ) -> tuple[frozenset[str], frozenset[str]]:
        """The inputs and symbols to fix. A front end names them one op at a time."""
        types, inputs = self._signature.inputs, fixed[0].union(reason.inputs)
        known = {name for type in types.values() for name in type.symbols}
        symbols = fixed[1].union(known.intersection(reason.symbols), *(types[n].symbols for n in inputs))
        if (inputs, symbols) == fixed:
            raise Error(str(reason)) from None
        return inputs, symbols


def _frozen(device: Device, name: str, array: AnyArray) -> _Value:
    if not isinstance(array, np.ndarray):
        buffer, array = device.upload(array), np.empty(array.shape, array.dtype)
        buffer.download(array)
    return name, array.dtype, array.shape, array.tobytes()


def _graph(source: OnnxSource, settings: Settings, sizes: _Sizes, values: tuple[_Value, ...]) -> ModuleOp:
    arrays = {name: np.frombuffer(data, dtype).reshape(shape) for name, dtype, shape, data in values}
    return source.graph({**settings.shapes, **dict(sizes)}, arrays)


def _compile(
    source: OnnxSource, settings: Settings, threads: int | None, sizes: _Sizes, values: tuple[_Value, ...]
) -> Model:
    model = Model(compile_module(_graph(source, settings, sizes, values), settings), settings.device, threads)
    model._loaded()  # Now, so that those who draw their own random numbers share one instance.
    return model
