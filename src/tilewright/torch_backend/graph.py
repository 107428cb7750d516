"""Run a graph that TorchDynamo captured. It passes weights, data and symbolic sizes all as arguments."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np
import torch

from tilewright import api
from tilewright.base.dtypes import Array
from tilewright.base.errors import Error
from tilewright.frontend.sources import require
from tilewright.frontend.torch import export
from tilewright.runtime.model import Model
from tilewright.torch_backend.weights import can_watch, fingerprint

OPTIONS = ("target", "precision", "tuning", "device", "threads", "seed")
CACHED_MODELS = 64
"""Modules of one class share a graph, as the layers of a network may, and each needs its own model."""


def compile_graph(
    graph: Any, example_inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None
) -> "CompiledGraph":
    require("PyTorch", "torch", "onnxscript")
    if unknown := [name for name in options or {} if name not in OPTIONS]:
        raise Error(f"the backend has no option {unknown[0]!r}: it takes {', '.join(OPTIONS)}")
    return CompiledGraph(graph, options or {})


class CompiledGraph:
    """Weights, and numbers that are no input's size, are constants of a model that is made when called."""

    def __init__(self, graph: Any, options: Mapping[str, Any]) -> None:
        self.graph, self.options = graph, dict(options)
        nodes = graph.graph.find_nodes(op="placeholder")
        values = [node.meta["example_value"] for node in nodes]
        tensors = [index for index, value in enumerate(values) if isinstance(value, torch.Tensor)]
        self.dynamic_axes = {
            index: [axis for axis, size in enumerate(values[index].shape) if _symbol(size)]
            for index in tensors
        }
        self.weights = [i for i in tensors if _is_weight(nodes[i]) and not self.dynamic_axes[i]]
        places = {_symbol(values[i].shape[a]): (i, a) for i, axes in self.dynamic_axes.items() for a in axes}
        others = [index for index in range(len(nodes)) if index not in tensors]
        self.sizes = {i: places[_symbol(values[i])] for i in others if _symbol(values[i]) in places}
        self.numbers = [index for index in others if index not in self.sizes]
        (results,) = graph.graph.output_node().args
        self.is_tensor = [isinstance(result.meta["example_value"], torch.Tensor) for result in results]
        self.needs_gradient = [getattr(r.meta["example_value"], "requires_grad", False) for r in results]
        self._models: dict[Hashable, tuple[Hashable, Model]] = {}

    def __call__(self, *arguments: Any) -> tuple[Any, ...]:
        for index in self.dynamic_axes:
            if not arguments[index].is_cpu:
                raise Error(f"the backend takes tensors on the CPU, but one is on {arguments[index].device}")
        weights = {index: arguments[index] for index in self.weights if can_watch(arguments[index])}
        inputs = [index for index in self.dynamic_axes if index not in weights]
        model = self._model(arguments, weights, inputs)
        results = map(_to_torch, model(*(arguments[index].detach() for index in inputs)))
        return tuple(
            _NoGradient.apply(result.requires_grad_()) if gradient else result if tensor else result.item()
            for result, tensor, gradient in zip(results, self.is_tensor, self.needs_gradient, strict=True)
        )

    def _model(self, arguments: Sequence[Any], weights: Mapping[int, Any], inputs: Sequence[int]) -> Model:
        """New contents of the same weights replace their model. A reused `id` only costs a compile."""
        owner = (*((i, id(weight)) for i, weight in weights.items()), *(arguments[i] for i in self.numbers))
        contents = tuple(map(fingerprint, weights.values()))
        kept = self._models.pop(owner, None)
        if kept is None or kept[0] != contents:
            kept = contents, self._compile(arguments, inputs)
        self._models[owner] = kept
        for oldest in list(self._models)[:-CACHED_MODELS]:
            self._models.pop(oldest, None)
        return kept[1]

    def _compile(self, arguments: Sequence[Any], inputs: Sequence[int]) -> Model:
        dynamic = tuple(dict.fromkeys(self.dynamic_axes[index], torch.export.Dim.AUTO) for index in inputs)
        examples = tuple(arguments[index] for index in inputs)
        program = export(_Bound(self, arguments, inputs), examples, (dynamic,) if inputs else None)
        return api.compile(program, **self.options)


class _Bound(torch.nn.Module):  # type: ignore[misc]
    """The graph as a module of its data inputs alone, which gives only tensors."""

    def __init__(self, compiled: CompiledGraph, arguments: Sequence[Any], inputs: Sequence[int]) -> None:
        super().__init__()
        self.graph, self.inputs, self.sizes = compiled.graph, inputs, compiled.sizes
        self.numbers = {index: arguments[index] for index in compiled.numbers}
        names = [node.name for node in compiled.graph.graph.find_nodes(op="placeholder")]
        self.weights = {index: names[index] for index in compiled.weights if index not in inputs}
        for index, name in self.weights.items():
            # A copy, since the exporter takes a NumPy view, after which a weight cannot be watched.
            self.register_buffer(name, arguments[index].detach().clone())

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        values = self.numbers | dict(zip(self.inputs, inputs, strict=True))
        values |= {index: getattr(self, name) for index, name in self.weights.items()}
        values |= {index: values[tensor].shape[axis] for index, (tensor, axis) in self.sizes.items()}
        return tuple(map(_as_tensor, self.graph(*(values[index] for index in sorted(values)))))


class _NoGradient(torch.autograd.Function):  # type: ignore[misc]
    """Inference works outside `no_grad` too, and training fails aloud instead of learning nothing."""

    @staticmethod
    def forward(context: Any, result: Any) -> Any:
        return result.detach()

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        raise Error("the tilewright backend is for inference only: train the model without it")


def _symbol(size: Any) -> str | None:
    return str(size.node.expr) if isinstance(size, torch.SymInt) and size.node.expr.free_symbols else None


def _is_weight(node: Any) -> bool:
    is_static = node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type") is not None
    return is_static or isinstance(node.meta["example_value"], torch.nn.Parameter)


def _as_tensor(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value
    if isinstance(value, bool | torch.SymBool):
        return torch.scalar_tensor(value, dtype=torch.bool)
    return torch.scalar_tensor(
        value, dtype=torch.int64 if isinstance(value, int | torch.SymInt) else torch.float64
    )


def _to_torch(array: Array) -> Any:
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
