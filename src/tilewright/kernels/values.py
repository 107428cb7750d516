"""Scalars and vectors of kernel IR, with operators."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeAlias, TypeVar

from xdsl.ir import Attribute, Block, SSAValue

from tilewright.base.dtypes import DType
from tilewright.ir.dialects import tile
from tilewright.ir.dialects.graph import RecordOp
from tilewright.ir.primitives import COMPARISONS

Operand: TypeAlias = "Value | float"
T = TypeVar("T")


class ValueBuilder:
    """Appends ops to a block. An op without effects is not repeated where an equal one is in scope."""

    def __init__(self) -> None:
        self.entry = self.block = Block()
        self._known: dict[Hashable, Any] = {}

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        outer = self.block, self._known
        self.block, self._known = block, dict(self._known)
        yield
        self.block, self._known = outer

    def remember(self, key: Hashable, value: Value) -> None:
        self._known[key] = value

    def recall(self, key: Hashable) -> Value | None:
        return self._known.get(key)

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` gave for this key in this block or one around it."""
        if key not in self._known:
            self._known[key] = make()
        result: T = self._known[key]
        return result

    def emit(
        self, kind: type[RecordOp], record: Any, operands: Sequence[SSAValue], *types: Attribute
    ) -> Sequence[SSAValue]:
        op = kind.of(record, operands, types)
        self.block.add_op(op)
        return op.results

    def pure(
        self, kind: type[RecordOp], record: Any, operands: Sequence[Value], dtype: DType, lanes: int
    ) -> Value:
        def make() -> Value:
            (result,) = self.emit(kind, record, [o.ssa for o in operands], tile.value_type(dtype, lanes))
            return Value(result, dtype, lanes, self)

        return self.once((kind, record, dtype, lanes, *operands), make)

    def constant(self, number: float, dtype: DType, lanes: int = 1) -> Value:
        text = repr(float(number) if dtype.is_float else int(number))
        return self.pure(tile.ConstantOp, tile.Named(text), (), dtype, lanes)

    def compute(self, kind: str, *operands: Operand) -> Value:
        """Numbers take the type of the last value among the operands, and scalars spread over the lanes."""
        given = [operand for operand in operands if isinstance(operand, Value)]
        dtype, lanes = given[-1].dtype, max(value.lanes for value in given)
        values = [
            o.spread(lanes) if isinstance(o, Value) else self.constant(o, dtype, lanes) for o in operands
        ]
        return self.pure(
            tile.ComputeOp, tile.Named(kind), values, DType.bool if kind in COMPARISONS else dtype, lanes
        )


def _operator(kind: str) -> Callable[[Value, Operand], Value]:
    return lambda value, other: value.builder.compute(kind, value, other)


def _reflected(kind: str) -> Callable[[Value, Operand], Value]:
    return lambda value, other: value.builder.compute(kind, other, value)


@dataclass(frozen=True, eq=False)
class Value:
    ssa: SSAValue
    dtype: DType
    lanes: int
    builder: ValueBuilder

    @property
    def number(self) -> float | None:
        """The value of a constant."""
        op = self.ssa.owner
        if not isinstance(op, tile.ConstantOp):
            return None
        return float(op.record.name) if self.dtype.is_float else int(op.record.name)

    def _changed(self, kind: str, dtype: DType, lanes: int) -> Value:
        if (dtype, lanes) == (self.dtype, self.lanes):
            return self
        return self.builder.pure(tile.ComputeOp, tile.Named(kind), [self], dtype, lanes)

    def spread(self, lanes: int) -> Value:
        if self.number is not None:
            return self.builder.constant(self.number, self.dtype, lanes)
        return self._changed("splat", self.dtype, lanes)

    def convert(self, dtype: DType) -> Value:
        """The machine's conversion; `arithmetic.cast` is the one that is defined for every value."""
        return self._changed("convert", dtype, self.lanes)

    def bitcast(self, dtype: DType) -> Value:
        return self._changed("bitcast", dtype, self.lanes * self.dtype.size // dtype.size)

    def shuffle(self, lanes: Sequence[int], *others: Value) -> Value:
        if not others and list(lanes) == list(range(self.lanes)):
            return self
        record = tile.Lanes(tuple(lanes))
        return self.builder.pure(tile.ShuffleOp, record, [self, *others], self.dtype, len(lanes))

    def apply(self, kind: str, *others: Operand) -> Value:
        return self.builder.compute(kind, self, *others)

    def select(self, chosen: Operand, otherwise: Operand) -> Value:
        return self.apply("select", chosen, otherwise)

    def fma(self, factor: Operand, addend: Operand) -> Value:
        """`self * factor + addend`, for floats with one rounding."""
        return self.apply("fma", factor, addend) if self.dtype.is_float else self * factor + addend

    def multiply_add(self, factor: Operand, addend: Operand) -> Value:
        """For a CPU's sums of products, which need not pay for one rounding where it has no `fma`."""
        return self.apply("multiply_add", factor, addend) if self.dtype.is_float else self * factor + addend

    def equals(self, other: Operand) -> Value:
        return self.apply("equal", other)

    def is_nan(self) -> Value:
        return self.apply("not_equal", self)

    def __abs__(self) -> Value:
        return self.apply("abs")

    def __neg__(self) -> Value:
        return self.apply("neg") if self.dtype.is_float else 0 - self

    def __invert__(self) -> Value:
        return self ^ (-1 if self.dtype.is_signed else self.dtype.highest)

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __sub__, __rsub__ = _operator("sub"), _reflected("sub")
    __truediv__, __rtruediv__ = _operator("div"), _reflected("div")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shift_left"), _operator("shift_right")
    __lt__, __gt__ = _operator("less"), _reflected("less")
    __le__, __ge__ = _operator("less_equal"), _reflected("less_equal")


def joined(fields: Iterable[Value]) -> Value:
    return reduce(lambda bits, field: bits | field, fields)
