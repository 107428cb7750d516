"""Build and inspect graphs with NumPy-like operators."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, BlockArgument, Operation, OpResult, Region, SSAValue

from tilewright.base.dtypes import Array, DType
from tilewright.base.errors import Error
from tilewright.base.signature import RANDOM_KEY, RANDOM_KEY_TYPE, TensorType
from tilewright.base.symbolic import Dim, Expr, Shape, product
from tilewright.ir import folding
from tilewright.ir import primitives as p
from tilewright.ir.dialects.attributes import GraphTensor
from tilewright.ir.dialects.graph import (
    OP_OF_PRIMITIVE,
    PRIMITIVE_OPS,
    FusedOp,
    Interface,
    ModelOp,
    PrimitiveOp,
    YieldOp,
    yielded,
)
from tilewright.ir.limits import MAX_PRIMITIVES, MAX_REGION_DEPTH, check_shape
from tilewright.ir.requirements import SizeBuilder

Operand: TypeAlias = "Tensor | float | Expr"


class GraphBuilder(SizeBuilder):
    """Adds ops to a block, before `position` or at its end. Constant operands fold at once."""

    def __init__(self, block: Block | None = None) -> None:
        super().__init__(Block() if block is None else block)
        self.position: Operation | None = None
        self.draws = self._primitives = 0
        self.found: dict[Hashable, Dim] = {}
        """The late symbols that are bound where the builder points, by what they were computed from."""

    @contextmanager
    def inside(self, block: Block) -> Iterator[list[Tensor]]:
        """Build in a block of a control op that is yet to be added. Gives the block's arguments."""
        p.check(len(self._enclosing) < MAX_REGION_DEPTH, f"control flow nests deeper than {MAX_REGION_DEPTH}")
        nodes, required, found = self.nodes, set(self._required), dict(self.found)
        self._regions.append(block)
        self._enclosing.append((self.block, self.position))
        self.block, self.position = block, None
        try:
            yield [Tensor(argument, self) for argument in block.args]
        finally:
            self.block, self.position = self._enclosing.pop()
            self.nodes, self._required, self.found = nodes, required, found

    def sees(self, tensor: Tensor) -> bool:
        """Whether it may be used where the builder points."""
        owner = tensor.value.owner
        block = owner if isinstance(owner, Block) else owner.parent
        return block is self.block or any(block is outer for outer, _ in self._enclosing)

    def add(self, op: Operation) -> list[Tensor]:
        """A constant goes outside all regions, so that whoever keeps it may use it anywhere."""
        is_constant = isinstance(op, PrimitiveOp) and isinstance(op.record, p.Literal | p.Constant)
        block, position = (
            self._enclosing[0] if is_constant and self._enclosing else (self.block, self.position)
        )
        if position is None:
            block.add_op(op)
        else:
            block.insert_op_before(op, position)
        return [Tensor(result, self) for result in op.results]

    def next_draw(self) -> tuple[Tensor, int]:
        """The random key, which becomes the model's last input, and a number that no other draw has."""
        if not self.draws:
            self.entry.insert_arg(GraphTensor(RANDOM_KEY_TYPE), len(self.entry.args))
        self.draws += 1
        return Tensor(self.entry.args[-1], self), self.draws

    def input(self, type: TensorType) -> Tensor:
        check_shape(type.shape)
        return Tensor(self.entry.insert_arg(GraphTensor(type), len(self.entry.args) - bool(self.draws)), self)

    def apply(self, primitive: p.Primitive, *operands: Tensor) -> Tensor:
        type = primitive.infer([operand.type for operand in operands])
        check_shape(type.shape)
        self._primitives += 1
        if self._primitives > MAX_PRIMITIVES:
            raise Error(f"the model is over the limit of {MAX_PRIMITIVES:,} primitive ops")
        if folded := folding.fold(primitive, [operand.primitive for operand in operands], type):
            primitive, operands = folded, ()
        values = [operand.value for operand in operands]
        op = OP_OF_PRIMITIVE[primitive.__class__].of(primitive, values, [GraphTensor(type)], self.nodes)
        return self.add(op)[0]

    def constant(self, array: Array, name: str = "constant") -> Tensor:
        return self.apply(folding.constant(array, name))

    def scalar(self, value: float | Dim, dtype: DType) -> Tensor:
        if isinstance(value, Expr):
            return self.sizes([value]).reshape(()).cast(dtype)
        with np.errstate(over="ignore"):
            return self.constant(np.array(value).astype(dtype.numpy))

    def sizes(self, values: Sequence[Dim]) -> Tensor:
        """An i64 vector of sizes, symbolic or not."""
        return self.apply(folding.sizes(np.array(values, object), DType.i64))

    def iota(self, count: Dim) -> Tensor:
        return self.apply(p.Iota(count))

    def finish(self, input_names: Sequence[str], outputs: Sequence[tuple[str, Tensor]]) -> ModuleOp:
        self.block.add_op(YieldOp.of(operands=[tensor.value for _, tensor in outputs]))
        names = tuple(name for name, _ in outputs)
        interface = Interface(
            (*input_names, *[RANDOM_KEY] * bool(self.draws)), names, tuple(self.requirements)
        )
        return ModuleOp([ModelOp.of(interface, regions=[Region(self.block)])])


