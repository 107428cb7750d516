"""Primitives that take in whole axes."""

from collections.abc import Sequence

import numpy as np

from tilewright.base.dtypes import Array, DType
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import Dim
from tilewright.ir.primitives.arithmetic import Elementwise
from tilewright.ir.primitives.base import Anchor, Bound, Standalone, check, widened
from tilewright.ir.primitives.views import Transpose

REDUCTIONS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


class Reduce(Anchor):
    """Combines along `axes`, which are ascending and keep a size of 1. Narrow floats combine as f32."""

    kind: str
    axes: tuple[int, ...]

    def identity(self, dtype: DType) -> float:
        return {"add": 0, "mul": 1, "max": dtype.lowest, "min": dtype.highest}[self.kind]

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        (source,) = operands
        check(self.kind in REDUCTIONS, f"there is no reduction '{self.kind}'")
        Elementwise(self.kind).infer([source, source])
        valid = self.axes == tuple(axis for axis in range(len(source.shape)) if axis in self.axes)
        check(valid, f"cannot reduce axes {self.axes} of {source.shape}")
        return TensorType(source.dtype, tuple(1 if a in self.axes else n for a, n in enumerate(source.shape)))

    def reference(self, operands: Sequence[Array], bound: Bound) -> Array:
        (x,), combine = operands, REDUCTIONS[self.kind]
        wide, identity = widened(x), self.identity(DType.of(x.dtype))
        # NumPy sums pairwise only along contiguous axes, so floats are combined in f64.
        total = np.dtype(np.float64) if wide.dtype.kind == "f" else wide.dtype
        return np.asarray(combine.reduce(wide, self.axes, total, keepdims=True, initial=identity), x.dtype)

    def flops(self, operands: Sequence[TensorType], result: TensorType) -> Dim:
        return operands[0].count


class Scan(Standalone):
    """Each element combined with all before it on one axis, as `Reduce` would."""

    kind: str
    axis: int

    def may_regroup(self, dtype: DType) -> bool:
        """A product of later floats may overflow where the running product never does."""
        return not (self.kind == "mul" and dtype.is_float)

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        Reduce(self.kind, (self.axis,)).infer(operands)
        return operands[0]

    def reference(self, operands: Sequence[Array], bound: Bound) -> Array:
        wide = widened(operands[0])
        return REDUCTIONS[self.kind].accumulate(wide, self.axis, wide.dtype).astype(operands[0].dtype)


class Sort(Standalone):
    """The positions of the `count` least integers along the last axis, least first.

    Equal ones keep their order. The axis must have at least that many.
    """

    count: Dim
    rereads = True

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        (keys,) = operands
        check(keys.dtype.is_integer and keys.shape, f"cannot sort {keys}")
        return TensorType(DType.i64, (*keys.shape[:-1], self.count))

    def reference(self, operands: Sequence[Array], bound: Bound) -> Array:
        return np.argsort(operands[0], kind="stable")[..., : bound([self.count])[0]].astype(np.int64)


class Merge(Sort):
    """A sort of keys whose last axis is a whole number of runs of this length, each in order already."""

    run: Dim


class Fourier(Standalone):
    """The first `bins` of the transform along the last axis of `[outer, signals, length]`, unscaled.

    The operands are the real part, perhaps the imaginary one, and `exp(-2 pi i k / length)` in pairs. The
    result is `[outer, signals, bins, parts]`, with its axes in `order`.
    """

    bins: Dim
    sign: int
    parts: int = 2
    order: tuple[int, ...] = (0, 1, 2, 3)
    stored_operands = (-1,)

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        *given, turn = operands
        (outer, signals, length), dtype = given[0].shape, given[0].dtype
        valid = len(given) <= 2 and given[-1] == given[0] and turn == TensorType(dtype, (length, 2))
        valid &= self.order in ((0, 1, 2, 3), (0, 1, 3, 2), (0, 2, 1, 3)) and self.parts in (1, 2)
        check(valid and dtype in (DType.f32, DType.f64), f"cannot transform {given[0]} with {turn}")
        return Transpose(self.order).infer([TensorType(dtype, (outer, signals, self.bins, self.parts))])

    def reference(self, operands: Sequence[Array], bound: Bound) -> Array:
        z = operands[0].astype(np.complex128)
        z.imag = operands[1] if len(operands) == 3 else 0
        z = (np.fft.fft(z) if self.sign < 0 else np.fft.ifft(z, norm="forward")) if z.size else z
        pairs = np.stack([z.real, z.imag], -1)[:, :, : bound([self.bins])[0], : self.parts]
        return np.ascontiguousarray(pairs.transpose(self.order), operands[0].dtype)
