"""An exported program as a model: its inputs, weights, state and outputs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils._pytree import MappingKey, SequenceKey, tree_flatten_with_path, tree_unflatten
from xdsl.dialects.builtin import ModuleOp

from tilewright.base.dtypes import DType
from tilewright.base.errors import Error
from tilewright.base.signature import Boundary, State, TensorType
from tilewright.base.symbolic import Expr
from tilewright.frontend.shapes import MAX_SIZE, Shapes, resolve_shapes
from tilewright.frontend.torch.guards import require_guards
from tilewright.frontend.torch.importer import Importer, op_name, unknown_ops
from tilewright.frontend.torch.sizes import SYMBOLIC, Sizes, expression
from tilewright.frontend.torch.tensors import Value, constant, from_stored, stored_type, to_stored
from tilewright.ir.composites.complex_numbers import Complex
from tilewright.ir.dialects.graph import Default, ModelOp, ops_of
from tilewright.ir.folding import as_weight
from tilewright.ir.tensor import GraphBuilder, Tensor

ASSUMED_LOWEST = 2
"""The exporter takes every dynamic size for at least this, but PyTorch lets such a size be 0 or 1."""

ADVICE = 'torch.compile(module, backend="tilewright") runs such ops in PyTorch'
_CHANGED = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)


def import_program(program: Any, shapes: Shapes) -> ModuleOp:
    if unknown := unknown_ops(program.graph_module):
        raise Error(f"the model has ops that are not supported: {', '.join(unknown)}; {ADVICE}")
    return _Program(program).build(shapes)


class _Program:
    """The user's inputs come before the buffers that change, and so do the user's outputs."""

    def __init__(self, program: Any) -> None:
        self.program, self.builder = program, GraphBuilder()
        self.sizes = Sizes(self.builder)
        self.importer = Importer(self.sizes, self.weight)
        signature, graph = program.graph_signature, program.graph
        self.specs = dict(zip(graph.find_nodes(op="placeholder"), signature.input_specs, strict=True))
        self.results = list(zip(graph.output_node().args[0], signature.output_specs, strict=True))
        self.held = {**program.state_dict, **program.constants}
        self.inputs: dict[str, Value] = {}

    def build(self, shapes: Shapes) -> ModuleOp:
        self.add_inputs(shapes)
        changed = {spec.target: result for result, spec in self.results if spec.kind in _CHANGED}
        defaults = [self.add_buffer(name) for name in changed]
        for node in self.program.graph.nodes:
            try:
                self.importer.add(node)
            except Error as reason:
                raise Error(f"in node '{node.name}' ({op_name(node.target)}): {reason}; {ADVICE}") from None
        outputs = list(self.outputs())
        state = tuple(State(each.input, number) for number, each in enumerate(defaults, len(outputs)))
        outputs += [(name, self.importer.value(result)) for name, result in changed.items()]
        written = [
            (s.target, result) for result, s in self.results if s.kind is OutputKind.USER_INPUT_MUTATION
        ]
        outputs += [(name, self.as_input(name, result)) for name, result in written]
        for name, value in (*self.inputs.items(), *outputs):
            if isinstance(value, Complex) and value.dtype is DType.f16:
                raise Error(f"'{name}' is complex32, which NumPy lacks: convert it to complex64")
        boundary = Boundary(
            tuple(n for n, value in enumerate(self.inputs.values()) if isinstance(value, Complex)),
            tuple(n for n, (_, value) in enumerate(outputs) if isinstance(value, Complex)),
            tuple(list(self.inputs).index(name) for name, _ in written),
        )
        module = self.builder.finish(list(self.inputs), [(name, to_stored(x)) for name, x in outputs])
        (model,) = ops_of(module, ModelOp)
        model.record = replace(model.record, state=state, defaults=tuple(defaults), boundary=boundary)
        return module

    def add_inputs(self, shapes: Shapes) -> None:
        users = [node for node, spec in self.specs.items() if spec.kind is InputKind.USER_INPUT]
        examples = {node: node.meta.get("val") for node in users}
        given = {node: x for node, x in examples.items() if isinstance(x, (torch.Tensor, *SYMBOLIC))}
        declared = {
            node.name: [n if isinstance(n, int) else _named(n) for n in getattr(x, "shape", ())]
            for node, x in given.items()
        }
        resolved = resolve_shapes(self.builder, declared, self.limited(shapes, declared))
        bindings: list[tuple[Any, Any]] = []
        for node, example in given.items():
            shape = resolved[node.name]
            if isinstance(example, torch.Tensor):
                value = from_stored(self.builder.input(stored_type(example, shape)), example)
                bindings += [
                    pair for pair in zip(example.shape, shape, strict=True) if not isinstance(pair[0], int)
                ]
            else:
                value = self.builder.input(TensorType(_type_of_number(example), ()))
                bindings.append((example, value))
            self.inputs[node.name] = self.importer.values[node] = value
        for theirs, ours in sorted(bindings, key=lambda pair: not expression(pair[0]).is_Symbol):
            self.sizes.bind(theirs, ours)
        require_guards(self.sizes, self.program._guards_code, self.by_path(list(examples.values())))

    def limited(self, shapes: Shapes, declared: Mapping[str, Sequence[int | str]]) -> Shapes:
        if not isinstance(shapes, Mapping):
            return shapes  # `resolve_shapes` says what is wrong with it.
        names = {size for shape in declared.values() for size in shape}
        ranges = self.program.range_constraints.items()
        limits = {str(expr): _sizes(limit) for expr, limit in ranges if str(expr) in names}
        for name, limit in limits.items():
            wanted = shapes.get(name)
            ends = [*wanted[:1], *wanted[-1:]] if isinstance(wanted, range) else [wanted]
            if any(isinstance(end, Integral) and int(end) not in limit for end in ends):
                raise Error(
                    f"shapes sets {name} to {wanted}, but it was exported for {limit[0]}..{limit[-1]}"
                )
        return {**limits, **shapes}

    def by_path(self, examples: Sequence[Any]) -> dict[str, Any]:
        spec, signature = self.program.call_spec.in_spec, self.program.module_call_graph[0].signature
        names, found = getattr(signature, "forward_arg_names", None) or (), {}
        for number, (part, first, *rest) in enumerate(_paths(spec)):
            first = names[int(first)] if part == "0" and int(first) < len(names) else first
            found["_".join([first, *rest])] = found[f"flat_args_{number}"] = examples[number]
        return found

    def weight(self, node: Any) -> Any:
        spec = self.specs[node]
        if spec.kind is InputKind.USER_INPUT:
            return node.meta.get("val")
        if spec.target not in self.held:
            raise Error(f"the input '{node.name}' is a {spec.kind.name.lower()}, which is not supported")
        self.importer.values[node] = constant(self.builder, self.held[spec.target], spec.target)
        return self.importer.values[node]

    def add_buffer(self, name: str) -> Default:
        node = next(node for node, spec in self.specs.items() if spec.target == name)
        first = to_stored(self.weight(node))
        value = from_stored(self.builder.input(first.type), self.held[name])
        while name in self.inputs:
            name += "_"
        self.inputs[name] = self.importer.values[node] = value
        return Default(len(self.inputs) - 1, as_weight(first.op.record))

    def as_input(self, name: str, result: Any) -> Value:
        """What an input becomes keeps the input's type and shape."""
        value, like = self.importer.value(result), self.inputs[name]

        def fitted(part: Tensor) -> Tensor:
            return part.cast(like.dtype).broadcast_to(like.shape)

        return Complex.of(value).map(fitted) if isinstance(like, Complex) else fitted(value)

    def outputs(self) -> Iterator[tuple[str, Value]]:
        """One under a dictionary's key or a field's name is called so."""
        results = [result for result, spec in self.results if spec.kind is OutputKind.USER_OUTPUT]
        taken: set[str] = set()
        for number, (result, path) in enumerate(
            zip(results, _keys(self.program.call_spec.out_spec), strict=True)
        ):
            value = self.importer.value(result)
            if value is None or isinstance(value, str):
                continue
            is_named = not all(isinstance(key, SequenceKey) for key in path)
            name = ".".join(map(_spelled, path)) if is_named else getattr(result, "name", f"output_{number}")
            while name in taken:
                name += "_"
            taken.add(name)
            if isinstance(value, complex):
                value = Complex(*(self.builder.scalar(part, DType.f64) for part in (value.real, value.imag)))
            elif not isinstance(value, Tensor | Complex):
                value = self.builder.scalar(value, _type_of_number(value))
            yield name, value


def _named(size: Any) -> int | str:
    return str(expr) if (expr := expression(size)).free_symbols else int(expr)


def _type_of_number(number: Any) -> DType:
    if isinstance(number, bool | torch.SymBool):
        return DType.bool
    return DType.i64 if isinstance(number, int | Expr | torch.SymInt) else DType.f64


def _sizes(limit: Any) -> range:
    low = 0 if limit.lower <= ASSUMED_LOWEST else int(limit.lower)
    return range(low, int(min(limit.upper, MAX_SIZE)) + 1)


def _keys(spec: Any) -> list[Sequence[Any]]:
    """The way to each leaf. A class that was registered without keys leaves only positions."""
    try:
        return [path for path, _ in tree_flatten_with_path(tree_unflatten([0] * spec.num_leaves, spec))[0]]
    except ValueError:
        return [[SequenceKey(number)] for number in range(spec.num_leaves)]


def _paths(spec: Any) -> list[list[str]]:
    return [list(map(_spelled, path)) for path in _keys(spec) if len(path) > 1]


def _spelled(key: Any) -> str:
    return str(
        key.idx if isinstance(key, SequenceKey) else key.key if isinstance(key, MappingKey) else key.name
    )
