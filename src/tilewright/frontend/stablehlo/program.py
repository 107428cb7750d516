"""A StableHLO program as plain Python data, so that only the reader deals with MLIR's bindings."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from tilewright.base.dtypes import DType


@dataclass(frozen=True)
class Declared:
    """A tensor type. None stands for a dynamic size."""

    dtype: DType
    shape: tuple[int | None, ...]
    is_complex: bool = False


@dataclass(frozen=True)
class Unsupported:
    """A type that we lack, kept so that all of them can be listed."""

    text: str


Type: TypeAlias = "Declared | Unsupported | tuple[Type, ...]"
"""A token holds no data, so it is the empty tuple."""


@dataclass(eq=False)
class Value:
    type: Type
    op: Op | None = field(default=None, repr=False)
    name: str = ""


@dataclass(eq=False)
class Op:
    name: str
    """Without `stablehlo.`. A custom call is `@target`."""
    label: str
    operands: list[Value]
    attributes: dict[str, Any]
    regions: list[Block]
    callees: list[str]
    results: list[Value] = field(default_factory=list)
    result_sizes: list[Value] = field(default_factory=list)
    """The shape of each result, which a custom call is given if any is dynamic."""

    @property
    def leaf_types(self) -> list[Declared | Unsupported]:
        return [leaf for value in (*self.operands, *self.results) for leaf in leaves(value.type)]


@dataclass(eq=False)
class Block:
    arguments: list[Value]
    ops: list[Op]
    results: list[Value]

    def walk(self) -> Iterator[Op]:
        for op in self.ops:
            yield op
            for region in op.regions:
                yield from region.walk()


@dataclass(frozen=True)
class Program:
    functions: dict[str, Block]
    entry: str
    output_names: list[str]
    """As the entry function gives them: they may be empty or repeat."""
    least_size: int
    """Of a dynamic dimension of an input. JAX traces on the promise that it is 1."""


def leaves(nested: Any) -> list[Any]:
    return [leaf for part in nested for leaf in leaves(part)] if isinstance(nested, tuple) else [nested]


def nest(like: Any, flat: Iterator[Any]) -> Any:
    """Undoes `leaves`."""
    return tuple(nest(part, flat) for part in like) if isinstance(like, tuple) else next(flat)
