"""Build and inspect graphs with NumPy-like operators."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, BlockArgument, Operation, OpResult, Region, SSAValue
from xdsl.rewriter import Rewriter

from tilewright.base.dtypes import Array, DType
from tilewright.base.errors import Error
from tilewright.base.signature import RANDOM_KEY, RANDOM_KEY_TYPE, Requirement, TensorType
from tilewright.base.symbolic import (
    Dim,
    Expr,
    Shape,
    Variable,
    at_most,
    maximum,
    minimum,
    product,
    variables,
)
from tilewright.ir import folding
from tilewright.ir import primitives as p
from tilewright.ir.dialects.attributes import GraphTensor
from tilewright.ir.dialects.graph import (
    OP_OF_PRIMITIVE,
    PRIMITIVE_OPS,
    ControlOp,
    FusedOp,
    Interface,
    ModelOp,
    PrimitiveOp,
    RequireOp,
    YieldOp,
    tensor_type,
    yielded,
)
from tilewright.ir.limits import MAX_PRIMITIVES, MAX_REGION_DEPTH, check_shape
from tilewright.ir.stretching import Stretching, can_stretch, simpler

Operand: TypeAlias = "Tensor | float | Expr"
_BROADCAST = "sizes that broadcast together must be equal"


class GraphBuilder:
    """Adds ops to a block, before `position` or at its end. Constant operands fold at once."""

    def __init__(self, block: Block | None = None) -> None:
        self.block = Block() if block is None else block
        self.position: Operation | None = None
        self.nodes: tuple[str, ...] = ()
        """The model nodes that new ops are credited to."""
        self.requirements: list[Requirement] = []
        """Those that are checked before the run."""
        self._primitives = 0
        self._required: set[tuple[frozenset[Dim], Shape]] = set()
        self._checks: list[Operation] = []
        self._enclosing: list[tuple[Block, Operation | None]] = []
        self.late_names: set[str] = set()
        self.entry, self.draws = self.block, 0
        self.stretching: Stretching | None = None
        """Without it, a dynamic size must equal the size that it meets in a broadcast."""
        self.found: dict[Hashable, Dim] = {}
        """The late symbols that are bound where the builder points, by what they were computed from."""
        self._regions: list[Block] = []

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

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """If the block raises `Error`, nothing that it built is required of a run, and its regions go."""
        regions, nodes = len(self._regions), self.nodes
        count, required, first = len(self.requirements), set(self._required), len(self._checks)
        try:
            yield
        except Error:
            for op in self._checks[first:]:
                Rewriter.erase_op(op)
            for block in self._regions[regions:]:
                if block.parent is None:
                    block.drop_all_references()
            del self.requirements[count:], self._checks[first:], self._regions[regions:]
            self._required, self.nodes = required, nodes
            raise

    def is_late(self, *sizes: Dim) -> bool:
        return any(each.name in self.late_names for each in variables(*sizes))

    def sees(self, tensor: Tensor) -> bool:
        """Whether it may be used where the builder points."""
        owner = tensor.value.owner
        block = owner if isinstance(owner, Block) else owner.parent
        return block is self.block or any(block is outer for outer, _ in self._enclosing)

    def late_symbol(self, low: int = 0, high: Dim | None = None) -> Dim:
        """A new symbol, for a control op to bind."""
        taken = {v.name for value in self.entry.args for v in variables(*tensor_type(value).shape)}
        name = f"found_{len(self.late_names)}"
        while name in taken:
            name += "_"
        self.late_names.add(name)
        return Variable(name, low, high).expr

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

    def unify(self, left: Dim, right: Dim, reason: str, ones: Shape = ()) -> Dim:
        """The simpler of two sizes that have to be equal, unless one of `ones` is 1.

        What cannot be told now is checked at each run.
        """
        if left == right:
            return left
        if not ones and (at_most(left + 1, right) or at_most(right + 1, left)):
            raise Error(f"{reason}, but they are {left} and {right}")
        if (
            self.stretching
            and not self._enclosing
            and (not ones or not variables(left) or not variables(right))
        ):
            self.stretching.learn(left, right)
        pair = frozenset([left, right])
        if self._required.isdisjoint([(pair, ()), (pair, ones)]):
            self._required.add((pair, ones))
            where = "".join(f" in node '{node}'" for node in self.nodes[:1])
            self._require(Requirement(left, right, reason + where, ones))
        return simpler(left, right)

    def broadcast_size(self, first: Dim, second: Dim) -> Dim:
        if first == second or 1 in (first, second):
            return second if first == 1 else first
        if not self.stretching or not variables(first, second):
            return self.unify(first, second, _BROADCAST)
        size = self.stretching.result(first, second)
        if size in (first, second):
            self.stretch_step(second if size == first else first, size)
        else:
            self.unify(first, second, _BROADCAST, (first, second))
        return size

    def stretch_step(self, size: Dim, wanted: Dim) -> Dim:
        """How far an axis moves for each step of the one that it is broadcast to."""
        if size in (1, wanted):
            return 1
        if not (self.stretching and self.stretching.covers(wanted, size)):
            if not (self.stretching and can_stretch(size, wanted)):
                self.unify(size, wanted, _BROADCAST)
                return 1
            self.unify(size, wanted, _BROADCAST, (size,))
        return minimum(maximum(size - 1, 0), 1)

    def _require(self, requirement: Requirement) -> None:
        """A check during the run goes where the host stops anyway, so that it splits no fusion."""
        if not self.is_late(requirement.left, requirement.right) and not self._enclosing:
            self.requirements.append(requirement)
            return
        self._checks.append(check := RequireOp.of(requirement))
        if stop := next((op for op in reversed(self.block.ops) if isinstance(op, ControlOp)), None):
            self.block.insert_op_after(check, stop)
        elif self.block.first_op:
            self.block.insert_op_before(check, self.block.first_op)
        else:
            self.block.add_op(check)

    def require_at_most(self, size: Dim, limit: Dim, reason: str) -> None:
        """Like `unify`, for a size that must not pass a limit."""
        self.unify(maximum(size, limit), limit, reason)

    def require_sizes(self, sizes: Sequence[Dim]) -> None:
        """For numbers from the model that become sizes, so that none may be negative."""
        for size in sizes:
            p.check(not at_most(size, -1), f"a size cannot be {size}")
            self.require_at_most(0, size, "a size cannot be below zero")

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
