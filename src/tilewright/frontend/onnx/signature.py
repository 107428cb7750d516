"""What a model declares about its inputs and outputs, for one that cannot be imported yet."""

from collections.abc import Collection
from typing import Any

from tilewright.base.signature import TensorType
from tilewright.frontend.onnx.importer import declared_shape, overridable, required_inputs
from tilewright.frontend.onnx.standard import ModelProto, ValueInfoProto
from tilewright.frontend.onnx.tensors import DTYPES, dtype_of
from tilewright.frontend.shapes import Shapes, resolve_shapes
from tilewright.frontend.specialization import Signature
from tilewright.ir.tensor import GraphBuilder


def declared_signature(model: ModelProto, shapes: Shapes, given: Collection[str]) -> Signature:
    graph, values = model.graph, required_inputs(model, given)
    resolved = resolve_shapes(GraphBuilder(), {value.name: declared_shape(value) for value in values}, shapes)
    inputs = {v.name: TensorType(dtype_of(v.type.tensor_type.elem_type), resolved[v.name]) for v in values}
    return Signature(inputs, tuple((value.name, *_declared(value)) for value in graph.output))


def initialized_inputs(model: ModelProto) -> dict[str, tuple[Any, Any]]:
    return {value.name: _declared(value) for value in overridable(model)}


def _declared(value: ValueInfoProto) -> tuple[Any, Any]:
    dtype, declared = DTYPES.get(value.type.tensor_type.elem_type), declared_shape(value)
    return dtype and dtype.numpy, None if declared is None else tuple(
        "?" if n is None else n for n in declared
    )
