"""Walk a graph and build each node from its definition, or else from its function's body."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tilewright.base.errors import Error
from tilewright.base.symbolic import variables
from tilewright.frontend.onnx import ops  # noqa: F401 (declares the ops)
from tilewright.frontend.onnx.branching import Choices, DoesNotFitError, ForkError
from tilewright.frontend.onnx.computed_sizes import with_bound_sizes
from tilewright.frontend.onnx.containers import Result, Strings, Value
from tilewright.frontend.onnx.functions import (
    LocalFunctions,
    bound_nodes,
    called_function,
    standard_body,
)
from tilewright.frontend.onnx.labels import casts_to_strings, moves_strings, stored_strings
from tilewright.frontend.onnx.model_file import opsets_of
from tilewright.frontend.onnx.registry import Definition, Node
from tilewright.frontend.onnx.schemas import check_node, operator_of
from tilewright.frontend.onnx.standard import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    ValueInfoProto,
)
from tilewright.frontend.onnx.tensors import dtype_of, header, stored_constant
from tilewright.frontend.onnx.validation import node_name, refuse_unsupported
from tilewright.frontend.specialization import NeedsValuesError, needs_values
from tilewright.ir import primitives as p
from tilewright.ir.primitives import check
from tilewright.ir.tensor import GraphBuilder, Tensor

_ATTRIBUTE_FIELDS = dict(
    enumerate("f i s t g floats ints strings tensors graphs sparse_tensor sparse_tensors tp".split(), 1)  # noqa: SIM905
)
"""By `AttributeProto.AttributeType`."""


@dataclass(frozen=True)
class Context:
    builder: GraphBuilder
    path: Path | None
    functions: LocalFunctions
    input_names: Sequence[str]
    choices: Choices
    of_graph: Callable[[Callable[[GraphProto], Any]], Any]
    sizing_inputs: set[int] = field(default_factory=set)
    """The positions of those whose values have become late sizes."""


@dataclass
class Scope:
    """The names of one graph, or of one call of a function."""

    model: Context
    opsets: Mapping[str, int]
    stored: Mapping[str, TensorProto | SparseTensorProto] = field(default_factory=dict)
    outer: "Scope | None" = None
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
            if header(self.stored[name]).data_type == TensorProto.STRING:
                return stored_strings(self.model.builder, header(self.stored[name]))
            if name not in self.constants:
                self.constants[name] = stored_constant(self.stored[name], checked_name(name), self.model.path)
            return self.model.builder.apply(self.constants[name])
        if self.outer is None:
            raise Error(f"'{name}' is not an input, an initializer or an earlier node's output")
        return self.outer.value(name)

    def output(self, declared: ValueInfoProto) -> Result:
        value, code = self.value(declared.name), declared.type.tensor_type.elem_type
        if isinstance(value, Tensor) and code and dtype_of(code) is not value.dtype:
            raise Error(f"output '{declared.name}' is declared as {dtype_of(code)}, but it is {value.dtype}")
        return value

    def subgraph(self, graph: GraphProto, arguments: Sequence[Value]) -> list[Any]:
        inner = Scope(self.model, self.opsets, initializers_of(graph), self, self.is_standard)
        names = [value.name for value in graph.input if value.name not in inner.stored]
        check(len(names) == len(arguments), f"its graph has {len(names)} inputs, not {len(arguments)}")
        for name, argument in zip(names, arguments, strict=True):
            inner.define(name, argument)
        return inner.run(graph.node, lambda scope: list(map(scope.output, graph.output)))

    def run(
        self,
        nodes: Sequence[NodeProto],
        results: Callable[["Scope"], Sequence[Result]],
        any_rank: bool = False,
        first: int = 0,
    ) -> list[Any]:
        """Builds the nodes from `first` on. After a fork, `results` is asked of each side's own scope."""
        builder, choices = self.model.builder, self.model.choices
        for index in range(first, len(nodes)):
            outer = set(builder.late_names)
            try:
                with builder.attempt():
                    self.add(nodes[index], index)
            except ForkError as fork:
                with _blaming(f"node '{node_name(nodes[index], index)}'"):
                    condition = choices.condition_of(fork, outer)
                break
        else:
            return list(results(self))

        def rest(_: bool) -> list[Any]:
            return replace(self, values=dict(self.values)).run(nodes, results, any_rank, index)

        return list(choices.either(condition, rest, any_rank))

    def add(self, node: NodeProto, index: int) -> None:
        builder, name = self.model.builder, node_name(node, index)
        caller = builder.nodes
        builder.nodes = caller if self.is_standard else ("/".join((*caller, name)),)
        with _blaming(f"node '{name}' ({node.op_type})"):
            results = self.build(node)
            check(not any(node.output[len(results) :]), f"only {len(results)} of its outputs can be computed")
            for output, result in zip(node.output, results, strict=False):
                if output:
                    self.define(output, result)
        builder.nodes = caller

    def build(self, node: NodeProto) -> Sequence[Value | None]:
        inputs = [self.value(name) if name else None for name in node.input]
        if function := called_function(node, self.model.functions):
            return self.call(function, node, inputs, is_standard=False)
        if inputs and isinstance(text := inputs[0], Strings):
            if casts_to_strings(node):
                return [text]
            if moves_strings(node):
                (moved,) = self.build_op(node, [text.positions, *inputs[1:]])
                assert isinstance(moved, Tensor)
                return [Strings(moved, text.names)]
        return self.build_op(node, inputs)

    def build_op(self, node: NodeProto, inputs: list[Value | None]) -> Sequence[Value | None]:
        operator = operator_of(node, self.opsets)
        assert operator is not None
        check_node(node, inputs, operator)
        if definition := operator.definition:
            keywords = {attribute.name: self.attribute(attribute, node) for attribute in node.attribute}
            if "node" in definition.parameters:
                tensors = [value if isinstance(value, Tensor) else None for value in inputs]
                keywords["node"] = Node(
                    self.model.builder,
                    tensors,
                    list(node.output),
                    self.subgraph,
                    self.model.choices,
                    self.model.of_graph,
                )
            inputs = with_bound_sizes(node, definition, inputs, self.model.sizing_inputs)
            arguments = self.arguments(definition, inputs)
            try:
                built = definition.function(*arguments, **keywords)
            except (Error, ValueError, IndexError) as error:
                if type(error) not in (Error, ValueError, IndexError) or any(
                    each.HasField("g") for each in node.attribute
                ):
                    raise
                raise DoesNotFitError(
                    error if isinstance(error, Error) else f"it is malformed: {error}"
                ) from None
            return built if isinstance(built, Sequence) else [built]
        present = NodeProto.FromString(node.SerializeToString())
        present.input[:] = [name if value else "" for name, value in zip(node.input, inputs, strict=True)]
        return self.call(standard_body(present, inputs, operator.opset), node, inputs, is_standard=True)

    def call(
        self, function: FunctionProto, node: NodeProto, inputs: Sequence[Value | None], *, is_standard: bool
    ) -> list[Value | None]:
        check(len(inputs) <= len(function.input), f"its function takes {len(function.input)} inputs")
        inner = Scope(self.model, {**self.opsets, **opsets_of(function)}, is_standard=is_standard)
        nodes = bound_nodes(function, node)
        if is_standard:
            refuse_unsupported(GraphProto(node=nodes), inner.opsets, {})
        for position, name in enumerate(function.input):
            inner.define(name, inputs[position] if position < len(inputs) else None)
        pairs = list(zip(function.output, node.output, strict=False))
        return inner.run(
            nodes, lambda scope: [scope.value(name) if wanted else None for name, wanted in pairs]
        )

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
                if arguments[position] is None and definition.takes(position, tensor):
                    arguments[position] = tensor
                elif arguments[position] is None:
                    unknown[f"'{parameter.name}'"] = tensor
        if unknown:
            raise needs_values(" and ".join(unknown), list(unknown.values()), self.model.input_names)
        return arguments

    def attribute(self, attribute: AttributeProto, node: NodeProto) -> Any:
        check(not attribute.ref_attr_name, f"the attribute '{attribute.name}' refers to no function's")
        match value := getattr(attribute, _ATTRIBUTE_FIELDS[attribute.type]):
            case TensorProto() | SparseTensorProto():
                return self.model.builder.apply(
                    stored_constant(value, checked_name(node.output[0]), self.model.path)
                )
            case bytes():
                return value.decode(errors="replace")
            case Sequence() if attribute.type == AttributeProto.STRINGS:
                return tuple(each.decode(errors="replace") for each in value)
            case Sequence():
                return tuple(value)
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
        error.args = (f"{where}: {error}",)
        raise
    except RecursionError:
        raise Error(f"{where}: the arithmetic that gives its sizes nests too deep") from None
    except (ValueError, IndexError, ArithmeticError, MemoryError) as error:
        raise Error(f"{where} is malformed: {error}") from error


def initializers_of(graph: GraphProto) -> dict[str, TensorProto | SparseTensorProto]:
    return {header(tensor).name: tensor for tensor in (*graph.initializer, *graph.sparse_initializer)}


def checked_name(name: str | bytes) -> str:
    """Protocol Buffers hand over a string that is not UTF-8 as bytes."""
    if isinstance(name, bytes):
        raise Error(f"the model is damaged: the name {name!r} is not UTF-8")
    return name
