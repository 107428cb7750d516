"""Round a constant matrix to codes, for `precision`. One that is not finite stays as it is."""

import numpy as np

from tilewright.base.dtypes import Array, DType
from tilewright.ir import primitives as p
from tilewright.ir.composites.quantised import derived
from tilewright.ir.formats import RUN, Format
from tilewright.ir.tensor import Tensor

W4 = Format(bits=4, zero=8, scales=(RUN,))
REACHES = (8.0, 7.3, 8.7)
"""How many steps from zero a group's largest weight may lie. Past 8 it is clipped, for the others' sake."""
MOST_ERROR = 0.105
"""In the relative norm. Normal weights lose 0.082 in four bits, and heavy tails lose more."""
ELEMENTS_AT_ONCE = 1 << 16


def by_column(matrix: Tensor, small_pairs: bool) -> tuple[Tensor, Tensor] | None:
    """Codes of 8 bits, and each column's scale."""
    values = matrix.op.record.weight.read()
    peaks = np.maximum(values.max(0), -values.min(0))
    if small_pairs:
        with np.errstate(all="ignore"):
            peaks = np.maximum(peaks, np.abs(values[:-1:2] + values[1::2]).max(0, initial=0))
    if not np.isfinite(peaks).all():
        return None
    scales = np.maximum(peaks / 127, np.finfo(np.float32).tiny)
    codes = derived(DType.i8, matrix.shape, lambda x: np.rint(x / scales).astype(np.int8), matrix)
    return codes, matrix.builder.constant(scales)


def in_four_bits(matrix: Tensor) -> Tensor | None:
    """None if the matrix would lose too much."""
    (depth, columns), groups = p.static(matrix.shape), _grouped(matrix.op.record.weight.read())
    count = max(ELEMENTS_AT_ONCE // (RUN * columns), 1)
    with np.errstate(all="ignore"):
        parts = [_best_scales(groups[first : first + count]) for first in range(0, len(groups), count)]
    scales, lost, whole = (np.concatenate(each) for each in zip(*parts, strict=True))
    if not lost.sum(dtype=np.float64) <= MOST_ERROR**2 * whole.sum(dtype=np.float64) < np.inf:
        return None

    def words(values: Array) -> Array:
        codes = _levels(_grouped(values), scales.astype(np.float32)) + W4.zero
        return W4.packed(codes.astype(np.uint8).reshape(-1, columns))

    packed = derived(DType.u32, (len(scales) * W4.bits, columns), words, matrix)
    return packed.apply(p.Decode(W4, depth), matrix.builder.constant(scales))


def _grouped(values: Array) -> Array:
    spare = -len(values) % RUN
    return (np.pad(values, [(0, spare), (0, 0)]) if spare else values).reshape(-1, RUN, values.shape[1])


def _levels(groups: Array, scales: Array) -> Array:
    steps = groups / np.where(scales == 0, 1, scales)[:, None]
    return np.rint(steps, out=steps).clip(-W4.zero, W4.zero - 1, out=steps)


def _best_scales(groups: Array) -> tuple[Array, Array, Array]:
    """For each group: its scale, its squared error and its squared norm.

    The largest weight takes the lowest level, which reaches furthest. Each try's scale is then fitted to the
    levels that it gave.
    """
    groups = np.ascontiguousarray(groups)
    high, low = groups.max(1), groups.min(1)
    peaks, whole = np.where(high > -low, high, low), np.einsum("gkn,gkn->gn", groups, groups)
    best, gained = np.zeros_like(peaks), np.zeros_like(peaks)
    for reach in REACHES:
        levels = _levels(groups, peaks / -reach)
        along = np.einsum("gkn,gkn->gn", groups, levels)
        scales = along / np.maximum(np.einsum("gkn,gkn->gn", levels, levels), 1)
        best, gained = np.where(scales * along >= gained, scales, best), np.maximum(scales * along, gained)
    return best.astype(DType.bf16.numpy), whole - gained, whole
