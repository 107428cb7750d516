"""From one type to another, and between numbers and their codes."""

from collections.abc import Sequence

import numpy as np

from tilewright.base.dtypes import Array, DType
from tilewright.base.signature import TensorType
from tilewright.ir.formats import RUN, Format
from tilewright.ir.primitives.base import Bound, Pointwise, Primitive, check, common_shape, widened


class Cast(Pointwise):
    """Floats round to nearest even. To an integer they truncate and saturate, and NaN becomes 0."""

    dtype: DType

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        (source,) = operands
        return TensorType(self.dtype, source.shape)

    def reference(self, operands: Sequence[Array], bound: Bound) -> Array:
        (x,), dtype = operands, self.dtype
        if not (DType.of(x.dtype).is_float and dtype.is_integer):
            return widened(x).astype(dtype.numpy)
        x = np.trunc(x.astype(np.float64))
        too_high = x >= float(dtype.highest + 1)
        inside = np.where(too_high | np.isnan(x), 0, np.maximum(x, dtype.lowest)).astype(dtype.numpy)
        return np.where(too_high, np.array(dtype.highest, dtype.numpy), inside)


class Bitcast(Pointwise):
    """The same bits as another type of the same size."""

    dtype: DType

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        (source,) = operands
        valid = source.dtype.width == self.dtype.width and DType.bool not in (source.dtype, self.dtype)
        check(valid, f"cannot read {source.dtype} as {self.dtype}")
        return TensorType(self.dtype, source.shape)

    def reference(self, operands: Sequence[Array], bound: Bound) -> Array:
        return operands[0].view(self.dtype.numpy)


class Quantize(Pointwise):
    """Rounds f32 steps to nearest even and adds a zero of 8 or 16 bits. It saturates, and NaN is lowest."""

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        steps, zero = operands
        valid = steps.dtype is DType.f32 and zero.dtype.is_integer and zero.dtype.width in (8, 16)
        check(valid, f"cannot quantise {steps.dtype} to {zero.dtype}")
        return TensorType(zero.dtype, common_shape([steps.shape, zero.shape]))

    def reference(self, operands: Sequence[Array], bound: Bound) -> Array:
        steps, zero = operands
        limits = np.iinfo(zero.dtype)
        return np.asarray(np.fmin(np.fmax(np.rint(steps) + zero, limits.min), limits.max), limits.dtype)


class Dequantize(Pointwise):
    """`(codes - zero) * scale` in f32, or with one operand the codes as they are."""

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        found = [operand.dtype for operand in operands]
        check(found[1:] in ([], [found[0], DType.f32]), f"{found} are not codes, a zero and a scale")
        return TensorType(DType.f32, common_shape([operand.shape for operand in operands]))

    def reference(self, operands: Sequence[Array], bound: Bound) -> Array:
        codes, *others = (each.astype(np.float32) for each in operands)
        return (codes - others[0]) * others[1] if others else codes


class Decode(Primitive):
    """The matrix `[depth, columns]`, from the words of its codes and then the tables of its format."""

    format: Format
    depth: int
    dtype: DType = DType.f32

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        form, columns = self.format, operands[0].shape[-1]
        valid = 0 < form.bits <= 8 and len(form.book) in (0, 4 << form.bits) and self.dtype.is_float
        check(valid and form.scales and min(form.groups) > 0 and len(form.zeros) < 2, f"{form} is malformed")
        rows = [-(-self.depth // RUN) * form.bits, *(-(-self.depth // group) for group in form.groups)]
        valid = [each.shape for each in operands] == [(n, columns) for n in rows]
        check(valid and operands[0].dtype is DType.u32, f"{', '.join(map(str, operands))} do not suit {form}")
        return TensorType(self.dtype, (self.depth, columns))

    def reference(self, operands: Sequence[Array], bound: Bound) -> Array:
        return self.format.numbers(self.depth, *operands).astype(self.dtype.numpy, copy=False)
