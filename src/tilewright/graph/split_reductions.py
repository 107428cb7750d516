"""Reduce in two steps where one would leave threads idle, or walk down long columns.

The first step takes chunks, which stay in the cache. For a normalisation it takes each chunk's own mean and
deviations, so that the mean, its correction and the variance together read the tensor once.
"""

from dataclasses import dataclass
from functools import cache, reduce
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tilewright.base.symbolic import TYPICAL_SIZE, Dim, Shape, at_most, ceil_div, estimate, product, variables
from tilewright.graph.matching import long_axes
from tilewright.graph.rewriting import rewrite
from tilewright.ir import primitives as p
from tilewright.ir.composites import positions_along, where
from tilewright.ir.tensor import Tensor, elementwise

COLUMN_CHUNK = 64
ROW_CHUNK = 4096
LEAST_CHUNKS = 4
FEW_ROWS = 4
SHORT_RUN = 64
GPU_CHUNK = 1024
GPU_LONG_ROW = 8192
"""A workgroup reads a shorter row in about the time that a second launch would take."""
GPU_FEW_COLUMNS = 32


class _Cut(NamedTuple):
    """The axes `start..end` are all reduced, and together are cut into chunks."""

    shape: Shape
    start: int
    end: int
    chunk: int

    @property
    def length(self) -> Dim:
        return product(self.shape[self.start : self.end])

    def chunked(self, x: Tensor, fill: float) -> Tensor:
        """As `[outer, chunks, chunk, inner]`."""
        outer, inner = product(self.shape[: self.start]), product(self.shape[self.end :])
        chunks = ceil_div(self.length, self.chunk)
        padded = x.reshape((outer, self.length, inner)).pad(
            (0, 0, 0), (0, chunks * self.chunk - self.length, 0), fill
        )
        return padded.apply(p.Reshape((outer, chunks, self.chunk, inner)))

    def unfolded(self, parts: Tensor) -> Tensor:
        """A value for each chunk, in the rank of the whole."""
        middle = (parts.shape[1], *[1] * (self.end - self.start - 1))
        if parts.shape[::3] == (1, 1):
            return parts.reshape((*[1] * self.start, *middle, *[1] * (len(self.shape) - self.end)))
        return parts.reshape((*self.shape[: self.start], *middle, *self.shape[self.end :]))


class _Moments(NamedTuple):
    """Of each chunk. The last two are sums of deviations from its own mean, and of their squares."""

    length: Tensor
    total: Tensor
    mean: Tensor
    first: Tensor
    second: Tensor


@dataclass(frozen=True)
class SplitReductions(ModulePass):
    name = "graph-split-reductions"

    threads: int = 8
    multiprocessors: int = 0

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        moments, done = cache(_moments), set[Tensor]()
        sums: dict[Tensor, tuple[Tensor, p.Reduce]] = {}

        def reduced(x: Tensor, reduction: p.Reduce) -> Tensor:
            done.add(result := x.apply(reduction))
            return result

        def rule(total: Tensor) -> Tensor | None:
            reduction = total.primitive
            if not isinstance(reduction, p.Reduce) or total in done:
                return None
            if not (cut := _cut(total, self.threads, self.multiprocessors)):
                return None
            (source,) = total.operands
            is_sum = reduction.kind == "add" and source.dtype.is_float and source.dtype.size >= 4
            x, centres, is_squared = _deviation(source, reduction)
            if (
                is_sum
                and centres
                and _is_mean(centres[0], (x, reduction), sums)
                and total.op.parent is centres[0].op.parent
            ):
                each = moments(x, cut, total.op.parent)
                gap = reduce(Tensor.__sub__, centres, each.mean)
                shift = each.length * gap
                result = reduced(
                    each.second + gap * (2 * each.first + shift) if is_squared else each.first + shift,
                    reduction,
                )
            elif is_sum:
                result = reduced(moments(source, cut, total.op.parent).total, reduction)
                sums[result] = source, reduction
            else:
                wide = source.cast(source.dtype.computed_as)
                parts = reduced(
                    cut.chunked(wide, reduction.identity(wide.dtype)), p.Reduce(reduction.kind, (2,))
                )
                result = reduced(cut.unfolded(parts), reduction).cast(total.dtype)
            return result

        rewrite(op, rule)


