"""Walks down decision trees, several in step and without a branch on the data.

A step is three loads that each wait for the last. A processor overlaps those of different walks, and has no
turn to mispredict. They are scalars, since a vector's gathers cost more for each element.
"""

from collections.abc import Iterator, Sequence
from functools import reduce

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, ceil_div, minimum, ravel
from tilewright.ir import primitives as p
from tilewright.kernels import arithmetic
from tilewright.kernels.builder import Register
from tilewright.kernels.group import Group
from tilewright.kernels.indexing import Guard, below
from tilewright.kernels.values import Value

BLIND_STEPS = 10
"""Asking whether all walks have ended costs a third of a step, so it begins only after these."""


class Walks:
    """A vector of `lanes` runs along a leaf, and about `walks` go down together."""

    def __init__(self, group: Group, walks: int, lanes: int) -> None:
        self.group, self.kernel, self.walks, self.lanes = group, group.kernel, walks, lanes
        ((self.result, self.totals),) = group.outputs.items()
        self.forest: p.Forest = self.result.op.record
        self.keys, self.nodes, self.trees, self.leaves = self.result.operands

    def write(self, first: Dim, rows: Dim, part: Dim, most_rows: int) -> None:
        """For some rows and one group of trees. All rows take a few trees while those are cached."""
        kernel, dtype, (_, count, _) = self.kernel, self.result.dtype, p.static(self.trees.shape)
        identity = kernel.constant(p.Reduce(self.forest.kind, ()).identity(dtype), dtype)
        for row in kernel.loop(rows):
            for _, offset, guard in self._vectors(first + row, part):
                self.totals.store(offset, identity, guard)
        each = -(-count // -(-count // self.walks))
        together = min(self.walks // each, most_rows)
        for batch in kernel.loop(count // each):
            self._add(first, rows, together, part, [batch * each + n for n in range(each)])
        if rest := count % each:
            self._add(first, rows, together, part, range(count - rest, count))

    def _add(self, first: Dim, rows: Dim, together: int, part: Dim, trees: Sequence[Dim]) -> None:
        """Where trees are few, several rows go `together`. The last row stands in for any beyond it."""
        kernel, group = self.kernel, self.group
        roots, depths = (
            [group.read(self.trees, (part, tree, field)).convert(kernel.index_type) for tree in trees]
            for field in range(2)
        )
        depth = kernel.bind(reduce(lambda a, b: a.apply("max", b), depths), 0, self.forest.depth)
        for turn in kernel.loop(ceil_div(rows, together)):
            numbers = [turn * together + n for n in range(together)]
            places = [kernel.narrowed(first + minimum(n, rows - 1), self.keys.shape[0]) for n in numbers]
            ends = self._descend([(row, Register(kernel, root)) for row in places for root in roots], depth)
            for n, (number, row) in enumerate(zip(numbers, places, strict=True)):
                with kernel.when(below(number, rows) if n else ()):
                    self._combine(row, part, ends[n * len(trees) :][: len(trees)])

    def _descend(self, walks: Sequence[tuple[Dim, Register]], depth: Dim) -> list[Value]:
        kernel, first_branch = self.kernel, p.static(self.leaves.shape)[0] * self.forest.NODE

        def lag() -> Value:
            """Negative once all are at a leaf."""
            return reduce(Value.__and__, (at.value - first_branch for _, at in walks))

        for _ in kernel.loop(minimum(depth, BLIND_STEPS)):
            self._step(walks)
        if self.forest.depth > BLIND_STEPS:
            left = Register(kernel, lag())
            for _ in kernel.loop(depth, BLIND_STEPS):
                with kernel.when(left.value >= 0):
                    self._step(walks)
                    left.value = lag()
        return [at.value for _, at in walks]

    def _step(self, walks: Sequence[tuple[Dim, Register]]) -> None:
        kernel, read, index_type = self.kernel, self.group.read, self.kernel.index_type
        for row, at in walks:
            node = kernel.bind(here := at.value)
            column = kernel.bind(read(self.nodes, (node,)).convert(index_type))
            is_below = read(self.keys, (row, column)) < read(self.nodes, (node + 1,))
            turned = kernel.bind(here - is_below.convert(DType.u32).convert(index_type), -1)
            at.value = read(self.nodes, (turned + 3,)).convert(index_type)

    def _combine(self, row: Dim, part: Dim, ends: Sequence[Value]) -> None:
        leaves = [self.kernel.bind(end) // self.forest.NODE for end in ends]
        for position, offset, guard in self._vectors(row, part):
            total = self.totals.load(offset, guard)
            for leaf in leaves:
                value = self.group.read(self.leaves, (leaf, position), guard)
                total = arithmetic.elementwise(self.forest.kind, total, value)
            self.totals.store(offset, total, guard)

    def _vectors(self, row: Dim, part: Dim) -> Iterator[tuple[Dim, Dim, Guard]]:
        for position, guard in self.kernel.vector_loop(self.result.shape[2], self.lanes):
            yield position, ravel((row, part, position), self.result.shape), guard
