"""Declare ops. A function's signature says which attributes it understands.

Operands are passed by position and attributes by name, with the fields of dimension numbers counted as
attributes. A parameter named `node` receives a `Node`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar

from tilewright.base.cached import cached_property
from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, Shape
from tilewright.frontend.stablehlo.program import Block, Declared, Op, Value
from tilewright.ir import primitives as p
from tilewright.ir.composites.axes import unstacked
from tilewright.ir.composites.places import flat
from tilewright.ir.control import bind_size
from tilewright.ir.tensor import GraphBuilder, Tensor

Ints: TypeAlias = Sequence[int]
Dims: TypeAlias = Sequence[Dim]
FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


class Scope(Protocol):
    """The values that an op can see. A tuple, or a token, is a Python tuple."""

    builder: GraphBuilder
    functions: dict[str, Block]

    def __getitem__(self, value: Value) -> Any: ...

    def enter(self, block: Block, arguments: Sequence[Any], lifted: bool = False) -> Scope: ...


@dataclass(frozen=True)
class Body:
    """A region, or a function that an op names."""

    block: Block
    scope: Scope

    def call(self, *arguments: Any) -> list[Any]:
        inner = self.scope.enter(self.block, arguments)
        return [inner[value] for value in self.block.results]

    def each(self, *arguments: Tensor, wanted: Sequence[Value] | None = None) -> list[Tensor]:
        """Applies a body of scalars at each index of whole tensors. By default it gives its results."""
        inner = self.scope.enter(self.block, arguments, lifted=True)
        like = max(arguments, key=lambda argument: argument.rank)
        return [inner[value].broadcast_to(like.shape) for value in wanted or self.block.results]

    def promoted(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """A reduction's body may take wider types than its operands have."""
        pairs = zip(tensors, self.block.arguments, strict=False)
        return [tensor.cast(declared(argument).dtype) for tensor, argument in pairs]


@dataclass(frozen=True)
class Node:
    """What an op may need beside its operands and attributes."""

    op: Op
    scope: Scope

    @property
    def builder(self) -> GraphBuilder:
        return self.scope.builder

    @property
    def dtype(self) -> DType:
        """Of the last result."""
        return declared(self.op.results[-1]).dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the last result, for ops that need it to be static."""
        return p.static(self.sizes_of(-1))

    def sizes_of(self, result: int) -> Shape:
        if self.op.result_sizes:
            return dims(self.scope[self.op.result_sizes[result]])
        shape = declared(self.op.results[result]).shape
        p.check(None not in shape, "its result must have a static shape")
        return tuple(size or 0 for size in shape)

    @property
    def bodies(self) -> list[Body]:
        called = [self.scope.functions[name] for name in self.op.callees]
        return [Body(block, self.scope) for block in (*self.op.regions, *called)]


@dataclass(frozen=True)
class Definition:
    function: Callable[..., Any]
    elementwise: bool
    """Whether it takes whole tensors where the program declares scalars."""

    @cached_property
    def keywords(self) -> set[str]:
        parameters = inspect.signature(self.function).parameters.values()
        return {each.name for each in parameters if each.kind is each.KEYWORD_ONLY}


DEFINITIONS: dict[str, Definition] = {}
COMPLEX_DEFINITIONS: dict[str, Definition] = {}
"""For ops that have a complex operand or result."""


def hlo_op(
    *names: str, elementwise: bool = False, on_complex: bool = False
) -> Callable[[FunctionT], FunctionT]:
    def register(function: FunctionT) -> FunctionT:
        table = COMPLEX_DEFINITIONS if on_complex else DEFINITIONS
        table.update(dict.fromkeys(names, Definition(function, elementwise)))
        return function

    return register


def is_complex(op: Op) -> bool:
    return any(isinstance(type, Declared) and type.is_complex for type in op.leaf_types)


def definition_of(op: Op) -> Definition | None:
    return (COMPLEX_DEFINITIONS if is_complex(op) else DEFINITIONS).get(op.name)


def declared(value: Value) -> Declared:
    p.check(isinstance(value.type, Declared), "expected a tensor, not a tuple")
    assert isinstance(value.type, Declared)
    return value.type


def number(tensor: Tensor) -> Any:
    """The value of a scalar, or its symbolic size. None if only the run will tell."""
    elements = None if tensor.shape else tensor.known
    return None if elements is None else elements.item()


def dims(tensor: Tensor, signed: bool = False) -> Shape:
    """The elements of a small integer tensor, as sizes."""
    if (elements := tensor.known) is not None:
        return tuple(elements.reshape(-1).tolist())
    return tuple(bind_size(each, low=-(2**31) if signed else 0) for each in unstacked(flat(tensor), 0))


def fitted(tensor: Tensor, shape: Sequence[Dim | None]) -> Tensor:
    """The tensor under the given spelling of its sizes, which must be equal. None keeps a size."""
    p.check(len(shape) == tensor.rank, f"expected rank {len(shape)}, not the shape {tensor.shape}")
    wanted = [mine if size is None else size for mine, size in zip(tensor.shape, shape, strict=True)]
    return tensor.fitted(wanted, "a tensor must have the sizes that its type declares")
