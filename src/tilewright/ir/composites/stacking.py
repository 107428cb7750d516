"""Loops that also collect a value from each iteration, along a new first axis."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.ir import Block

from tilewright.base.dtypes import DType
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import Dim, variables
from tilewright.ir import primitives as p
from tilewright.ir.composites import concat, where
from tilewright.ir.control import bind_size, while_loop
from tilewright.ir.tensor import GraphBuilder, Tensor

FIRST_CAPACITY = 16
"""Rows, where the number of iterations is not known ahead. It doubles whenever they run out."""

Body = Callable[..., tuple[Sequence[Tensor], Sequence[Tensor]]]
"""From the iteration's number and the carried values to the next carried values and what to collect."""


def stacking_loop(
    builder: GraphBuilder, limit: Dim | Callable[..., Tensor], body: Body, initial: Sequence[Tensor]
) -> tuple[list[Tensor], list[Tensor]]:
    """The last carried values, and the stacks. `body` may be called several times, and may resize.

    `limit` is the number of iterations, or a condition on the same arguments as `body`.
    """
    going = limit if callable(limit) else lambda number, *_: number < limit
    start, kept = [builder.scalar(0, DType.i64), *initial], 1 + len(initial)
    stacks = _stacks_for(builder, body, start)

    def step(*state: Tensor) -> list[Tensor]:
        number, stores = state[0], iter(state[kept:])
        carried, rows = body(*state[:kept])
        grown = [t for stack, row in zip(stacks, rows, strict=True) for t in stack.push(stores, row, number)]
        return [number + 1, *carried, *grown]

    def refill(*state: Tensor) -> list[Tensor]:
        """The inner loop writes in place, for as long as there is room."""
        capacity = bind_size(state[0] * 2 + FIRST_CAPACITY)
        stores = iter(state[kept:])
        roomy = [*state[:kept], *(t for stack in stacks for t in stack.enlarged(stores, capacity))]
        return while_loop(lambda *s: going(*s[:kept]).reshape(()) & (s[0] < capacity), step, roomy, True)

    grows = callable(limit) and any(stack.is_fixed for stack in stacks)
    empty = [t for stack in stacks for t in stack.empty(builder, 0 if callable(limit) else limit)]
    final = while_loop(lambda *s: going(*s[:kept]), refill if grows else step, [*start, *empty], True)
    count, stores = bind_size(final[0]) if callable(limit) else limit, iter(final[kept:])
    return final[1:kept], [stack.finish(stores, count) for stack in stacks]


@dataclass(frozen=True)
class _Stack:
    """Its methods take the values that it carries from an iterator.

    Rows of a fixed shape are written into place. Those whose shape the body binds are appended to a flat
    vector, which copies it, and their shape is carried beside it.
    """

    row: TensorType
    is_fixed: bool

    def empty(self, builder: GraphBuilder, capacity: Dim) -> list[Tensor]:
        zero = builder.scalar(0, self.row.dtype)
        if self.is_fixed:
            return [zero.broadcast_to((capacity, *self.row.shape))]
        sizes = [size if isinstance(size, int) else 0 for size in self.row.shape]
        return [zero.broadcast_to((0,)), builder.constant(np.array(sizes, np.int64))]

    def enlarged(self, stores: Iterator[Tensor], capacity: Dim) -> list[Tensor]:
        store, others = next(stores), [0] * len(self.row.shape)
        if self.is_fixed:
            return [store.pad([0, *others], [capacity - store.shape[0], *others])]
        return [store, next(stores)]

    def push(self, stores: Iterator[Tensor], row: Tensor, number: Tensor) -> list[Tensor]:
        store = next(stores)
        if self.is_fixed:
            write = p.Scatter("replace", (-1, *range(1, store.rank)), unique=True)
            return [store.apply(write, row.with_rank(store.rank), number)]
        earlier = next(stores)
        for axis, size in enumerate(row.shape):
            if not isinstance(self.row.shape[axis], int):
                before = bind_size(where(number > 0, earlier.slice(0, axis, 1), size))
                row.builder.unify(before, size, "what a loop collects must keep its sizes")
        return [concat([store, row.reshape((row.type.count,))], 0), row.builder.sizes(row.shape)]

    def finish(self, stores: Iterator[Tensor], count: Dim) -> Tensor:
        store = next(stores)
        if self.is_fixed:
            return store.slice(0, 0, count)
        sizes, declared = next(stores), enumerate(self.row.shape)
        shape = [size if isinstance(size, int) else bind_size(sizes.slice(0, a, 1)) for a, size in declared]
        return store.reshape((count, *shape))


def _stacks_for(builder: GraphBuilder, body: Body, start: Sequence[Tensor]) -> list[_Stack]:
    """Builds the loop once and throws it away, to learn the types of the rows."""
    outer, rows = set(builder.late_names), list[TensorType]()

    def step(*state: Tensor) -> list[Tensor]:
        carried, collected = body(*state)
        rows[:] = [row.type for row in collected]
        return [state[0], *carried]

    with builder.inside(trial := Block()):
        while_loop(lambda number, *_: number < 1, step, start, True)
    trial.drop_all_references()
    inner = builder.late_names - outer
    return [_Stack(row, not any(v.name in inner for v in variables(*row.shape))) for row in rows]
