"""Declare ops. A function's signature says which inputs and attributes it understands.

Inputs are passed by position, and an omitted one takes its default. Attributes are passed by name, so a
parameter that is not keyword-only serves both the opsets where it is an attribute and those where it is
an input. An input annotated `Ints`, `Dims` or `Scalar` must be known when compiling, and arrives as Python
numbers, unless it may also be a `Tensor`. Where `Dims` and `Scalar` are integers that the run computes, they
are late symbols. A parameter named `node` receives a `Node`, and one for a graph attribute a `GraphProto`.
Only a parameter annotated so receives a sequence or `Nothing`. One annotated with a kind of `Attributes`
stands for all the fields of that.

An op of another domain names it, so a new domain is a file under `ops/`. Where the `onnx` package has no
schema for an op, its keyword-only parameters are its attributes, of the types that they are annotated with.
"""

import inspect
import typing
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias, TypeVar

from tilewright.base.cached import cached_property
from tilewright.base.dtypes import Array
from tilewright.base.symbolic import Dim, Expr
from tilewright.frontend.onnx.branching import Choices
from tilewright.frontend.onnx.containers import Value
from tilewright.frontend.onnx.standard import GraphProto
from tilewright.ir.primitives import check
from tilewright.ir.tensor import GraphBuilder, Tensor

Reader: TypeAlias = Callable[[Array], Any]
"""Turns the elements of an input into an argument, or into None if they are not known well enough."""


def _dims(array: Array) -> tuple[Dim, ...]:
    check(array.ndim <= 1, f"expected a list of integers, not a tensor of shape {array.shape}")
    return tuple(array.reshape(-1).tolist())


def _ints(array: Array) -> tuple[Dim, ...] | None:
    values = _dims(array)
    return None if any(isinstance(value, Expr) for value in values) else values


def _scalar(array: Array) -> Any:
    check(array.size == 1, f"expected one number, not a tensor of shape {array.shape}")
    return array.item()


Ints: TypeAlias = Annotated[tuple[int, ...], _ints]
Dims: TypeAlias = Annotated[tuple[Dim, ...], _dims]
Scalar: TypeAlias = Annotated[float | Expr, _scalar]


@dataclass(frozen=True)
class Node:
    """What an op may need beside its inputs and attributes."""

    builder: GraphBuilder
    inputs: Sequence[Tensor | None]
    outputs: Sequence[str]
    """An output that is not wanted has an empty name."""
    subgraph: Callable[[GraphProto, Sequence[Value]], list[Any]]
    """Builds a graph attribute on arguments, where the builder points, with the node's own names in scope."""
    choices: Choices
    of_graph: Callable[[Callable[[GraphProto], Any]], Any]
    """Gives what a function finds in the model's whole graph. It calls each function once."""


class Attributes:
    """The base of a dataclass of attributes that several ops have."""


OpFunction: TypeAlias = Callable[..., Value | Sequence[Value]]
FunctionT = TypeVar("FunctionT", bound=OpFunction)


@dataclass(frozen=True)
class Definition:
    since: int
    formula: OpFunction
    domain: str
    name: str

    @cached_property
    def _groups(self) -> dict[str, type]:
        hints = getattr(self.formula, "__annotations__", {}).items()
        return {name: hint for name, hint in hints if hint in Attributes.__subclasses__()}

    @cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        signatures = [inspect.signature(self.formula), *map(inspect.signature, self._groups.values())]
        return {name: each for signature in signatures for name, each in signature.parameters.items()}

    def function(self, *inputs: Any, **attributes: Any) -> Value | Sequence[Value]:
        for name, group in self._groups.items():
            given = attributes.keys() & group.__annotations__
            attributes[name] = group(**{field: attributes.pop(field) for field in given})
        return self.formula(*inputs, **attributes)

    @cached_property
    def inputs(self) -> list[inspect.Parameter]:
        """The parameters that each take one input."""
        return [each for each in self.parameters.values() if each.kind <= each.POSITIONAL_OR_KEYWORD]

    def takes(self, position: int, value: Value) -> bool:
        """Whether the input's annotation names the class of the value."""
        rest = [each for each in self.parameters.values() if each.kind is each.VAR_POSITIONAL]
        return any(
            type(value) in (parameter.annotation, *typing.get_args(parameter.annotation))
            for parameter in self.inputs[position : position + 1] or rest
        )

    @cached_property
    def sizes(self) -> list[int]:
        """The positions of the inputs that may be symbolic."""
        return [position for position, read in self.readers.items() if read is not _ints]

    @cached_property
    def fixed(self) -> list[int]:
        """The positions of the inputs that a model is compiled for, one value at a time."""
        scalars = [position for position, read in self.readers.items() if read is _scalar]
        annotations = {position: self.inputs[position].annotation for position in self.readers}
        others = [position for position in self.readers if position not in self.sizes or position in scalars]
        return [position for position in others if Tensor not in typing.get_args(annotations[position])]

    @cached_property
    def readers(self) -> dict[int, Reader]:
        """For each input that must be known when compiling, by position."""
        return {
            position: choice.__metadata__[0]
            for position, parameter in enumerate(self.inputs)
            for choice in (parameter.annotation, *typing.get_args(parameter.annotation))
            if typing.get_origin(choice) is Annotated
        }


DEFINITIONS: dict[str, list[Definition]] = defaultdict(list)
"""By `qualified` name."""


def qualified(domain: str, name: str) -> str:
    return f"{domain}.{name}" if domain else name


def onnx_op(name: str, since: int, domain: str = "") -> Callable[[FunctionT], FunctionT]:
    """The function defines the op from its domain's opset `since` until a later definition takes over."""

    def register(function: FunctionT) -> FunctionT:
        DEFINITIONS[qualified(domain, name)].append(Definition(since, function, domain, name))
        return function

    return register


def definition_of(name: str, opset: int, domain: str = "") -> Definition | None:
    usable = [each for each in DEFINITIONS.get(qualified(domain, name), ()) if each.since <= opset]
    return max(usable, key=lambda definition: definition.since, default=None)
