"""Matrix products and convolutions."""

import math
from collections.abc import Sequence

import numpy as np

from tilewright.base.dtypes import Array, DType
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import Dim, product
from tilewright.ir.primitives.base import Anchor, Bound, check, common_shape
from tilewright.ir.primitives.views import Window


class Contract(Anchor):
    """`[batch.., rows.., depth..]` times `[batch.., depth, columns]` gives `[batch.., rows.., columns]`.

    The left operand's last `depth_axes` axes count as one. Batch axes of size 1 stretch. Products and
    sums are taken in `dtype.computed_as`. With `tf32`, a target may round f32 operands to that.
    """

    depth_axes: int
    dtype: DType
    tf32: bool = False
    small_pairs: bool = False
    """Whether the right operand's steps 2k and 2k + 1, times any two u8, always sum to an i16."""

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        left, right = operands
        batch_axes, split = len(right.shape) - 2, len(left.shape) - self.depth_axes
        valid = 0 <= batch_axes <= split < len(left.shape) and product(left.shape[split:]) == right.shape[-2]
        mixes_signs = {left.dtype, right.dtype} == {DType.i8, DType.u8}
        valid &= mixes_signs or left.dtype is right.dtype is not DType.bool
        check(valid, f"cannot multiply {left} by {right}")
        batch = common_shape([left.shape[:batch_axes], right.shape[:batch_axes]])
        return TensorType(self.dtype, (*batch, *left.shape[batch_axes:split], right.shape[-1]))

    def reference(self, operands: Sequence[Array], bound: Bound) -> Array:
        # f64 holds the sums of bytes, and NumPy is faster with it.
        is_small = self.dtype is DType.i32 and operands[0].itemsize == 1
        sums = np.dtype(np.float64) if is_small else self.dtype.computed_as.numpy
        left, right = (operand.astype(sums, copy=False) for operand in operands)
        batch_axes = right.ndim - 2
        rows = left.shape[batch_axes : -self.depth_axes]
        result = left.reshape(*left.shape[:batch_axes], math.prod(rows), right.shape[-2]) @ right
        result = result.astype(np.int64) if is_small else result
        return np.asarray(result.reshape(*result.shape[:-2], *rows, right.shape[-1]), self.dtype.numpy)

    def flops(self, operands: Sequence[TensorType], result: TensorType) -> Dim:
        return 2 * result.count * operands[1].shape[-2]


class Winograd(Anchor):
    """A 3x3 convolution of `[batch, y, x, channels]`, in tiles of `size` by `size` results.

    The other operands are `transform_filters` and `channel_weights` of the filters. The
    input is padded to whole tiles, and the results are cropped to `height` by `width`.
    """

    size: int
    height: Dim
    width: Dim
    rereads = True

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        x, filters, weights = operands
        batch, _, _, channels = x.shape
        suits = (*filters.shape[:-1], *weights.shape) == (((self.size + 2) ** 2 + 9) * channels, channels)
        check(suits, f"{filters} and {weights} do not suit {x}")
        return TensorType(x.dtype, (batch, self.height, self.width, filters.shape[-1]))

    def reference(self, operands: Sequence[Array], bound: Bound) -> Array:
        (x, filters, _), (height, width) = operands, bound([self.height, self.width])
        taps = Window(1, (3, 3), (1, 1), (1, 1)).reference([x], bound)[:, :height, :width]
        return Contract(3, DType.f32).reference([taps, filters[-9 * x.shape[-1] :]], bound)

    def flops(self, operands: Sequence[TensorType], result: TensorType) -> Dim:
        """As many as direct convolution would take."""
        return 18 * result.count * operands[0].shape[-1]
