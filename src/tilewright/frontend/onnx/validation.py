"""Find all that a model uses that is not supported, in its subgraphs and functions too."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from tilewright.base.errors import Error
from tilewright.frontend.onnx.functions import LocalFunctions, called_function
from tilewright.frontend.onnx.labels import is_prediction
from tilewright.frontend.onnx.model_file import domain_of, opsets_of
from tilewright.frontend.onnx.registry import DEFINITIONS, qualified
from tilewright.frontend.onnx.schemas import operator_of
from tilewright.frontend.onnx.standard import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
)
from tilewright.frontend.onnx.tensors import DTYPES, header, type_name
from tilewright.ir.limits import MAX_NODES
from tilewright.ir.primitives import check

MAX_PLACES_NAMED = 5
MAX_NESTING = 40
"""Of subgraphs and calls together. A function that calls itself passes it."""
TYPE_ATTRIBUTES = ("to", "dtype", "stash_type", "output_dtype", "output_datatype")
CONVERSIONS = ("Cast", "BitCast", "QuantizeLinear", "com.microsoft.QuantizeLinear")
"""Only these may name a small type in such an attribute."""
REMEDIES = {
    "op ": "Give a missing op a body, as an ONNX function in the model ('Your own op' in docs/models.md).",
    " in opset ": "Export the model with another opset, or convert it with onnx.version_converter.",
    "type ": "Keep values of these types outside the model, for example with onnx.utils.extract_model.",
}
"""What to do, by the words in what is missing."""

Opsets: TypeAlias = Mapping[str, int]


def node_name(node: NodeProto, index: int) -> str:
    return str(node.name or f"{node.op_type}_{index}")


def refuse_unsupported(graph: GraphProto, opsets: Opsets, functions: LocalFunctions) -> None:
    """One error lists every op, attribute and type that is missing, with the places that use it."""
    survey = _Survey(functions, any(node.domain == "ai.onnx.ml" for node in graph.node))
    count = survey.graph(graph, opsets, {}, "", 0)
    if survey.places:
        lines = [f"\n  {feature}: {_abridged(where)}" for feature, where in sorted(survey.places.items())]
        remedies = REMEDIES.items()
        lines += [f"\n{text}" for words, text in remedies if any(words in each for each in survey.places)]
        raise Error("the model uses what is not supported:" + "".join(lines))
    check(count <= MAX_NODES, f"with its functions written out, the model has over {MAX_NODES:,} nodes")


class _Survey:
    """Each method returns the number of nodes that it covers."""

    def __init__(self, functions: LocalFunctions, has_labels: bool) -> None:
        self.functions, self.has_labels = functions, has_labels
        self.types = {*DTYPES, *[TensorProto.STRING] * has_labels}
        self.places: dict[str, list[str]] = defaultdict(list)
        self.sizes: dict[tuple[int, int], int] = {}

    def graph(
        self, graph: GraphProto, opsets: Opsets, outer: Mapping[str, int], within: str, depth: int
    ) -> int:
        own = (header(tensor) for tensor in (*graph.initializer, *graph.sparse_initializer))
        stored = {**outer, **{tensor.name: tensor.data_type for tensor in own}}
        for role, values in (("input", graph.input), ("output", graph.output)):
            for value in values:
                is_label = self.has_labels and role == "output" and is_prediction(value)
                if not is_label and (feature := _unsupported_value(value, depth > 0)):
                    self.places[feature].append(f"{role} '{value.name}'{within}")
        return self.nodes(graph.node, opsets, stored, within, depth)

    def nodes(
        self, nodes: Sequence[NodeProto], opsets: Opsets, stored: Mapping[str, int], within: str, depth: int
    ) -> int:
        check(depth <= MAX_NESTING, f"subgraphs and calls nest over {MAX_NESTING} deep{within}")
        count = len(nodes)
        for index, node in enumerate(nodes):
            place = f"node '{node_name(node, index)}'{within}"
            codes = [stored[name] for name in node.input if name in stored]
            if function := called_function(node, self.functions):
                features = list(_unsupported_in_call(node, function))
                count += self.function(function, opsets, depth + 1)
            else:
                features = _unsupported_in_op(node, opsets)
                codes += _types_in_attributes(node)
            features += [f"type {type_name(code)}" for code in codes if code not in self.types]
            for feature in dict.fromkeys(features):
                self.places[feature].append(place)
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    count += self.graph(attribute.g, opsets, stored, f" in {place}", depth + 1)
        return count

    def function(self, function: FunctionProto, opsets: Opsets, depth: int) -> int:
        key = id(function), depth
        if key not in self.sizes:
            within = f" in function '{function.name}'"
            self.sizes[key] = self.nodes(function.node, {**opsets, **opsets_of(function)}, {}, within, depth)
        return self.sizes[key]


def _abridged(places: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(places))
    more = len(distinct) - MAX_PLACES_NAMED
    return ", ".join(distinct[:MAX_PLACES_NAMED]) + (f" and {more} more" if more > 0 else "")


def _unsupported_value(value: ValueInfoProto, is_inner: bool) -> str | None:
    kind, code = value.type.WhichOneof("value"), value.type.tensor_type.elem_type
    if kind not in (None, "tensor_type", *["sequence_type", "optional_type"] * is_inner):
        return f"type {str(kind).removesuffix('_type')}"
    return f"type {type_name(code)}" if code and code not in DTYPES else None


def _types_in_attributes(node: NodeProto) -> Iterator[int]:
    for attribute in node.attribute:
        if attribute.HasField("t"):
            yield attribute.t.data_type
        elif attribute.name in TYPE_ATTRIBUTES and attribute.i:
            yield attribute.i


def _unsupported_in_call(node: NodeProto, function: FunctionProto) -> Iterator[str]:
    declared = {*function.attribute, *(default.name for default in function.attribute_proto)}
    for attribute in node.attribute:
        if attribute.name not in declared or attribute.type == AttributeProto.GRAPH:
            yield f"attribute '{attribute.name}' of function {function.name}"


def _unsupported_in_op(node: NodeProto, opsets: Opsets) -> list[str]:
    name, operator = qualified(domain_of(node), node.op_type), operator_of(node, opsets)
    if operator is None:
        return [f"op {name}" + (f" in opset {opsets.get(domain_of(node))}" if name in DEFINITIONS else "")]
    declared = operator.schema.attributes.keys()
    understood = declared & operator.definition.parameters if operator.definition else declared
    unknown = [attribute.name for attribute in node.attribute if attribute.name not in understood]
    asked = [each.i for each in node.attribute if each.name in TYPE_ATTRIBUTES and name not in CONVERSIONS]
    return [
        *(f"attribute '{each}' of {name} in opset {operator.opset}" for each in unknown),
        *(f"{name} in {type_name(code)}" for code in asked if code in DTYPES and DTYPES[code].is_small),
    ]
