"""Functions: a model's own, and the bodies by which the standard defines some of its ops."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from tilewright.frontend.onnx.containers import Value
from tilewright.frontend.onnx.model_file import domain_of
from tilewright.frontend.onnx.standard import (
    AttributeProto,
    FunctionProto,
    ModelProto,
    NodeProto,
    TypeProto,
    defs,
)
from tilewright.frontend.onnx.tensors import CODES
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor

LocalFunctions: TypeAlias = Mapping[tuple[str, str, str], FunctionProto]
"""By domain, name and overload."""


def local_functions(model: ModelProto) -> LocalFunctions:
    return {(domain_of(each), each.name, each.overload): each for each in model.functions}


def called_function(node: NodeProto, functions: LocalFunctions) -> FunctionProto | None:
    return functions.get((domain_of(node), node.op_type, node.overload)) if functions else None


def has_body(schema: Any) -> bool:
    """An `OpSchema`, whose published stubs lack these members."""
    return bool(schema.function_opset_versions or schema.context_dependent_function_opset_versions)


def standard_body(node: NodeProto, inputs: Sequence[Value | None], opset: int) -> FunctionProto:
    """With the schema's default attributes as its own."""
    schema: Any = defs.get_schema(node.op_type, opset, domain_of(node))
    versions = [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]
    version = max((each for each in versions if each <= opset), default=min(versions))
    if version in schema.function_opset_versions:
        data = schema.get_function_with_opset_version(version)
    else:
        types = [_type_message(value).SerializeToString() for value in inputs]
        data = schema.get_context_dependent_function_with_opset_version(
            version, node.SerializeToString(), types
        )
    body: FunctionProto = FunctionProto.FromString(data)
    check(body.node, "the standard does not define it for these inputs and attributes")
    defaults = (AttributeProto.FromString(each._default_value) for each in schema.attributes.values())
    body.attribute_proto.extend(default for default in defaults if default.name)
    return body


def _type_message(value: Value | None) -> TypeProto:
    if not isinstance(value, Tensor):
        return TypeProto()
    sizes = [{"dim_value": n} if isinstance(n, int) else {"dim_param": str(n)} for n in value.shape]
    return TypeProto(tensor_type={"elem_type": CODES[value.dtype], "shape": {"dim": sizes}})


def bound_nodes(function: FunctionProto, call: NodeProto) -> list[NodeProto]:
    """A copy of the function's nodes, with the call's attributes in place of the references to them."""
    given = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}
    nodes = [NodeProto.FromString(node.SerializeToString()) for node in function.node]
    for node in list(_with_nested(nodes)):
        for attribute in [each for each in node.attribute if each.ref_attr_name]:
            if attribute.ref_attr_name in given:
                name = attribute.name
                attribute.CopyFrom(given[attribute.ref_attr_name])
                attribute.name = name
            else:
                node.attribute.remove(attribute)
    return nodes


def _with_nested(nodes: Sequence[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            if attribute.type == AttributeProto.GRAPH:
                yield from _with_nested(attribute.g.node)
