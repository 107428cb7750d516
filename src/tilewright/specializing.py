"""A model whose structure depends on its inputs, and which is therefore compiled when it is called."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, TypeAlias, TypeVar

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from tilewright.base.errors import Error
from tilewright.base.settings import Settings
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import variables
from tilewright.compiler import compile_module
from tilewright.frontend.sources import OnnxSource
from tilewright.frontend.specialization import NeedsValuesError
from tilewright.ir.tensor import GraphBuilder
from tilewright.runtime.arguments import TensorInfo, bind_symbols, order_inputs
from tilewright.runtime.drivers import open_device
from tilewright.runtime.hal import AnyArray, Device
from tilewright.runtime.model import Model

CACHED_VARIANTS = 16
"""Each holds its own packed weights."""

_Value: TypeAlias = tuple[str, np.dtype[Any], tuple[int, ...], bytes]
_Sizes: TypeAlias = tuple[tuple[str, int], ...]
T = TypeVar("T")


class SpecializingModel(Model):
    def __init__(
        self, source: OnnxSource, reason: NeedsValuesError, settings: Settings, threads: int | None
    ) -> None:
        signature = source.signature(settings.shapes)
        settings = replace(settings, shapes=copy.deepcopy(dict(settings.shapes)))
        empty = compile_module(GraphBuilder().finish([], []), settings)
        super().__init__(replace(empty, inputs=signature.inputs), settings.device, threads)
        self.outputs = tuple(TensorInfo(*output) for output in signature.outputs)
        self._output_names = tuple(info.name for info in self.outputs)
        self._variants: _Variants = _Variants(source, signature.inputs, reason, settings, threads)

    def graph_for(self, inputs: Mapping[str, Any]) -> ModuleOp:
        return self._variants.fitted(self, self._variants.graph, (), inputs)


class _Variants:
    """It takes no lock, which `fork` could strand: first calls that race each compile, and one is kept."""

    def __init__(
        self,
        source: OnnxSource,
        inputs: Mapping[str, TensorType],
        reason: NeedsValuesError,
        settings: Settings,
        threads: int | None,
    ) -> None:
        self.reason, self._inputs = str(reason), inputs
        self._symbols = {each.name for type in inputs.values() for each in variables(*type.shape)}
        self._fixed = self._with_needs((frozenset(), frozenset()), reason)
        self.graph = partial(_graph, source, settings)
        self._compile = partial(_compile, self.graph, settings, threads)
        self._variant = lru_cache(CACHED_VARIANTS)(self._compile)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_variant": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._variant = lru_cache(CACHED_VARIANTS)(self._compile)

    def model_for(self, owner: Model, positional: Sequence[Any], named: Mapping[str, Any]) -> Model:
        variant = self.fitted(owner, self._variant, positional, named)
        return variant._drawing_from(owner._keys) if variant.program.is_random else variant

    def fitted(
        self,
        owner: Model,
        make: Callable[[_Sizes, tuple[_Value, ...]], T],
        positional: Sequence[Any],
        named: Mapping[str, Any],
    ) -> T:
        names, device = self._inputs, open_device(owner._device, owner._threads)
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
        inputs = fixed[0].union(reason.inputs)
        theirs = variables(*(size for name in inputs for size in self._inputs[name].shape))
        symbols = fixed[1].union(self._symbols.intersection(reason.symbols), (each.name for each in theirs))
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
    graph: Callable[[_Sizes, tuple[_Value, ...]], ModuleOp],
    settings: Settings,
    threads: int | None,
    sizes: _Sizes,
    values: tuple[_Value, ...],
) -> Model:
    model = Model(compile_module(graph(sizes, values), settings), settings.device, threads)
    model._loaded()  # Now, so that those who draw their own random numbers share one instance.
    return model
