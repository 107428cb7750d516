"""Walk a model's graph and build each node from its definition, or else from its function's body."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from tilewright.base.dtypes import Array
from tilewright.base.errors import Error
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import variables
from tilewright.frontend.onnx import ops  # noqa: F401 (declares the ops)
from tilewright.frontend.onnx.computed_sizes import with_bound_sizes
from tilewright.frontend.onnx.containers import Value
from tilewright.frontend.onnx.functions import (
    LocalFunctions,
    bound_nodes,
    called_function,
    local_functions,
    standard_body,
)
from tilewright.frontend.onnx.model_file import opset_of, read_model
from tilewright.frontend.onnx.registry import Definition, Node, definition_of
from tilewright.frontend.onnx.schemas import check_node
from tilewright.frontend.onnx.standard import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    TensorShapeProto,
    ValueInfoProto,
)
from tilewright.frontend.onnx.tensors import dtype_of, header, stored_constant
from tilewright.frontend.onnx.validation import node_name, refuse_unsupported
from tilewright.frontend.shapes import DeclaredShape, Shapes, resolve_shapes
from tilewright.frontend.specialization import NeedsValuesError, needs_values
from tilewright.ir import primitives as p
from tilewright.ir.primitives import check
from tilewright.ir.tensor import GraphBuilder, Tensor

UNNAMED_DIMENSIONS = ("", "?", "-1")
"""What exporters write for a dynamic dimension that has nothing to do with any other."""
_ATTRIBUTE_FIELDS = dict(
    enumerate("f i s t g floats ints strings tensors graphs sparse_tensor sparse_tensors tp".split(), 1)  # noqa: SIM905
)
"""By `AttributeProto.AttributeType`."""


def import_onnx(
    source: Path | ModelProto,
    shapes: Shapes | None = None,
    values: Mapping[str, Array] | None = None,
    path: Path | None = None,
) -> ModuleOp:
    """The model as a graph. Its weights are read later, from the files or the message given here.

    The inputs named in `values` stay in the signature, but the graph reads those constants in their place.
    `path` is the file that a message was read from.
    """
    model, path = (source, path) if isinstance(source, ModelProto) else (read_model(source), source)
    graph, opset, functions = model.graph, opset_of(model), local_functions(model)
    check(graph.output, f"{f'{str(path)!r}' if path else 'the model'} has no outputs")
    refuse_unsupported(graph, opset, functions)
    builder, stored = GraphBuilder(), _initializers(graph)
    inputs = [value for value in graph.input if value.name not in stored]
    names = [_text(value.name) for value in inputs]
    for name in values or {}:
        check(name in names, f"the model has no input '{name}'")
    scope = _Scope(_Model(builder, path, functions, names), opset, stored)
    resolved = resolve_shapes(builder, {value.name: declared_shape(value) for value in inputs}, shapes)
    for value in inputs:
        code = value.type.tensor_type.elem_type
        check(code, f"input '{value.name}' has no element type")
        tensor = builder.input(TensorType(dtype_of(code), resolved[value.name]))
        if values and value.name in values:
            tensor = _fixed(tensor, values[value.name], value.name)
        scope.define(value.name, tensor)
    scope.build_all(graph.node)
    return builder.finish(names, [(_text(value.name), scope.output(value)) for value in graph.output])


@dataclass(frozen=True)
class _Model:
    builder: GraphBuilder
    path: Path | None
    functions: LocalFunctions
    input_names: Sequence[str]


@dataclass
class _Scope:
    """The names of one graph, or of one call of a function."""

    model: _Model
    opset: int
    stored: Mapping[str, TensorProto | SparseTensorProto] = field(default_factory=dict)
    outer: "_Scope | None" = None
    is_standard: bool = False
    """The nodes of one of the standard's bodies are not the model's, so ops are not credited to them."""
    values: dict[str, Value | None] = field(default_factory=dict)
    """None is an input that the call of a function left out."""
    constants: dict[str, p.Primitive] = field(default_factory=dict)

    def define(self, name: str, value: Value | None) -> None:
        check(name not in self.values and name not in self.stored, f"the value '{name}' is defined twice")
        self.values[name] = value

    def value(self, name: str) -> Value | None:
        """An initializer gets an op at each use, since the first may be in a region that others miss."""
        if name in self.values:
            return self.values[name]
        if name in self.stored:
            if name not in self.constants:
                self.constants[name] = stored_constant(self.stored[name], _text(name), self.model.path)
            return self.model.builder.apply(self.constants[name])
        if self.outer is None:
            raise Error(f"'{name}' is not an input, an initializer or an earlier node's output")
        return self.outer.value(name)

    def output(self, value: ValueInfoProto) -> Tensor:
        tensor = self.value(value.name)
        if not isinstance(tensor, Tensor):
            raise Error(f"output '{value.name}' is a sequence or an optional, which cannot leave a graph")
        if (code := value.type.tensor_type.elem_type) and dtype_of(code) is not tensor.dtype:
            raise Error(f"output '{value.name}' is declared as {dtype_of(code)}, but it is {tensor.dtype}")
        return tensor

    def subgraph(self, graph: GraphProto, arguments: Sequence[Tensor]) -> list[Tensor]:
        inner = _Scope(self.model, self.opset, _initializers(graph), self, self.is_standard)
        names = [value.name for value in graph.input if value.name not in inner.stored]
        check(len(names) == len(arguments), f"its graph has {len(names)} inputs, not {len(arguments)}")
        for name, argument in zip(names, arguments, strict=True):
            inner.define(name, argument)
        inner.build_all(graph.node)
        return [inner.output(value) for value in graph.output]

    def build_all(self, nodes: Sequence[NodeProto]) -> None:
        builder = self.model.builder
        caller = builder.nodes
        for index, node in enumerate(nodes):
            name = node_name(node, index)
            builder.nodes = caller if self.is_standard else ("/".join((*caller, name)),)
            with _blaming(f"node '{name}' ({node.op_type})"):
                results = self.build(node)
                check(
                    not any(node.output[len(results) :]),
                    f"only {len(results)} of its outputs can be computed",
                )
                for output, result in zip(node.output, results, strict=False):
                    if output:
                        self.define(output, result)
        builder.nodes = caller

    def build(self, node: NodeProto) -> Sequence[Value | None]:
        inputs = [self.value(name) if name else None for name in node.input]
        if function := called_function(node, self.model.functions):
            return self.call(function, node, inputs, is_standard=False)
        check_node(node, inputs, self.opset)
        if definition := definition_of(node.op_type, self.opset):
            keywords = {attribute.name: self.attribute(attribute, node) for attribute in node.attribute}
            if "node" in definition.parameters:
                tensors = [value if isinstance(value, Tensor) else None for value in inputs]
                keywords["node"] = Node(self.model.builder, tensors, list(node.output), self.subgraph)
            inputs = with_bound_sizes(node, definition, inputs)
            built = definition.function(*self.arguments(definition, inputs), **keywords)
            return built if isinstance(built, Sequence) else [built]
        present = NodeProto.FromString(node.SerializeToString())
        present.input[:] = [name if value else "" for name, value in zip(node.input, inputs, strict=True)]
        return self.call(standard_body(present, inputs, self.opset), node, inputs, is_standard=True)

    def call(
        self, function: FunctionProto, node: NodeProto, inputs: Sequence[Value | None], *, is_standard: bool
    ) -> list[Value | None]:
        check(len(inputs) <= len(function.input), f"its function takes {len(function.input)} inputs")
        inner = _Scope(self.model, opset_of(function) or self.opset, is_standard=is_standard)
        nodes = bound_nodes(function, node)
        if is_standard:
            refuse_unsupported(GraphProto(node=nodes), inner.opset, {})
        for position, name in enumerate(function.input):
            inner.define(name, inputs[position] if position < len(inputs) else None)
        inner.build_all(nodes)
        pairs = zip(function.output, node.output, strict=False)
        return [inner.value(name) if wanted else None for name, wanted in pairs]

    def arguments(self, definition: Definition, inputs: list[Value | None]) -> list[Any]:
        arguments: list[Any] = list(inputs)
        for position, value in enumerate(inputs):
            if not isinstance(value, Tensor | None) and not definition.takes(position, value):
                raise Error(f"a sequence or an empty optional is not supported as its input {position}")
        unknown: dict[str, Tensor] = {}
        for position, (parameter, tensor) in enumerate(zip(definition.inputs, inputs, strict=False)):
            if tensor is None:
                arguments[position] = parameter.default
            elif (read := definition.readers.get(position)) and isinstance(tensor, Tensor):
                elements = tensor.known
                arguments[position] = None if elements is None else read(elements)
                if arguments[position] is None:
                    unknown[f"'{parameter.name}'"] = tensor
        if unknown:
            raise needs_values(" and ".join(unknown), list(unknown.values()), self.model.input_names)
        return arguments

    def attribute(self, attribute: AttributeProto, node: NodeProto) -> Any:
        check(not attribute.ref_attr_name, f"the attribute '{attribute.name}' refers to no function's")
        match value := getattr(attribute, _ATTRIBUTE_FIELDS[attribute.type]):
            case TensorProto() | SparseTensorProto():
                return self.model.builder.apply(
                    stored_constant(value, _text(node.output[0]), self.model.path)
                )
            case bytes():
                return value.decode(errors="replace")
            case Sequence():
                return tuple(v.decode(errors="replace") if isinstance(v, bytes) else v for v in value)
        return value


@contextmanager
def _blaming(where: str) -> Iterator[None]:
    try:
        yield
    except NeedsValuesError as error:
        error.subject = f"{where}: {error.subject}"
        raise
    except p.SymbolicSizeError as error:
        symbols = sorted(each.name for each in variables(*error.shape))
        raise NeedsValuesError(f"{where}: the sizes {error.shape}", symbols=symbols) from None
    except Error as error:
        raise Error(f"{where}: {error}") from None
    except RecursionError:
        raise Error(f"{where}: the arithmetic that gives its sizes nests too deep") from None
    except (ValueError, IndexError, ArithmeticError, MemoryError) as error:
        raise Error(f"{where} is malformed: {error}") from error


def _initializers(graph: GraphProto) -> dict[str, TensorProto | SparseTensorProto]:
    return {header(tensor).name: tensor for tensor in (*graph.initializer, *graph.sparse_initializer)}


def _fixed(tensor: Tensor, array: Array, name: str) -> Tensor:
    constant = tensor.builder.constant(array, name)
    suits = (constant.dtype, constant.rank) == (tensor.dtype, tensor.rank)
    check(suits, f"input '{name}' is {constant.type}, but the model takes {tensor.type}")
    for declared, given in zip(tensor.shape, constant.shape, strict=True):
        tensor.builder.unify(declared, given, f"input '{name}' must keep its sizes")
    return constant


def declared_shape(value: ValueInfoProto) -> DeclaredShape:
    def size(dimension: TensorShapeProto.Dimension) -> int | str | None:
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