def _cut(total: Tensor, threads: int, multiprocessors: int) -> _Cut | None:
    (source,), axes = total.operands, total.op.record.axes
    shape, long = source.shape, long_axes(source)
    if 0 in shape or not (reduced := [axis for axis in long if axis in axes]) or _is_windowed(source):
        return None
    end = next((axis for axis in long if axis > reduced[0] and axis not in axes), len(shape))
    if multiprocessors and at_most(product(shape[end:]), GPU_FEW_COLUMNS - 1):
        cut = _Cut(shape, reduced[0], end, GPU_CHUNK)
        return _for_workgroups(cut, product(total.shape[:end]), multiprocessors)
    if end == len(shape):
        chunk, suits = ROW_CHUNK, at_most(total.type.count, min(max(threads // 2, 1), FEW_ROWS))
    else:
        chunk, suits = COLUMN_CHUNK, long[-1] not in axes or at_most(shape[long[-1]], SHORT_RUN)
    cut = _Cut(shape, reduced[0], end, chunk)
    is_short = at_most(cut.length, LEAST_CHUNKS * chunk - 1) or (
        chunk == ROW_CHUNK and estimate(cut.length) < 64
    )
    return cut if suits and not is_short else None


def _for_workgroups(cut: _Cut, rows: Dim, multiprocessors: int) -> _Cut | None:
    """A GPU's workgroup takes a row, so rows are cut if they may be both few and long."""
    if at_most(cut.length, GPU_LONG_ROW - 1) or at_most(multiprocessors, rows):
        return None
    if not at_most(GPU_LONG_ROW, cut.length):
        is_likely = estimate(rows) <= max(multiprocessors, TYPICAL_SIZE) and estimate(cut.length) >= 64
        return cut if is_likely and not variables(rows) & variables(cut.length) else None
    is_ample = at_most(4 * multiprocessors * ROW_CHUNK, rows * cut.length)
    return cut._replace(chunk=ROW_CHUNK) if is_ample else cut


def _is_windowed(x: Tensor) -> bool:
    while isinstance(x.primitive, p.Pointwise | p.Slice | p.Reshape | p.Broadcast):
        x = max(x.operands, key=lambda each: (each.shape == x.shape, not each.is_constant))
    return isinstance(x.primitive, p.Window)


def _deviation(source: Tensor, reduction: p.Reduce) -> tuple[Tensor, list[Tensor], bool]:
    """What is left once the values that are the same all along a row are taken off, and those values."""
    operands, centres = source.operands, list[Tensor]()
    is_squared = source.primitive == p.Elementwise("mul") and operands[0] == operands[1]
    x = operands[0] if is_squared else source
    while x.primitive == p.Elementwise("sub") and x.operands[0].shape == x.shape:
        rest, centre = x.operands
        if centre.shape != reduction.infer([x.type]).shape:
            break
        x, centres = rest, [centre, *centres]
    return x, centres, is_squared


def _is_mean(
    centre: Tensor, of: tuple[Tensor, p.Reduce], sums: dict[Tensor, tuple[Tensor, p.Reduce]]
) -> bool:
    """Around any other centre, an infinity in a chunk would give NaN where the sum is infinite."""
    is_scaled = centre.primitive in (p.Elementwise("div"), p.Elementwise("mul"))
    return is_scaled and sums.get(centre.operands[0]) == of


def _moments(x: Tensor, cut: _Cut, block: object) -> _Moments:
    """The block is only for the cache: what is built in one cannot be read in another."""
    chunks = cut.chunked(x, 0)
    left = cut.length - positions_along(chunks, 1) * cut.chunk
    is_whole = cut.length % cut.chunk == 0
    count = (
        x.builder.scalar(cut.chunk, left.dtype) if is_whole else elementwise("min", left, cut.chunk)
    ).cast(x.dtype)
    total = chunks.reduce("add", [2])
    mean = total / count
    deviations = chunks - mean if is_whole else where(positions_along(chunks, 2) < left, chunks - mean, 0)
    sums = total, mean, deviations.reduce("add", [2]), (deviations * deviations).reduce("add", [2])
    return _Moments(count if is_whole else cut.unfolded(count), *map(cut.unfolded, sums))
