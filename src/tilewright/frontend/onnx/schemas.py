"""Hold each node to the standard's schema for its op."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from tilewright.base.dtypes import DType
from tilewright.base.errors import Error
from tilewright.frontend.onnx.containers import Nothing, TensorList, Value
from tilewright.frontend.onnx.functions import has_body
from tilewright.frontend.onnx.standard import NodeProto, defs
from tilewright.frontend.onnx.tensors import CODES, type_name
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor

_SCHEMA_TYPES = {dtype: f"tensor({type_name(code)})" for dtype, code in CODES.items()}


class Schema:
    """A copy in Python, since each access to an `OpSchema` converts all that it returns."""

    def __init__(self, schema: Any) -> None:
        self.attributes: dict[str, Any] = schema.attributes
        self.inputs = [
            (formal.name, formal.option, formal.type_str if formal.is_homogeneous else None, formal.types)
            for formal in schema.inputs
        ]
        self.input_counts = range(schema.min_input, schema.max_input + 1)
        self.output_counts = range(schema.min_output, schema.max_output + 1)
        self.has_body = has_body(schema)


@cache
def schema_of(op_type: str, opset: int) -> Schema | None:
    try:
        return Schema(defs.get_schema(op_type, opset))
    except (defs.SchemaError, TypeError):
        return None


def check_node(node: NodeProto, inputs: Sequence[Value | None], opset: int) -> None:
    """After this, an op's function can rely on the number and types of its arguments."""
    schema = schema_of(node.op_type, opset)
    assert schema is not None
    check(len(inputs) in schema.input_counts, f"it cannot have {len(inputs)} inputs in opset {opset}")
    check(len(node.output) in schema.output_counts, f"it cannot have {len(node.output)} outputs")
    given = {attribute.name: attribute.type for attribute in node.attribute}
    check(len(given) == len(node.attribute), "an attribute is given twice")
    for name, expected in schema.attributes.items():
        check(name in given or not expected.required, f"the attribute '{name}' is missing")
        if name in given and given[name] != expected.type.value:
            raise Error(f"the attribute '{name}' must be of type {expected.type.name}")
    bound: dict[str, DType] = {}
    for position, value in enumerate(inputs):
        name, option, variable, allowed = schema.inputs[min(position, len(schema.inputs) - 1)]
        if value is None:
            check(option == defs.OpSchema.FormalParameterOption.Optional, f"the input '{name}' is missing")
        elif isinstance(value, Nothing):
            check(any(each.startswith("optional") for each in allowed), f"the input '{name}' is empty")
        elif not {written := _written(value), f"optional({written})"} & allowed:
            kind = "a sequence" if isinstance(value, TensorList) else "of type"
            raise Error(f"the input '{name}' cannot be {kind} {value.dtype} in opset {opset}")
        elif variable and bound.setdefault(variable, value.dtype) is not value.dtype:
            raise Error(f"the input '{name}' is {value.dtype}, but an earlier one is {bound[variable]}")


def _written(value: Tensor | TensorList) -> str:
    return _SCHEMA_TYPES[value.dtype] if isinstance(value, Tensor) else f"seq({_SCHEMA_TYPES[value.dtype]})"
