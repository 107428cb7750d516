"""What a model declares about its inputs and outputs, for one that cannot be imported yet."""

from tilewright.base.signature import TensorType
from tilewright.frontend.onnx.importer import declared_shape
from tilewright.frontend.onnx.standard import ModelProto
from tilewright.frontend.onnx.tensors import DTYPES, dtype_of, header
from tilewright.frontend.shapes import Shapes, resolve_shapes
from tilewright.frontend.specialization import Signature
from tilewright.ir.tensor import GraphBuilder


def declared_signature(model: ModelProto, shapes: Shapes) -> Signature:
    graph = model.graph
    stored = {header(tensor).name for tensor in (*graph.initializer, *graph.sparse_initializer)}
    values = [value for value in graph.input if value.name not in stored]
    resolved = resolve_shapes(GraphBuilder(), {value.name: declared_shape(value) for value in values}, shapes)
    inputs = {v.name: TensorType(dtype_of(v.type.tensor_type.elem_type), resolved[v.name]) for v in values}
    outputs = []
    for value in graph.output:
        dtype, declared = DTYPES.get(value.type.tensor_type.elem_type), declared_shape(value)
        shape = None if declared is None else tuple("?" if size is None else size for size in declared)
        outputs.append((value.name, dtype and dtype.numpy, shape))
    return Signature(inputs, tuple(outputs))
