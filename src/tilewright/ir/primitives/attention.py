"""Attention, as one kernel computes it."""

import math
from collections.abc import Sequence

import numpy as np

from tilewright.base.dtypes import Array, DType
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import Dim, Shape
from tilewright.ir.primitives.base import Anchor, Bound, Standalone, check, widened
from tilewright.ir.primitives.products import Contract


class Attend(Anchor):
    """The softmax of the left operand along its last axis, in the type of the right one, times that."""

    dtype: DType
    tf32: bool = False
    nan_to_zero: bool = False
    """Whether a row whose softmax is NaN, as that of all -inf is, counts as zeros."""
    hidden_to_zero: bool = False
    """Whether only a row of all -inf does."""
    band: Shape = ()
    """The least and the most of `key - query` that its mask lets through, if those are known."""
    ceiling: float = -math.inf
    slope: float = 0.0
    """Outside the band, a score is at most `ceiling + slope * abs(product of query and key)`."""
    stores_keys: bool = False
    """Whether keys and values that have to be computed are stored first."""

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        scores, values = operands
        check(scores.dtype.is_float and values.dtype.is_float, "attention takes floats")
        return Contract(1, self.dtype).infer([TensorType(values.dtype, scores.shape), values])

    def reference(self, operands: Sequence[Array], bound: Bound) -> Array:
        scores, values = widened(operands[0]), operands[1]
        powers = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
        weights = powers / powers.sum(-1, keepdims=True)
        if self.hidden_to_zero:
            weights = np.where((scores == -np.inf).all(-1, keepdims=True), 0, weights)
        weights = np.nan_to_num(weights) if self.nan_to_zero else weights
        return Contract(1, self.dtype).reference([weights.astype(values.dtype), values], bound)

    def flops(self, operands: Sequence[TensorType], result: TensorType) -> Dim:
        return 2 * result.count * operands[1].shape[-2]


class AttendToCache(Standalone):
    """Causal attention in f32, with no scale, of queries that belong to the last keys.

    It takes queries `[batch, count, heads, size]`, keys and values `[batch, fewer heads, total, size]`, and
    each sequence's first key, an i64. What lies before that may be anything.
    """

    window: int = 0
    """If not 0, a query sees no more keys than this."""
    pieces: Dim = 0
    """If not 0, each query's keys are cut evenly, and the result is `[.., heads, pieces, size + 2]`: values
    weighed by `exp(score - peak)`, that peak, and the sum of the weights. Only a `count` of 1 may have more
    than one."""

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        queries, keys, values, firsts = operands
        (batch, _, heads, size), (_, shared, total, _) = queries.shape, keys.shape
        valid = keys == values == TensorType(DType.f32, (batch, shared, total, size)) and heads % shared == 0
        valid &= queries.dtype is DType.f32 and firsts == TensorType(DType.i64, (batch,))
        check(valid, f"{queries} cannot attend to {keys} and {values} from {firsts}")
        in_pieces = TensorType(DType.f32, (*queries.shape[:3], self.pieces, size + 2))
        return in_pieces if self.pieces != 0 else queries

    def reference(self, operands: Sequence[Array], bound: Bound) -> Array:
        (queries, keys, values, firsts), pieces = operands, max(bound([self.pieces])[0], 1)
        (_, count, heads, size), (_, shared, total, _) = queries.shape, keys.shape
        parts = np.zeros((*queries.shape[:3], pieces, size + 2), np.float32)
        for batch, position, piece in np.ndindex(len(queries), count, pieces):
            high = total - count + position + 1
            low = min(max(firsts[batch], high - self.window if self.window else 0, 0), high)
            seen = slice(*(low + (high - low) * edge // pieces for edge in (piece, piece + 1)))
            scores = queries[batch, position].reshape(shared, -1, size) @ keys[batch, :, seen].swapaxes(1, 2)
            peaks = scores.max(-1, keepdims=True, initial=-np.inf)
            weights = np.exp(scores - peaks)
            columns = weights @ values[batch, :, seen], peaks, weights.sum(-1, keepdims=True)
            parts[batch, position, :, piece] = np.concatenate(columns, -1).reshape(heads, -1)
        return parts if self.pieces != 0 else parts[..., 0, :size] / parts[..., 0, -1:]

    def flops(self, operands: Sequence[TensorType], result: TensorType) -> Dim:
        """As if every query saw every key."""
        return 4 * operands[0].count * operands[1].shape[2]
