"""Decision trees."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from tilewright.base.dtypes import Array, DType
from tilewright.base.signature import TensorType
from tilewright.ir.primitives.base import Bound, Standalone, check
from tilewright.ir.primitives.rows import REDUCTIONS, Reduce


class Forest(Standalone):
    """Sends each row of keys down decision trees, and combines the leaves of each group of trees, in order.

    The operands are unsigned keys `[rows, columns]`, nodes of that type, trees `[groups, count, 2]` and
    leaves `[leaves, width]`. They give `[rows, groups, width]`. A node is `NODE` numbers, and is named by its
    offset: a column, a key, and the nodes that follow where that column is below the key and where it is not.
    The first nodes stand for the leaves, and lead to themselves. A tree is its root and its depth. All that
    the tables name must exist.
    """

    kind: str
    depth: int
    """Of the deepest tree."""

    NODE: ClassVar[int] = 4
    stored_operands = (0,)
    """Each step down a tree reads a key, so even a view of them would cost more than a copy."""

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        keys, nodes, trees, leaves = operands
        Reduce(self.kind, ()).infer([leaves])
        valid = [len(each.shape) for each in operands] == [2, 1, 3, 2] and trees.shape[2] == 2
        valid &= keys.dtype is nodes.dtype is trees.dtype in (DType.u32, DType.u64)
        check(valid, f"{nodes}, {trees} and {leaves} are not a forest for {keys}")
        return TensorType(leaves.dtype, (keys.shape[0], trees.shape[0], leaves.shape[1]))

    def reference(self, operands: Sequence[Array], bound: Bound) -> Array:
        keys, nodes, trees, leaves = operands
        identity = Reduce(self.kind, ()).identity(DType.of(leaves.dtype))
        totals = np.full((len(keys), len(trees), leaves.shape[1]), identity, leaves.dtype)
        for roots, depths in trees.transpose(1, 2, 0):
            at = np.broadcast_to(roots, totals.shape[:2])
            for _ in range(depths.max()):
                is_high = np.take_along_axis(keys, nodes[at].astype(np.int64), 1) >= nodes[at + 1]
                at = nodes[at + 2 + is_high]
            totals = REDUCTIONS[self.kind](totals, leaves[at // self.NODE])
        return totals
