"""Find what a node's op means in the model's opsets, and hold the node to that op's schema."""

import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any

from tilewright.base.dtypes import DType
from tilewright.base.errors import Error
from tilewright.frontend.onnx.containers import Nothing, Strings, Value
from tilewright.frontend.onnx.functions import has_body
from tilewright.frontend.onnx.model_file import NEWEST_OPSETS, domain_of
from tilewright.frontend.onnx.registry import Definition, definition_of
from tilewright.frontend.onnx.standard import AttributeProto, GraphProto, NodeProto, defs
from tilewright.frontend.onnx.tensors import CODES, type_name
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor

_SCHEMA_TYPES = {dtype: f"tensor({type_name(code)})" for dtype, code in CODES.items()}
_ATTRIBUTE_TYPES = {int: "INT", float: "FLOAT", str: "STRING", Tensor: "TENSOR", GraphProto: "GRAPH"}
_ANY_NUMBER = 2**31


@dataclass(frozen=True)
class Input:
    name: str
    is_optional: bool
    types: frozenset[str]
    variable: str | None = None
    """Inputs that have the same one must have the same type."""


@dataclass(frozen=True)
class Schema:
    """A copy in Python, since each access to an `OpSchema` converts all that it returns."""

    attributes: Mapping[str, str]
    """The name of each one's type."""
    required: frozenset[str]
    inputs: Sequence[Input]
    input_counts: range
    output_counts: range
    has_body: bool = False


@dataclass(frozen=True)
class Operator:
    opset: int
    schema: Schema
    definition: Definition | None
    """Without one, the op is built from the standard's body."""


def operator_of(node: NodeProto, opsets: Mapping[str, int]) -> Operator | None:
    """An op that is newer than the model's opset has its first meaning. Graph optimisers write such files."""
    domain = domain_of(node)
    opset = opsets.get(domain, NEWEST_OPSETS.get(domain, 1))
    for version in range(opset, max(opset, NEWEST_OPSETS.get(domain, 0)) + 1):
        schema, definition = (
            standard_schema(node.op_type, version, domain),
            definition_of(node.op_type, version, domain),
        )
        if schema:
            return Operator(version, schema, definition) if definition or schema.has_body else None
        if definition:
            return Operator(version, _signature_schema(definition), definition)
    return None


@cache
def standard_schema(op_type: str, opset: int, domain: str = "") -> Schema | None:
    try:
        schema: Any = defs.get_schema(op_type, opset, domain)
    except (defs.SchemaError, TypeError):
        return None
    optional, attributes = defs.OpSchema.FormalParameterOption.Optional, schema.attributes
    return Schema(
        {name: each.type.name for name, each in attributes.items()},
        frozenset(name for name, each in attributes.items() if each.required),
        [
            Input(
                each.name,
                each.option == optional,
                frozenset(each.types),
                each.type_str if each.is_homogeneous else None,
            )
            for each in schema.inputs
        ],
        range(schema.min_input, schema.max_input + 1),
        range(schema.min_output, schema.max_output + 1),
        has_body(schema),
    )


@cache
def _signature_schema(definition: Definition) -> Schema:
    tensors = frozenset(_SCHEMA_TYPES.values())
    inputs = [Input(each.name, each.default is not each.empty, tensors) for each in definition.inputs]
    rest = [
        Input(n, True, tensors)
        for n, each in definition.parameters.items()
        if each.kind is each.VAR_POSITIONAL
    ]
    named = {name: each for name, each in definition.parameters.items() if each not in definition.inputs}
    types = {
        name: _attribute_type(each.annotation)
        for name, each in named.items()
        if each.kind is not each.VAR_POSITIONAL
    }
    attributes = {name: type for name, type in types.items() if type}
    return Schema(
        attributes,
        frozenset(name for name in attributes if named[name].default is named[name].empty),
        inputs + rest,
        range(sum(not each.is_optional for each in inputs), _ANY_NUMBER if rest else len(inputs) + 1),
        range(1, _ANY_NUMBER),
    )


def _attribute_type(annotation: Any) -> str | None:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Annotated, typing.Union, UnionType):
        return _attribute_type(next(each for each in arguments if each is not NoneType))
    return f"{_ATTRIBUTE_TYPES[arguments[0]]}S" if origin is tuple else _ATTRIBUTE_TYPES.get(annotation)


def check_node(node: NodeProto, inputs: Sequence[Value | None], operator: Operator) -> None:
    """After this, an op's function can rely on the number and types of its arguments."""
    schema, opset = operator.schema, operator.opset
    check(len(inputs) in schema.input_counts, f"it cannot have {len(inputs)} inputs in opset {opset}")
    check(len(node.output) in schema.output_counts, f"it cannot have {len(node.output)} outputs")
    given = {each.name: AttributeProto.AttributeType.Name(each.type) for each in node.attribute}
    check(len(given) == len(node.attribute), "an attribute is given twice")
    for name, expected in schema.attributes.items():
        check(name in given or name not in schema.required, f"the attribute '{name}' is missing")
        check(given.get(name, expected) == expected, f"the attribute '{name}' must be of type {expected}")
    bound: dict[str, DType] = {}
    for position, value in enumerate(inputs):
        formal = schema.inputs[min(position, len(schema.inputs) - 1)]
        name, variable = formal.name, formal.variable
        if value is None:
            check(formal.is_optional, f"the input '{name}' is missing")
        elif isinstance(value, Strings):
            raise Error(f"the input '{name}' is strings, which can only be picked out and returned")
        elif isinstance(value, Nothing):
            check(any(each.startswith("optional") for each in formal.types), f"the input '{name}' is empty")
        elif not {written := _written(value), f"optional({written})"} & formal.types:
            kind = "of type" if isinstance(value, Tensor) else "a sequence"
            raise Error(f"the input '{name}' cannot be {kind} {value.dtype} in opset {opset}")
        elif variable and bound.setdefault(variable, value.dtype) is not value.dtype:
            raise Error(f"the input '{name}' is {value.dtype}, but an earlier one is {bound[variable]}")


def _written(value: Value) -> str:
    assert not isinstance(value, Nothing | Strings)
    return _SCHEMA_TYPES[value.dtype] if isinstance(value, Tensor) else f"seq({_SCHEMA_TYPES[value.dtype]})"
