"""Find what a model uses that is not supported, and hold each node to the standard's schema."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import onnx
from onnx import AttributeProto, GraphProto, NodeProto, ValueInfoProto
from onnx.defs import OpSchema

from tilewright.base.dtypes import DType
from tilewright.base.errors import Error
from tilewright.frontend.onnx.model_file import DEFAULT_DOMAINS
from tilewright.frontend.onnx.registry import DEFINITIONS, definition_of
from tilewright.frontend.onnx.tensors import DTYPES, header, type_name
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor

MAX_PLACES_NAMED = 5
TYPE_ATTRIBUTES = ("to", "dtype", "stash_type")
_SCHEMA_TYPES = {dtype: f"tensor({type_name(code)})" for code, dtype in DTYPES.items()}


def node_name(node: NodeProto, index: int) -> str:
    return str(node.name or f"{node.op_type}_{index}")


def refuse_unsupported(graph: GraphProto, opset: int) -> None:
    """One error lists every op, attribute and type that is missing, with the places that use it."""
    places: dict[str, list[str]] = defaultdict(list)
    stored = {header(t).name: header(t).data_type for t in (*graph.initializer, *graph.sparse_initializer)}
    for role, values in (("input", graph.input), ("output", graph.output)):
        for value in values:
            if feature := _unsupported_value(value):
                places[feature].append(f"{role} '{value.name}'")
    for index, node in enumerate(graph.node):
        codes = [*(stored[name] for name in node.input if name in stored), *_types_in_attributes(node)]
        types = [f"type {type_name(code)}" for code in codes if code not in DTYPES]
        for feature in dict.fromkeys([*_unsupported_in_op(node, opset), *types]):
            places[feature].append(f"node '{node_name(node, index)}'")
    if places:
        lines = [f"\n  {feature}: {_abridged(where)}" for feature, where in sorted(places.items())]
        raise Error("the model uses what is not supported:" + "".join(lines))


def _abridged(places: Sequence[str]) -> str:
    more = len(places) - MAX_PLACES_NAMED
    return ", ".join(places[:MAX_PLACES_NAMED]) + (f" and {more} more" if more > 0 else "")


def _unsupported_value(value: ValueInfoProto) -> str | None:
    kind, code = value.type.WhichOneof("value"), value.type.tensor_type.elem_type
    if kind not in (None, "tensor_type"):
        return f"type {str(kind).removesuffix('_type')}"
    return f"type {type_name(code)}" if code and code not in DTYPES else None


def _types_in_attributes(node: NodeProto) -> Iterator[int]:
    for attribute in node.attribute:
        if attribute.type == AttributeProto.TENSOR:
            yield attribute.t.data_type
        elif attribute.type == AttributeProto.INT and attribute.name in TYPE_ATTRIBUTES:
            yield attribute.i


def _unsupported_in_op(node: NodeProto, opset: int) -> list[str]:
    if node.domain not in DEFAULT_DOMAINS:
        return [f"op {node.domain}.{node.op_type}"]
    definition = definition_of(node.op_type, opset)
    if definition is None:
        return [f"op {node.op_type}" + (f" in opset {opset}" if node.op_type in DEFINITIONS else "")]
    understood = _schema(node.op_type, opset).attributes.keys() & definition.parameters
    unknown = [attribute.name for attribute in node.attribute if attribute.name not in understood]
    return [f"attribute '{name}' of {node.op_type} in opset {opset}" for name in unknown]


class _Schema:
    """A copy in Python, since each access to an `OpSchema` converts all that it returns."""

    def __init__(self, schema: OpSchema) -> None:
        self.attributes: dict[str, Any] = schema.attributes
        self.inputs = [
            (formal.name, formal.option, formal.type_str, formal.types) for formal in schema.inputs
        ]
        self.input_counts = range(schema.min_input, schema.max_input + 1)
        self.output_counts = range(schema.min_output, schema.max_output + 1)


@cache
def _schema(op_type: str, opset: int) -> _Schema:
    return _Schema(onnx.defs.get_schema(op_type, opset))


def check_node(node: NodeProto, inputs: Sequence[Tensor | None], opset: int) -> None:
    """After this, an op's function can rely on the number and types of its arguments."""
    schema = _schema(node.op_type, opset)
    check(len(inputs) in schema.input_counts, f"it cannot have {len(inputs)} inputs in opset {opset}")
    check(len(node.output) in schema.output_counts, f"it cannot have {len(node.output)} outputs")
    given = {attribute.name: attribute.type for attribute in node.attribute}
    check(len(given) == len(node.attribute), "an attribute is given twice")
    for name, expected in schema.attributes.items():
        check(name in given or not expected.required, f"the attribute '{name}' is missing")
        if name in given and given[name] != expected.type.value:
            raise Error(f"the attribute '{name}' must be of type {expected.type.name}")
    bound: dict[str, DType] = {}
    for position, tensor in enumerate(inputs):
        name, option, variable, allowed = schema.inputs[min(position, len(schema.inputs) - 1)]
        if tensor is None:
            check(option == OpSchema.FormalParameterOption.Optional, f"the input '{name}' is missing")
        elif _SCHEMA_TYPES[tensor.dtype] not in allowed:
            raise Error(f"the input '{name}' cannot be of type {tensor.dtype} in opset {opset}")
        elif bound.setdefault(variable, tensor.dtype) is not tensor.dtype:
            raise Error(f"the input '{name}' is {tensor.dtype}, but an earlier one is {bound[variable]}")
