"""Reads and writes at given positions."""

from collections.abc import Sequence

import numpy as np

from tilewright.base.dtypes import Array, DType
from tilewright.base.errors import Error
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import Dim, Shape
from tilewright.ir.primitives.base import Bound, Pointwise, Primitive, Update, check, common_shape
from tilewright.ir.primitives.rows import REDUCTIONS, Reduce
from tilewright.ir.primitives.views import Slice, at, sliced


class CheckIndex(Pointwise):
    """Counts negative indices from the end, as i64. One outside `-size..size-1` fails the run."""

    size: Dim

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        (source,) = operands
        check(source.dtype.is_signed, f"indices must be signed integers, not {source.dtype}")
        return TensorType(DType.i64, source.shape)

    def reference(self, operands: Sequence[Array], bound: Bound) -> Array:
        (limit,), x = bound([self.size]), operands[0].astype(np.int64)
        if (bad := x[(x < -limit) | (x >= limit)]).size:
            raise Error(f"the index {bad[0]} is out of range for an axis of size {limit}")
        return np.where(x < 0, x + limit, x)


class Gather(Primitive):
    """Reads the first operand at computed positions, which are clamped to its bounds.

    On its axis `a`, the position is the result's index on axis `follows[a]`. Where that is -1, it is
    the element of the next operand, an i64 tensor that broadcasts to `shape`.
    """

    follows: tuple[int, ...]
    shape: Shape

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        source, *indices = operands
        valid = len(self.follows) == len(source.shape) and self.follows.count(-1) == len(indices)
        check(valid and all(i.dtype is DType.i64 for i in indices), "gather needs an i64 index for each axis")
        valid = common_shape([self.shape, *(index.shape for index in indices)]) == self.shape
        check(valid, f"the indices do not broadcast to {self.shape}")
        return TensorType(source.dtype, self.shape)

    def reference(self, operands: Sequence[Array], bound: Bound) -> Array:
        (x, *indices), shape = operands, bound(self.shape)
        if x.size == 0:
            return np.zeros(shape, x.dtype)
        places = zip(_positions(self.follows, shape, indices), x.shape, strict=True)
        return np.broadcast_to(at(x, *(np.clip(each, 0, size - 1) for each, size in places)), shape)


class Insert(Update):
    """Element `i` of the second operand goes to `start + i * step`, on each axis. All of those must exist."""

    starts: Shape
    steps: tuple[int, ...]

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        base, piece = operands
        valid = Slice(self.starts, self.steps, piece.shape).infer([base]) == piece and 0 not in self.steps
        check(valid, f"cannot insert {piece} into {base}")
        return base

    def reference(self, operands: Sequence[Array], bound: Bound) -> Array:
        result = operands[0].copy()
        sliced(result, bound(self.starts), self.steps, operands[1].shape)[...] = operands[1]
        return result


class Scatter(Update):
    """Puts each element of the second operand where `Gather`, given its shape, would have read it.

    `kind` is `replace` or a reduction. Updates apply in row-major order, and one that is out of bounds is
    dropped. With `unique` they apply in any order: if two meet even so, either may be lost.
    """

    kind: str
    follows: tuple[int, ...]
    unique: bool = False

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        base, updates, *indices = operands
        check(Gather(self.follows, updates.shape).infer([base, *indices]) == updates, "the types differ")
        if self.kind != "replace":
            Reduce(self.kind, ()).infer([base])
        return base

    def reference(self, operands: Sequence[Array], bound: Bound) -> Array:
        base, updates, *indices = operands
        offset, inside = np.zeros(updates.shape, np.int64), np.ones(updates.shape, bool)
        for position, size in zip(_positions(self.follows, updates.shape, indices), base.shape, strict=True):
            offset, inside = offset * size + position, inside & (position >= 0) & (position < size)
        result = base.flatten()
        if self.kind == "replace":
            result[offset[inside]] = updates[inside]
        else:
            REDUCTIONS[self.kind].at(result, offset[inside], updates[inside])
        return result.reshape(base.shape)


def _positions(follows: Sequence[int], shape: Sequence[int], indices: Sequence[Array]) -> list[Array]:
    grid, given = np.indices(shape, sparse=True), iter(indices)
    return [next(given) if axis < 0 else grid[axis] for axis in follows]
