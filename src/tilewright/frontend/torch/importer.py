"""Build the nodes of an FX graph of ATen ops."""

import operator
from collections import ChainMap
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

import tilewright.frontend.torch.ops  # noqa: F401
from tilewright.base.errors import Error
from tilewright.frontend.torch.registry import DEFINITIONS, ON_COMPLEX, Node
from tilewright.frontend.torch.sizes import SYMBOLIC, Sizes
from tilewright.frontend.torch.tensors import checked, constant, dtype_of
from tilewright.ir.composites.complex_numbers import Complex
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor

STORAGE_ARGUMENTS = {"layout", "device", "pin_memory", "memory_format", "non_blocking"}
NUMBERS = (*SYMBOLIC, int, float)


@cache
def op_name(target: Any) -> str:
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"higher_order.{target.name()}"
    if isinstance(target, torch._ops.OpOverload):
        return str(target).removeprefix("aten.").removesuffix(".default")
    return str(getattr(target, "__qualname__", target))


def has_effects(node: Any) -> bool:
    return op_name(node.target) == "higher_order.with_effects"


def is_arithmetic_on_numbers(node: Any) -> bool:
    """Such a node is never built: its value is an expression in symbols that other nodes bind."""
    if node.op != "call_function" or not isinstance(node.meta.get("val"), NUMBERS):
        return False
    if node.target is operator.getitem:
        return False
    reads_tensor = any(isinstance(each.meta.get("val"), torch.Tensor) for each in node.all_input_nodes)
    return not reads_tensor or op_name(node.target).startswith("sym_")


def unknown_ops(module: Any) -> list[str]:
    """Those that have no definition at all, in subgraphs too."""
    graphs = (each.graph for each in module.modules() if isinstance(each, torch.fx.GraphModule))
    calls = (node for graph in graphs for node in graph.nodes if node.op == "call_function")
    names = {
        op_name(n.target)
        for n in calls
        if n.target is not operator.getitem and not is_arithmetic_on_numbers(n)
    }
    return sorted(names - DEFINITIONS.keys() - ON_COMPLEX.keys())


class Importer:
    """`outside` gives the value of a node that was not built here."""

    def __init__(self, sizes: Sizes, outside: Callable[[Any], Any]) -> None:
        self.sizes, self.builder, self.outside = sizes, sizes.builder, outside
        self.values: dict[Any, Any] = {}

    def value(self, argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return [self.value(each) for each in argument]
        if not isinstance(argument, torch.fx.Node):
            return self.sizes.number(argument)
        if isinstance(example := argument.meta.get("val"), NUMBERS):
            return self.sizes.number(example)
        if argument not in self.values:
            if argument.op != "get_attr":
                return self.outside(argument)
            held = operator.attrgetter(argument.target)(argument.graph.owning_module)
            is_tensor = isinstance(held, torch.Tensor)
            self.values[argument] = constant(self.builder, held, argument.target) if is_tensor else held
        return self.values[argument]

    def add(self, node: Any) -> None:
        if node.op != "call_function" or is_arithmetic_on_numbers(node):
            return
        if node.target is operator.getitem:
            self.values[node] = self.value(node.args[0])[node.args[1]]
            return
        self.builder.nodes = () if has_effects(node) else (node.name,)
        self.values[node] = self._conformed(self._call(node), node.meta.get("val"))

    def subgraph(self, module: Any, arguments: Sequence[Any]) -> list[Any]:
        """Symbols that it binds are forgotten afterwards, so it may be built more than once."""
        known, nodes = self.sizes.known, self.builder.nodes
        self.sizes.known = ChainMap({}, known)  # type: ignore[assignment]
        try:
            given = dict(zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True))
            for node, value in given.items():
                self._learn(value, node.meta.get("val"))
            inner = Importer(self.sizes, given.__getitem__)
            for node in module.graph.nodes:
                inner.add(node)
            return list(inner.value(tree_leaves(module.graph.output_node().args)))
        finally:
            self.sizes.known, self.builder.nodes = known, nodes

    def _call(self, node: Any) -> Any:
        name = op_name(node.target)
        check(name in DEFINITIONS or name in ON_COMPLEX, "it has no definition")
        positional, named = _arguments(node)
        positional, named = self.value(positional), {key: self.value(each) for key, each in named.items()}
        results = [
            checked(each) for each in tree_leaves(node.meta.get("val")) if isinstance(each, torch.Tensor)
        ]
        is_complex = any(isinstance(each, Complex | complex) for each in tree_leaves((positional, named)))
        is_complex |= any(each.is_complex() for each in results)
        definition = (ON_COMPLEX if is_complex else DEFINITIONS).get(name)
        if definition is None:
            raise Error(f"it is not defined for {'complex' if is_complex else 'real'} numbers")
        return definition(Node(node, self.sizes, self.value, self.subgraph), *positional, **named)

    def _learn(self, value: Any, example: Any) -> None:
        """Bind the symbols that PyTorch made for sizes and numbers that depend on data."""
        if isinstance(example, torch.Tensor):
            for theirs, ours in zip(example.shape, value.shape, strict=False):
                if self.sizes.is_new(theirs):
                    self.sizes.bind(theirs, ours)
        elif self.sizes.is_new(example):
            self.sizes.bind(example, value)

    def _conformed(self, value: Any, example: Any) -> Any:
        if value is None or example is None:
            return None
        if isinstance(example, list | tuple):
            return [self._conformed(*pair) for pair in zip(value, example, strict=True)]
        if not isinstance(example, torch.Tensor):
            if isinstance(example, SYMBOLIC):
                self.sizes.bind(example, value)
            return value
        if example.is_complex():
            return Complex.of(value).map(lambda part: self._shaped(part, example))
        return self._shaped(value, example)

    def _shaped(self, value: Tensor, example: Any) -> Tensor:
        if value.rank != example.ndim:
            value = value.reshape(self.sizes.shape(example))
        self._learn(value, example)
        reason = "a size must be what PyTorch traced"
        shape = [
            self.builder.unify(ours, theirs, reason) if isinstance(theirs, int) else ours
            for ours, theirs in zip(value.shape, example.shape, strict=True)
        ]
        return value.with_sizes(shape).cast(dtype_of(example.dtype))


def _arguments(node: Any) -> tuple[list[Any], dict[str, Any]]:
    if has_effects(node):  # The token that keeps such ops in order has no data, and may be None at the call.
        return list(node.args[1:]), dict(node.kwargs)
    if not isinstance(node.target, torch._ops.OpOverload):
        return list(node.args), dict(node.kwargs)
    positional, named = [], {}
    for position, parameter in enumerate(node.target._schema.arguments):
        given = node.kwargs.get(parameter.name, parameter.default_value)
        if parameter.name in STORAGE_ARGUMENTS:
            continue
        if parameter.kwarg_only:
            named[parameter.name] = given
        else:
            positional.append(node.args[position] if position < len(node.args) else given)
    return positional, named
