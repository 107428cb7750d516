"""Find all that a model uses that is not supported, in its subgraphs and functions too."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from tilewright.base.errors import Error
from tilewright.frontend.onnx.functions import LocalFunctions, called_function
from tilewright.frontend.onnx.model_file import DEFAULT_DOMAINS, opset_of
from tilewright.frontend.onnx.registry import DEFINITIONS, definition_of
from tilewright.frontend.onnx.schemas import schema_of
from tilewright.frontend.onnx.standard import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    NodeProto,
    ValueInfoProto,
)
from tilewright.frontend.onnx.tensors import DTYPES, header, type_name
from tilewright.ir.limits import MAX_NODES
from tilewright.ir.primitives import check

MAX_PLACES_NAMED = 5
MAX_NESTING = 40
"""Of subgraphs and calls together. A function that calls itself passes it."""
TYPE_ATTRIBUTES = ("to", "dtype", "stash_type", "output_dtype", "output_datatype")


def node_name(node: NodeProto, index: int) -> str:
    return str(node.name or f"{node.op_type}_{index}")


def refuse_unsupported(graph: GraphProto, opset: int, functions: LocalFunctions) -> None:
    """One error lists every op, attribute and type that is missing, with the places that use it."""
    survey = _Survey(functions)
    count = survey.graph(graph, opset, {}, "", 0)
    if survey.places:
        lines = [f"\n  {feature}: {_abridged(where)}" for feature, where in sorted(survey.places.items())]
        raise Error("the model uses what is not supported:" + "".join(lines))
    check(count <= MAX_NODES, f"with its functions written out, the model has over {MAX_NODES:,} nodes")


class _Survey:
    """Each method returns the number of nodes that it covers."""

    def __init__(self, functions: LocalFunctions) -> None:
        self.functions = functions
        self.places: dict[str, list[str]] = defaultdict(list)
        self.sizes: dict[tuple[int, int], int] = {}

    def graph(self, graph: GraphProto, opset: int, outer: Mapping[str, int], within: str, depth: int) -> int:
        own = (header(tensor) for tensor in (*graph.initializer, *graph.sparse_initializer))
        stored = {**outer, **{tensor.name: tensor.data_type for tensor in own}}
        for role, values in (("input", graph.input), ("output", graph.output)):
            for value in values:
                if feature := _unsupported_value(value):
                    self.places[feature].append(f"{role} '{value.name}'{within}")
        return self.nodes(graph.node, opset, stored, within, depth)

    def nodes(
        self, nodes: Sequence[NodeProto], opset: int, stored: Mapping[str, int], within: str, depth: int
    ) -> int:
        check(depth <= MAX_NESTING, f"subgraphs and calls nest over {MAX_NESTING} deep{within}")
        count = len(nodes)
        for index, node in enumerate(nodes):
            place = f"node '{node_name(node, index)}'{within}"
            codes = [stored[name] for name in node.input if name in stored]
            if function := called_function(node, self.functions):
                features = list(_unsupported_in_call(node, function))
                count += self.function(function, opset, depth + 1)
            else:
                features = _unsupported_in_op(node, opset)
                codes += _types_in_attributes(node)
            features += [f"type {type_name(code)}" for code in codes if code not in DTYPES]
            for feature in dict.fromkeys(features):
                self.places[feature].append(place)
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    count += self.graph(attribute.g, opset, stored, f" in {place}", depth + 1)
        return count

    def function(self, function: FunctionProto, opset: int, depth: int) -> int:
        key = id(function), depth
        if key not in self.sizes:
            within = f" in function '{function.name}'"
            self.sizes[key] = self.nodes(function.node, opset_of(function) or opset, {}, within, depth)
        return self.sizes[key]


def _abridged(places: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(places))
    more = len(distinct) - MAX_PLACES_NAMED
    return ", ".join(distinct[:MAX_PLACES_NAMED]) + (f" and {more} more" if more > 0 else "")


def _unsupported_value(value: ValueInfoProto) -> str | None:
    kind, code = value.type.WhichOneof("value"), value.type.tensor_type.elem_type
    if kind not in (None, "tensor_type"):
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


def _unsupported_in_op(node: NodeProto, opset: int) -> list[str]:
    if node.domain not in DEFAULT_DOMAINS:
        return [f"op {node.domain}.{node.op_type}"]
    schema, definition = schema_of(node.op_type, opset), definition_of(node.op_type, opset)
    if schema is None or not (definition or schema.has_body):
        return [f"op {node.op_type}" + (f" in opset {opset}" if node.op_type in DEFINITIONS else "")]
    understood = schema.attributes.keys() & (definition.parameters if definition else schema.attributes)
    unknown = [attribute.name for attribute in node.attribute if attribute.name not in understood]
    return [f"attribute '{name}' of {node.op_type} in opset {opset}" for name in unknown]