def _operator(kind: str) -> Callable[[Tensor, Operand], Tensor]:
    return lambda tensor, other: elementwise(kind, tensor, other)


def _reflected(kind: str) -> Callable[[Tensor, Operand], Tensor]:
    return lambda tensor, other: elementwise(kind, other, tensor)


@dataclass(slots=True, unsafe_hash=True)
class Tensor:
    """A value of the graph. `==` asks whether two are the same value; `elementwise` compares elements."""

    value: SSAValue
    builder: GraphBuilder = field(hash=False)

    @property
    def type(self) -> TensorType:
        return self.value.type.data  # type: ignore[attr-defined,no-any-return]

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def op(self) -> PrimitiveOp:
        assert isinstance(self.value.owner, PrimitiveOp)
        return self.value.owner

    @property
    def primitive(self) -> p.Primitive | None:
        """What computes the value; None for an input."""
        owner: Any = self.value.owner
        return owner.record if owner.__class__ in PRIMITIVE_OPS else None

    @property
    def operands(self) -> list[Tensor]:
        owner: Any = self.value.owner
        return [Tensor(v, self.builder) for v in owner._operands] if owner.__class__ in PRIMITIVE_OPS else []

    @property
    def origin(self) -> Tensor:
        """The same value where it is computed, which may be outside its fusion or inside another."""
        value = self.value
        if isinstance(value, BlockArgument) and isinstance(fused := value.block.parent_op(), FusedOp):
            return Tensor(fused.operands[value.index], self.builder).origin if fused.operands else self
        if isinstance(value, OpResult) and isinstance(value.op, FusedOp):
            return Tensor(yielded(value.op.body)[value.index], self.builder)
        return self

    @property
    def under_views(self) -> Tensor:
        """What the views that lead to it start from. Of a concatenation, that is the first part."""
        source = self
        while isinstance(source.primitive, p.View):
            source = source.operands[0]
        return source

    @property
    def is_constant(self) -> bool:
        return isinstance(self.origin.primitive, p.Literal | p.Constant)

    @property
    def known(self) -> Array | None:
        """The elements, if they are known while compiling. Symbolic sizes come as an array of objects."""
        return folding.known_value(self.primitive)

    def apply(self, primitive: p.Primitive, *others: Tensor) -> Tensor:
        return self.builder.apply(primitive, self, *others)

    def cast(self, dtype: DType) -> Tensor:
        return self if dtype is self.dtype else self.apply(p.Cast(dtype))

    def reshape(self, shape: Sequence[Dim]) -> Tensor:
        if tuple(shape) == self.shape:
            return self
        self.builder.unify(self.type.count, product(shape), "a reshape must keep the number of elements")
        return self.apply(p.Reshape(tuple(shape)))

    def transpose(self, permutation: Sequence[int]) -> Tensor:
        unmoved = tuple(permutation) == tuple(range(self.rank))
        return self if unmoved else self.apply(p.Transpose(tuple(permutation)))

    def move_axis(self, source: int, target: int) -> Tensor:
        others = [axis for axis in range(self.rank) if axis != source % self.rank]
        others.insert(target % self.rank, source % self.rank)
        return self.transpose(others)

    def with_rank(self, rank: int) -> Tensor:
        """Adds leading axes of size 1."""
        return self.reshape((1,) * (rank - self.rank) + self.shape)

    def with_sizes(self, shape: Sequence[Dim]) -> Tensor:
        """The same tensor under another spelling of its sizes, which `unify` has made equal."""
        if tuple(shape) == self.shape:
            return self
        return self.apply(p.Slice((0,) * self.rank, (1,) * self.rank, tuple(shape)))

    def fitted(self, shape: Sequence[Dim], reason: str) -> Tensor:
        """Under the given spelling of its sizes, which must be equal. The caller has checked the rank."""
        for mine, wanted in zip(self.shape, shape, strict=True):
            self.builder.unify(mine, wanted, reason)
        return self.with_sizes(shape)

    def broadcast_to(self, shape: Sequence[Dim]) -> Tensor:
        """NumPy's rule. A dynamic size that is 1 stretches only if the builder has `stretching`."""
        source = self.stretchable_to(shape)
        return source if source.shape == tuple(shape) else source.apply(p.Broadcast(tuple(shape)))

    def stretchable_to(self, shape: Sequence[Dim]) -> Tensor:
        """A scalar, or a tensor whose sizes are each 1 or those of `shape`."""
        if not self.shape:
            return self
        p.check(self.rank <= len(shape), f"cannot broadcast {self.shape} to {tuple(shape)}")
        source = self.with_rank(len(shape))
        pairs = list(zip(source.shape, shape, strict=True))
        steps = tuple(self.builder.stretch_step(*pair) for pair in pairs)
        sizes = tuple(1 if mine == 1 else wanted for mine, wanted in pairs)
        return source if sizes == source.shape else source.apply(p.Slice((0,) * len(sizes), steps, sizes))

    def slice(self, axis: int, start: Dim, count: Dim, step: int = 1) -> Tensor:
        """`count` elements of one axis. The caller has made sure that they exist."""
        starts, steps, shape = list[Dim]([0] * self.rank), [1] * self.rank, list(self.shape)
        starts[axis], steps[axis], shape[axis] = start, step, count
        if (start, step) == (0, 1):
            return self.with_sizes(shape)
        return self.apply(p.Slice(tuple(starts), tuple(steps), tuple(shape)))

    def pad(self, before: Sequence[Dim], after: Sequence[Dim], fill: Operand = 0) -> Tensor:
        if not any((*before, *after)):
            return self
        value = fill if isinstance(fill, Tensor) else self.builder.scalar(fill, self.dtype)
        return self.apply(p.Pad(tuple(before), tuple(after)), value)

    def reduce(self, kind: str, axes: Sequence[int]) -> Tensor:
        """The reduced axes keep a size of 1."""
        chosen = tuple(sorted({range(self.rank)[axis] for axis in axes}))
        return self.apply(p.Reduce(kind, chosen)) if any(self.shape[axis] != 1 for axis in chosen) else self

    def __neg__(self) -> Tensor:
        return elementwise("neg", self)

    def __invert__(self) -> Tensor:
        return elementwise("not", self)

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __sub__, __rsub__ = _operator("sub"), _reflected("sub")
    __truediv__, __rtruediv__ = _operator("div"), _reflected("div")
    __and__, __or__ = _operator("and"), _operator("or")
    __lt__, __gt__ = _operator("less"), _reflected("less")
    __le__, __ge__ = _operator("less_equal"), _reflected("less_equal")


def broadcast_shapes(builder: GraphBuilder, shapes: Sequence[Shape]) -> Shape:
    result: list[Dim] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            result[axis] = builder.broadcast_size(result[axis], size)
    return tuple(result)


def elementwise(kind: str, *operands: Operand) -> Tensor:
    """Broadcasts as NumPy does. A number takes the type of the last tensor among the operands."""
    last = [operand for operand in operands if isinstance(operand, Tensor)][-1]
    tensors = [o if isinstance(o, Tensor) else last.builder.scalar(o, last.dtype) for o in operands]
    shape = broadcast_shapes(last.builder, [tensor.shape for tensor in tensors])
    return last.builder.apply(p.Elementwise(kind), *(tensor.stretchable_to(shape) for tensor in tensors))
