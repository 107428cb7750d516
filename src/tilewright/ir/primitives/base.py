"""What every primitive has, and the kinds of primitive that passes tell apart."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeAlias, dataclass_transform

import numpy as np

from tilewright.base.dtypes import Array, DType
from tilewright.base.errors import Error
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import Dim, Shape, evaluate

Bound: TypeAlias = Callable[[Sequence[Dim]], tuple[int, ...]]
"""Gives symbolic sizes their values."""


def check(condition: object, message: str) -> None:
    if not condition:
        raise Error(message)


class SymbolicSizeError(Error):
    def __init__(self, shape: Shape) -> None:
        super().__init__(f"the sizes {shape} must be known when compiling")
        self.shape = shape


def static(shape: Sequence[Dim]) -> tuple[int, ...]:
    sizes = tuple(size for size in shape if isinstance(size, int))
    if len(sizes) < len(shape):
        raise SymbolicSizeError(tuple(shape))
    return sizes


def common_shape(shapes: Sequence[Shape]) -> Shape:
    """The shapes have one rank, scalars aside, and an axis of size 1 stretches."""
    ranked = [shape for shape in shapes if shape]
    check(len({len(shape) for shape in ranked}) <= 1, f"the shapes {ranked} differ in rank")
    sizes = [set(column) - {1} or {1} for column in zip(*ranked, strict=True)]
    check(all(len(size) == 1 for size in sizes), f"the shapes {ranked} do not broadcast")
    return tuple(size.pop() for size in sizes)


@dataclass_transform(frozen_default=True)
class Primitive:
    """An operation with its attributes, apart from its operands. Each kind is a frozen dataclass."""

    name: ClassVar[str]
    by_name: ClassVar[dict[str, type[Primitive]]] = {}
    rereads: ClassVar[bool] = False
    """Whether its kernel reads an operand's element many times, so that one that costs work is stored."""
    stored_operands: ClassVar[tuple[int, ...]] = ()
    """Those that its kernel needs in a buffer of their own."""

    def __init_subclass__(cls, abstract: bool = False) -> None:
        if not abstract:
            dataclass(frozen=True)(cls)
            cls.name = "graph." + re.sub(r"(?<=.)(?=[A-Z])", "_", cls.__name__).lower()
            Primitive.by_name[cls.name] = cls

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        """The result's type. Raises `Error` if the operands do not suit."""
        raise NotImplementedError

    def reference(self, operands: Sequence[Array], bound: Bound) -> Array:
        """What it computes, in NumPy. This serves constant folding and checks, never a model's run."""
        raise NotImplementedError

    def flops(self, operands: Sequence[TensorType], result: TensorType) -> Dim:
        """One for each element of each arithmetic op, however many instructions that takes."""
        return 0


class Pointwise(Primitive, abstract=True):
    """Each result element comes from the operands' elements at its own index (see `common_shape`)."""


class View(Primitive, abstract=True):
    """Moves elements and computes nothing, so it becomes index arithmetic in whoever reads it."""


class Anchor(Primitive, abstract=True):
    """It combines many elements, so it needs a generator of its own, and takes in the ops that follow it."""


class Standalone(Primitive, abstract=True):
    """Its result is always stored, by a kernel that takes in producers but no epilogue."""


class Update(Standalone, abstract=True):
    """The first operand with some elements changed. The host puts it in place, and a kernel changes those."""


def compute(primitive: Primitive, operands: Sequence[Array], symbols: Mapping[str, int]) -> Array:
    def bound(sizes: Sequence[Dim]) -> tuple[int, ...]:
        return tuple(evaluate(size, symbols) for size in sizes)

    with np.errstate(all="ignore"):
        return np.asarray(primitive.reference(operands, bound))


def widened(x: Array) -> Array:
    return x.astype(DType.of(x.dtype).computed_as.numpy, copy=False)
