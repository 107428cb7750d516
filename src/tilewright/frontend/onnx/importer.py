"""Turn a model into a graph: its inputs, optional or not, its nodes and its outputs."""

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from tilewright.base.dtypes import Array
from tilewright.base.errors import Error
from tilewright.base.signature import Boundary, Labels, TensorType
from tilewright.frontend.onnx.branching import Choices
from tilewright.frontend.onnx.containers import AnyRank, Result, Strings
from tilewright.frontend.onnx.functions import local_functions
from tilewright.frontend.onnx.model_file import opsets_of, read_model
from tilewright.frontend.onnx.scope import Context, Scope, checked_name, initializers_of
from tilewright.frontend.onnx.signature import declared_shape, overridable, required_inputs
from tilewright.frontend.onnx.standard import ModelProto, ValueInfoProto
from tilewright.frontend.onnx.tensors import dtype_of, header, stored_constant
from tilewright.frontend.onnx.validation import refuse_unsupported
from tilewright.frontend.shapes import Shapes, resolve_shapes
from tilewright.frontend.specialization import NeedsValuesError
from tilewright.ir.dialects.graph import Default, ModelOp, ops_of
from tilewright.ir.folding import as_weight
from tilewright.ir.primitives import check
from tilewright.ir.stretching import RebuildError, Stretching
from tilewright.ir.tensor import GraphBuilder, Tensor

MAX_OPTIONAL_ELEMENTS = 4096
"""A file whose inputs have larger initializers lists its weights so, and those are compiled in."""


def import_onnx(
    source: Path | ModelProto,
    shapes: Shapes | None = None,
    values: Mapping[str, Array] | None = None,
    path: Path | None = None,
    given: Collection[str] | None = (),
) -> ModuleOp:
    """The model as a graph. Its weights are read later, from the files or the message given here.

    The inputs named in `values` stay in the signature, but the graph reads those constants in their place.
    `path` is the file that a message was read from. The inputs in `given` lose their initializers, and with
    None no input is optional.
    """
    model, path = (source, path) if isinstance(source, ModelProto) else (read_model(source), source)
    check(model.graph.output, f"{f'{str(path)!r}' if path else 'the model'} has no outputs")
    refuse_unsupported(model.graph, opsets_of(model), local_functions(model))
    job = _Import(model, shapes, values or {}, path, given or ())
    # An optional input must not cost the model its static shapes, which integers tend to decide.
    every = [] if given is None else job.small_defaults()
    floats = [value for value in every if dtype_of(value.type.tensor_type.elem_type).is_float]
    for optional in filter(None, [every, floats] if floats != every else [every]):
        with suppress(Error):
            module, context = job.settled(optional)
            if context.sizing_inputs.isdisjoint(
                map(context.input_names.index, (each.name for each in optional))
            ):
                return module
    return job.settled([])[0]


@dataclass(frozen=True)
class _Import:
    model: ModelProto
    shapes: Shapes | None
    values: Mapping[str, Array]
    path: Path | None
    given: Collection[str]

    def small_defaults(self) -> list[ValueInfoProto]:
        stored = initializers_of(self.model.graph)
        listed = [
            (each, stored[each.name]) for each in overridable(self.model) if each.name not in self.given
        ]
        if sum(math.prod(tensor.dims) for _, tensor in listed) > MAX_OPTIONAL_ELEMENTS:
            return []
        return [
            value
            for value, tensor in listed
            if (declared_shape(value), value.type.tensor_type.elem_type)
            == (list(tensor.dims), header(tensor).data_type)
        ]

    def settled(self, optional: Sequence[ValueInfoProto]) -> tuple[ModuleOp, Context]:
        stretching, inputs = Stretching(), [*required_inputs(self.model, self.given), *optional]
        names = [checked_name(value.name) for value in inputs]
        for name in self.values:
            check(name in names, f"the model has no input '{name}'")
        of_graph = cache(lambda find: find(self.model.graph))
        while True:
            builder = GraphBuilder()
            builder.stretching = stretching
            context = Context(
                builder, self.path, local_functions(self.model), names, Choices(builder), of_graph
            )
            with suppress(RebuildError):
                try:
                    return self.build(context, inputs, len(optional)), context
                except Error as error:
                    stretching.give_up_joins()
                    if needed := [names[place] for place in sorted(context.sizing_inputs)]:
                        raise _with_inputs(error, needed) from None
                    raise

    def build(self, context: Context, inputs: Sequence[ValueInfoProto], optional: int) -> ModuleOp:
        builder, graph, names = context.builder, self.model.graph, context.input_names
        stored = initializers_of(graph)
        scope = Scope(context, opsets_of(self.model), {n: x for n, x in stored.items() if n not in names})
        resolved = resolve_shapes(
            builder, {value.name: declared_shape(value) for value in inputs}, self.shapes
        )
        for value in inputs:
            code = value.type.tensor_type.elem_type
            check(code, f"input '{value.name}' has no element type")
            tensor = builder.input(TensorType(dtype_of(code), resolved[value.name]))
            if value.name in self.values:
                tensor = _fixed(tensor, self.values[value.name], value.name)
            scope.define(value.name, tensor)
        results = scope.run(graph.node, lambda last: list(map(last.output, graph.output)), any_rank=True)
        named = [
            (checked_name(value.name), result) for value, result in zip(graph.output, results, strict=True)
        ]
        ranked = tuple(place for place, result in enumerate(results) if isinstance(result, AnyRank))
        labels = tuple(Labels(n, each.names) for n, each in enumerate(results) if isinstance(each, Strings))
        outputs = [(name, _stored(name, result)) for name, result in named]
        module = builder.finish(
            names, outputs + [(f"rank of {named[n][0]}", results[n].rank) for n in ranked]
        )
        places = tuple(range(len(names) - optional, len(names)))
        defaults = (
            Default(n, as_weight(stored_constant(stored[names[n]], names[n], self.path))) for n in places
        )
        (op,) = ops_of(module, ModelOp)
        op.record = replace(
            op.record,
            defaults=tuple(defaults),
            boundary=Boundary(labels=labels, ranked_outputs=ranked, optional_inputs=places),
        )
        return module


def _with_inputs(error: Error, inputs: Sequence[str]) -> Error:
    """With those inputs' values as constants, an op that cannot take late sizes may still be built."""
    if not isinstance(error, NeedsValuesError):
        return error
    return NeedsValuesError(error.subject, list(dict.fromkeys([*error.inputs, *inputs])), error.symbols)


def _stored(name: str, result: Result) -> Tensor:
    if isinstance(result, Strings):
        return result.positions
    if not isinstance(result, Tensor | AnyRank):
        raise Error(f"output '{name}' is a sequence or an optional, which cannot leave a model")
    return result if isinstance(result, Tensor) else result.tensor


def _fixed(tensor: Tensor, array: Array, name: str) -> Tensor:
    constant = tensor.builder.constant(array, name)
    suits = (constant.dtype, constant.rank) == (tensor.dtype, tensor.rank)
    check(suits, f"input '{name}' is {constant.type}, but the model takes {tensor.type}")
    for declared, given in zip(tensor.shape, constant.shape, strict=True):
        tensor.builder.unify(declared, given, f"input '{name}' must keep its sizes")
    return constant
