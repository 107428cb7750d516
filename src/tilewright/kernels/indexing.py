"""Turn symbolic indices into kernel values.

Generators work with expressions in loop variables and `lane`, so that ranges can remove divisions and
masks, and so that an access is seen to be uniform, contiguous or scattered.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

from xdsl.ir import Block

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import (
    Atom,
    Compound,
    Dim,
    Expr,
    Variable,
    at_most,
    bounds,
    from_terms,
    maximum,
    symbol,
    terms,
    variables,
)
from tilewright.ir.dialects import tile
from tilewright.kernels.values import Operand, Value, ValueBuilder

Guard: TypeAlias = tuple[Dim, ...]
"""Conditions, each of which holds where it is not negative."""

_SMALL = 1 << 30


def below(value: Dim, limit: Dim) -> Guard:
    return () if at_most(value + 1, limit) else (limit - 1 - value,)


def within(value: Dim, limit: Dim) -> Guard:
    return below(-1, value) + below(value, limit)


def never_holds(guard: Guard) -> bool:
    return any(at_most(condition, -1) for condition in guard)


def _is_small(value: Dim) -> bool:
    low, high = bounds(value)
    return low > -_SMALL and high < _SMALL


class Mark(NamedTuple):
    """A point in a kernel, with what is known there."""

    block: Block
    known: dict[Hashable, Any]
    bound: int

    def has(self, used: Iterable[Variable]) -> bool:
        return all(
            int(each.name[1:]) < self.bound
            for each in used
            if each.name[0] == "%" and each.name[1:].isdigit()
        )


class IndexBuilder(ValueBuilder):
    def __init__(self, index_type: DType = DType.i64) -> None:
        super().__init__()
        self.index_type = index_type
        self.dims: list[Dim] = []
        """The model's symbols that the kernel uses. Each became an argument when it was first needed."""
        self._values: dict[Atom, Value] = {}
        self._lanes: dict[Atom, int] = {}

    def bind(self, value: Value, low: int = 0, high: Dim | None = None) -> Dim:
        """A variable for a value that the caller knows to be within the bounds."""
        variable = symbol(f"%{len(self._values)}", low, high)
        if isinstance(variable, Expr) and variable.atom:
            self._values[variable.atom] = value
            if value.lanes > 1:
                self._lanes[variable.atom] = value.lanes
        return variable

    def mark(self) -> Mark:
        return Mark(self.block, self._known, len(self._values))

    @contextmanager
    def back_at(self, mark: Mark) -> Iterator[None]:
        """Write before the loop that began after the mark, and is still being written."""
        inner, self.block, self._known = (self.block, self._known), mark.block, mark.known
        yield
        self.block, self._known = inner

    def narrowed(self, value: Dim, count: Dim) -> Dim:
        """The same value, which the caller knows to be in `range(count)`."""
        return self.bind(self.index(value), 0, count - 1) if within(value, count) else value

    def lane(self, lanes: int) -> Dim:
        """The variable that counts the lanes of a vector."""
        variable = symbol("%lane", 0, lanes - 1)
        if isinstance(variable, Expr) and variable.atom:
            self._lanes[variable.atom] = lanes
        return variable

    def lanes_of(self, *values: Dim) -> int:
        return max((self._lanes.get(variable, 1) for variable in variables(*values)), default=1)

    def split_uniform(self, value: Dim) -> tuple[Dim, Dim]:
        """The terms that are the same in all lanes, and the others."""
        varying = {
            monomial: coefficient
            for monomial, coefficient in terms(value).items()
            if any(variable in self._lanes for atom in monomial for variable in atom.variables)
        }
        return value - from_terms(varying), from_terms(varying)

    def index(self, value: Dim, dtype: DType | None = None) -> Value:
        """By default a vector is as narrow as its range allows: wide lanes halve the speed."""
        dtype = dtype or (DType.i32 if self.lanes_of(value) > 1 and _is_small(value) else self.index_type)
        return self.once(("index", value, dtype), lambda: self._sum(value, dtype))

    def _sum(self, value: Dim, dtype: DType) -> Value:
        if isinstance(value, int):
            return self.constant(value, dtype)
        if constant := value.terms.get(()):
            return self.index(value - constant, dtype) + constant
        uniform, varying = self.split_uniform(value)
        if uniform != 0 and varying != 0:
            return self.index(uniform, dtype) + self.index(varying, dtype)
        parts = []
        for monomial, coefficient in sorted(value.terms.items()):
            part = reduce(Value.__mul__, (self._atom(atom).convert(dtype) for atom in monomial))
            parts.append(part if coefficient == 1 else part * coefficient)
        return reduce(Value.__add__, parts)

    def _atom(self, atom: Atom) -> Value:
        if isinstance(atom, Compound):
            return self.once(atom, lambda: self._compound(atom))
        assert isinstance(atom, Variable)
        if atom in self._lanes and atom not in self._values:
            return self.pure(tile.ComputeOp, tile.Named("lane_numbers"), (), DType.i32, self._lanes[atom])
        if atom not in self._values:
            argument = self.entry.insert_arg(tile.value_type(DType.i64), len(self.entry.args))
            self._values[atom] = Value(argument, DType.i64, 1, self)
            self.dims.append(atom.expr)
        return self._values[atom]

    def _compound(self, atom: Compound) -> Value:
        small = _is_small(atom.left) and _is_small(atom.right)
        dtype = DType.i32 if small and self.lanes_of(atom.expr) > 1 else self.index_type
        left = self.index(atom.left, dtype)
        if atom.operator in ("min", "max"):
            return left.apply(atom.operator, self.index(atom.right, dtype))
        right = self.index(maximum(atom.right, 1), dtype)
        # Below zero, rounding down is the complement of dividing the complement.
        sign = None if at_most(0, atom.left) else left >> dtype.bits - 1
        unsigned = DType[f"u{dtype.bits}"]
        quotient = ((left ^ sign if sign else left).bitcast(unsigned) / right.bitcast(unsigned)).bitcast(
            dtype
        )
        quotient = quotient ^ sign if sign else quotient
        return quotient if atom.operator == "//" else left - quotient * right

    def mask(self, guard: Guard) -> Value | None:
        """Where all conditions hold: one bit if they are the same in all lanes. None is everywhere."""
        scalars_first = sorted(map(self._holds, guard), key=lambda bit: bit.lanes)
        return reduce(Value.__and__, scalars_first) if guard else None

    def masked(self, guard: Guard, value: Value, otherwise: Operand) -> Value:
        """The value where the guard holds."""
        mask = self.mask(guard)
        return mask.select(value, otherwise) if mask else value

    def is_uniform(self, condition: Dim) -> bool:
        """Whether it holds in all lanes or in none."""
        lanes, (_, varying) = self.lanes_of(condition), self.split_uniform(condition)
        counts_lanes = varying in (self.lane(lanes), -self.lane(lanes))
        return varying == 0 or (counts_lanes and self.lanes_of(condition // lanes) == 1)

    def _holds(self, condition: Dim) -> Value:
        uniform, varying = self.split_uniform(condition)
        if self.is_uniform(condition):
            return self.index(uniform) >= 0
        if not _is_small(varying):
            return self.index(condition) >= 0
        limit = self.index(uniform)
        if not _is_small(uniform):
            limit = limit.apply("max", -_SMALL).apply("min", _SMALL)
        return self.index(-varying, DType.i32) <= limit.convert(DType.i32)
