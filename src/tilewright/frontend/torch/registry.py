"""Declare ops, by the names that PyTorch prints: `add.Tensor`, `relu`, `prims.iota`, `higher_order.cond`.

A function gets the schema's positional arguments by position and its keyword-only ones by name, with the
defaults filled in. Those that only say where and how a tensor is stored are left out. A parameter named
`node` receives a `Node`. Results are cast to the types that PyTorch gives them, and reshaped if their rank
differs, so a reduction need not drop its axes. A function raises `Error` for what it cannot do exactly.
"""

import inspect
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import torch
from torch.utils._pytree import tree_leaves, tree_map

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Shape
from tilewright.frontend.torch.sizes import Sizes
from tilewright.frontend.torch.tensors import Number, Value, dtype_of
from tilewright.ir.composites.complex_numbers import Complex
from tilewright.ir.tensor import GraphBuilder, Tensor

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


@dataclass(frozen=True)
class Node:
    """What an op may need beside its arguments."""

    fx: Any
    sizes: Sizes
    value: Callable[[Any], Any]
    """Ours for another node of the FX graph."""
    subgraph: Callable[[Any, Sequence[Any]], list[Any]]
    """Builds a graph module on arguments, where the builder points."""

    @property
    def builder(self) -> GraphBuilder:
        return self.sizes.builder

    @property
    def result(self) -> Any:
        """PyTorch's fake tensor for the first result."""
        return tree_leaves(self.fx.meta["val"])[0]

    @property
    def dtype(self) -> DType:
        return dtype_of(self.result.dtype)

    @property
    def shape(self) -> Shape:
        return self.sizes.shape(self.result)

    def example(self, position: int) -> Any:
        """PyTorch's fake tensor or number for an argument."""
        argument = self.fx.args[position]
        return argument.meta["val"] if isinstance(argument, torch.fx.Node) else argument

    def is_used(self, result: int) -> bool:
        return any(user.args[1] == result and user.users for user in self.fx.users)

    def tensor(self, value: Number, dtype: DType | None = None) -> Tensor:
        """By default, of the result's type."""
        dtype = dtype or self.dtype
        return value.cast(dtype) if isinstance(value, Tensor) else self.builder.scalar(value, dtype)

    def filled(self, value: Number) -> Tensor:
        return self.tensor(value).broadcast_to(self.shape)


Definition = Callable[..., Any]
"""Takes the node, and then the arguments."""

DEFINITIONS: dict[str, Definition] = {}
ON_COMPLEX: dict[str, Definition] = {}
"""For when an argument or a result is complex."""
DECOMPOSED: set[str] = set()
"""Ops that PyTorch rewrites for us, beyond those that it always does for its core set."""


def _defined(function: Callable[..., Any]) -> Definition:
    if "node" in inspect.signature(function).parameters:
        return lambda node, *positional, **named: function(*positional, node=node, **named)
    return lambda node, *positional, **named: function(*positional, **named)


def _register(table: dict[str, Definition], names: Sequence[str], definition: Definition) -> None:
    for name in names:
        assert name not in table, f"{name} is defined twice"
        table[name] = definition


def aten_op(*names: str, linear: Sequence[int] = ()) -> Callable[[FunctionT], FunctionT]:
    """An op that is `linear` in the arguments at those positions takes complex ones a part at a time."""

    def register(function: FunctionT) -> FunctionT:
        _register(DEFINITIONS, names, definition := _defined(function))
        if linear:
            _register(ON_COMPLEX, names, _on_each_part(definition, linear))
        return function

    return register


def complex_op(*names: str) -> Callable[[FunctionT], FunctionT]:
    def register(function: FunctionT) -> FunctionT:
        _register(ON_COMPLEX, names, _defined(function))
        return function

    return register


def pointwise(*names: str, compares: bool = False, operands: int = 0) -> Callable[[FunctionT], FunctionT]:
    """Arguments that are annotated `Tensor`, numbers too, arrive in the type that PyTorch computes in.

    That follows from the result's type or, if the op `compares`, from its first two arguments. A narrow
    float is computed as f32. A function without annotations says how many `operands` it has.
    """

    def register(function: FunctionT) -> FunctionT:
        definition = _defined(function)

        def promoted(node: Node, *positional: Any, **named: Any) -> Any:
            dtype = common_type(node) if compares else node.dtype

            def operand(value: Number) -> Tensor:
                is_rounded = compares or (isinstance(value, Tensor) and value.rank > 0)
                return node.tensor(value, dtype if is_rounded else dtype.computed_as).cast(dtype.computed_as)

            pairs = zip(positional, [True] * operands or _takes_tensors(function), strict=False)
            return definition(
                node, *(operand(x) if is_operand and x is not None else x for x, is_operand in pairs), **named
            )

        _register(DEFINITIONS, names, promoted)
        return function

    return register


def decomposed(*names: str) -> None:
    DECOMPOSED.update(names)


def common_type(node: Node) -> DType:
    """What PyTorch promotes the first two arguments to."""
    stand_ins = {torch.SymInt: 1, torch.SymFloat: 1.0, torch.SymBool: True}
    first, second = (
        torch.empty((0,) * min(x.ndim, 1), dtype=x.dtype, device="meta")
        if isinstance(x := node.example(position), torch.Tensor)
        else stand_ins.get(type(x), x)
        for position in (0, min(len(node.fx.args) - 1, 1))
    )
    return dtype_of(torch.result_type(first, second))


@cache
def _takes_tensors(function: Callable[..., Any]) -> list[bool]:
    hints = (each.annotation for each in inspect.signature(function).parameters.values())
    return [hint is Tensor or set(typing.get_args(hint)) == {Tensor, type(None)} for hint in hints] + [False]


def _on_each_part(definition: Definition, linear: Sequence[int]) -> Definition:
    def part(value: Value | complex | Number | None, which: str) -> Any:
        if isinstance(value, Tensor):
            return getattr(Complex.of(value), which)
        if isinstance(value, Complex | complex):
            return getattr(value, which)
        return value if value is None or which == "real" else 0

    def apply(node: Node, *positional: Any, **named: Any) -> Any:
        def run(which: str) -> Any:
            arguments = [
                tree_map(lambda x: part(x, which), each) if position in linear else each
                for position, each in enumerate(positional)
            ]
            return definition(node, *arguments, **named)

        return tree_map(Complex, run("real"), run("imag"))

    return apply
