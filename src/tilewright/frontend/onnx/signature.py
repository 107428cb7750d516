"""What a model declares about its inputs and outputs."""

from collections.abc import Collection
from typing import Any

from tilewright.base.signature import TensorType
from tilewright.frontend.onnx.scope import checked_name, initializers_of
from tilewright.frontend.onnx.standard import ModelProto, TensorShapeProto, ValueInfoProto
from tilewright.frontend.onnx.tensors import DTYPES, dtype_of
from tilewright.frontend.shapes import DeclaredShape, Shapes, resolve_shapes
from tilewright.frontend.specialization import Signature
from tilewright.ir.tensor import GraphBuilder

UNNAMED_DIMENSIONS = ("", "?", "-1", "none", "null", "unknown")
"""What exporters write, in any case, for a dynamic dimension that has nothing to do with any other."""


def overridable(model: ModelProto) -> list[ValueInfoProto]:
    """The inputs that have initializers. Before version 4 of the format, every weight had to be one."""
    stored = initializers_of(model.graph) if model.ir_version >= 4 else {}
    return [value for value in model.graph.input if value.name in stored]


def required_inputs(model: ModelProto, given: Collection[str]) -> list[ValueInfoProto]:
    stored = initializers_of(model.graph)
    return [value for value in model.graph.input if value.name not in stored] + [
        value for value in overridable(model) if value.name in given
    ]


def declared_shape(value: ValueInfoProto) -> DeclaredShape:
    def size(dimension: TensorShapeProto.Dimension) -> int | str | None:
        if dimension.HasField("dim_value"):
            return dimension.dim_value if dimension.dim_value >= 0 else None
        name = checked_name(dimension.dim_param)
        return None if name.strip().lower() in UNNAMED_DIMENSIONS else name

    tensor = value.type.tensor_type
    return [size(dimension) for dimension in tensor.shape.dim] if tensor.HasField("shape") else None


def declared_signature(model: ModelProto, shapes: Shapes, given: Collection[str]) -> Signature:
    """For a model that cannot be imported yet."""
    graph, values = model.graph, required_inputs(model, given)
    resolved = resolve_shapes(GraphBuilder(), {value.name: declared_shape(value) for value in values}, shapes)
    inputs = {v.name: TensorType(dtype_of(v.type.tensor_type.elem_type), resolved[v.name]) for v in values}
    return Signature(inputs, tuple((value.name, *_declared(value)) for value in graph.output))


def initialized_inputs(model: ModelProto) -> dict[str, tuple[Any, Any]]:
    return {value.name: _declared(value) for value in overridable(model)}


def _declared(value: ValueInfoProto) -> tuple[Any, Any]:
    dtype, declared = DTYPES.get(value.type.tensor_type.elem_type), declared_shape(value)
    shape = None if declared is None else tuple("?" if n is None else n for n in declared)
    return dtype and dtype.numpy, shape
