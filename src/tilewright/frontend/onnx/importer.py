"""Walk a model's graph and build each node from its definition."""

from pathlib import Path
from typing import Any

import onnx
from onnx import AttributeProto, GraphProto, NodeProto, SparseTensorProto, TensorProto, ValueInfoProto
from xdsl.dialects.builtin import ModuleOp

from tilewright.base.errors import Error
from tilewright.base.signature import TensorType
from tilewright.frontend.onnx import ops  # noqa: F401 (declares the ops)
from tilewright.frontend.onnx.model_file import opset_of, read_model
from tilewright.frontend.onnx.registry import Definition, Node, definition_of
from tilewright.frontend.onnx.tensors import dtype_of, header, stored_constant
from tilewright.frontend.onnx.validation import check_node, node_name, refuse_unsupported
from tilewright.frontend.shapes import DeclaredShape, Shapes, resolve_shapes
from tilewright.frontend.specialization import NeedsValuesError, needs_values
from tilewright.ir.primitives import check
from tilewright.ir.tensor import GraphBuilder, Tensor

UNNAMED_DIMENSIONS = ("", "?", "-1")
"""What exporters write for a dynamic dimension that has nothing to do with any other."""


def import_onnx(source: Path | onnx.ModelProto, shapes: Shapes | None = None) -> ModuleOp:
    """The model as a graph. Its weights are read later, from the files or the message given here."""
    model, path = (source, None) if isinstance(source, onnx.ModelProto) else (read_model(source), source)
    check(model.graph.output, f"{f'{str(path)!r}' if path else 'the model'} has no outputs")
    opset = opset_of(model)
    refuse_unsupported(model.graph, opset)
    return _Importer(model.graph, opset, path).run(shapes)


class _Importer:
    def __init__(self, graph: GraphProto, opset: int, path: Path | None) -> None:
        self.graph, self.opset, self.path = graph, opset, path
        self.builder = GraphBuilder()
        self.stored = {header(t).name: t for t in (*graph.initializer, *graph.sparse_initializer)}
        self.inputs = [value for value in graph.input if value.name not in self.stored]
        self.input_names = [_text(value.name) for value in self.inputs]
        self.values: dict[str, Tensor] = {}

    def run(self, shapes: Shapes | None) -> ModuleOp:
        resolved = resolve_shapes(self.builder, {v.name: _declared_shape(v) for v in self.inputs}, shapes)
        for value in self.inputs:
            code = value.type.tensor_type.elem_type
            check(code, f"input '{value.name}' has no element type")
            self.define(value.name, self.builder.input(TensorType(dtype_of(code), resolved[value.name])))
        for index, node in enumerate(self.graph.node):
            name = node_name(node, index)
            self.builder.nodes = (name,)
            where = f"node '{name}' ({node.op_type})"
            try:
                self.build(node)
            except NeedsValuesError as error:
                raise NeedsValuesError(f"{where}: {error.subject}", error.inputs, error.symbols) from None
            except Error as error:
                raise Error(f"{where}: {error}") from None
            except (ValueError, IndexError, ArithmeticError, MemoryError) as error:
                raise Error(f"{where} is malformed: {error}") from error
        self.builder.nodes = ()
        return self.builder.finish(self.input_names, [self.output(value) for value in self.graph.output])

    def define(self, name: str, tensor: Tensor) -> None:
        check(name not in self.values and name not in self.stored, f"the value '{name}' is defined twice")
        self.values[name] = tensor

    def value(self, name: str) -> Tensor:
        if name not in self.values:
            check(
                name in self.stored, f"'{name}' is not an input, an initializer or an earlier node's output"
            )
            self.values[name] = self.constant(self.stored[name], name)
        return self.values[name]

    def constant(self, tensor: TensorProto | SparseTensorProto, name: str) -> Tensor:
        return self.builder.apply(stored_constant(tensor, _text(name), self.path))

    def output(self, value: ValueInfoProto) -> tuple[str, Tensor]:
        tensor = self.value(value.name)
        if (code := value.type.tensor_type.elem_type) and dtype_of(code) is not tensor.dtype:
            raise Error(f"output '{value.name}' is declared as {dtype_of(code)}, but it is {tensor.dtype}")
        return _text(value.name), tensor

    def build(self, node: NodeProto) -> None:
        definition = definition_of(node.op_type, self.opset)
        assert definition is not None
        inputs = [self.value(name) if name else None for name in node.input]
        check_node(node, inputs, self.opset)
        keywords = {attribute.name: self.attribute(attribute, node) for attribute in node.attribute}
        if "node" in definition.parameters:
            keywords["node"] = Node(self.builder, inputs, list(node.output))
        built = definition.function(*self.arguments(definition, inputs), **keywords)
        results = [built] if isinstance(built, Tensor) else built
        check(not any(node.output[len(results) :]), f"only {len(results)} of its outputs can be computed")
        for name, result in zip(node.output, results, strict=False):
            if name:
                self.define(name, result)

    def arguments(self, definition: Definition, inputs: list[Tensor | None]) -> list[Any]:
        arguments: list[Any] = list(inputs)
        unknown: dict[str, Tensor] = {}
        for position, (parameter, tensor) in enumerate(zip(definition.inputs, inputs, strict=False)):
            if tensor is None:
                arguments[position] = parameter.default
            elif read := definition.readers.get(position):
                elements = tensor.known
                arguments[position] = None if elements is None else read(elements)
                if arguments[position] is None:
                    unknown[f"'{parameter.name}'"] = tensor
        if unknown:
            raise needs_values(" and ".join(unknown), list(unknown.values()), self.input_names)
        return arguments

    def attribute(self, attribute: AttributeProto, node: NodeProto) -> Any:
        match value := onnx.helper.get_attribute_value(attribute):
            case TensorProto() | SparseTensorProto():
                return self.constant(value, node.output[0])
            case bytes():
                return value.decode(errors="replace")
            case list():
                return tuple(value)
        return value


def _declared_shape(value: ValueInfoProto) -> DeclaredShape:
    def size(dimension: onnx.TensorShapeProto.Dimension) -> int | str | None:
        if dimension.HasField("dim_value"):
            return dimension.dim_value if dimension.dim_value >= 0 else None
        return None if dimension.dim_param in UNNAMED_DIMENSIONS else _text(dimension.dim_param)

    tensor = value.type.tensor_type
    return [size(dimension) for dimension in tensor.shape.dim] if tensor.HasField("shape") else None


def _text(name: str | bytes) -> str:
    """Protocol Buffers hand over a string that is not UTF-8 as bytes."""
    if isinstance(name, bytes):
        raise Error(f"the model is damaged: the name {name!r} is not UTF-8")
    return name
