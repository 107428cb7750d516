"""The tiles of keys that a block of queries can see, and whether the others have any weight after all."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, ceil_div, maximum, minimum
from tilewright.kernels.arithmetic import fold_lanes
from tilewright.kernels.attention import Attention, larger
from tilewright.kernels.builder import Register
from tilewright.kernels.gpu.fragments import BlockTiling
from tilewright.kernels.gpu.teams import across_team
from tilewright.kernels.gpu.tiles import Matrices, SharedTile
from tilewright.kernels.indexing import below
from tilewright.kernels.values import Value

UNDERFLOW = 104
"""`exp` of minus this is 0 in f32."""
VOTE_BYTES = 128


class SeenTiles:
    """Of all `total` tiles, `count` from `first` on."""

    def __init__(self, attention: Attention, tiling: BlockTiling, batch: Dim, first_row: Dim) -> None:
        self.attention, self.tiling, self.batch, self.first_row = attention, tiling, batch, first_row
        kernel = self.kernel = attention.group.kernel
        self.first: Dim = 0
        self.count = self.total = ceil_div(attention.mix.depth, tiling.columns)
        if attention.how.band:
            (least, most), end_row = attention.how.band, minimum(first_row + tiling.rows, attention.mix.rows)
            first = minimum(maximum(first_row + least, 0) // tiling.columns, self.total)
            count = maximum(minimum(ceil_div(end_row + most, tiling.columns), self.total) - first, 0)
            self.first, self.count = (
                each if isinstance(each, int) else kernel.bind(kernel.index(each), 0, self.total)
                for each in (first, count)
            )

    @property
    def is_final(self) -> bool:
        """Whether the others have no weight whatever the inputs."""
        return self.attention.how.ceiling == -math.inf

    def tile(self, turn: Dim) -> Dim:
        """The hidden ones come after the last that is seen, and go on from the very first."""
        if self.first == 0:
            return self.kernel.narrowed(turn, self.total)
        step, total = self.kernel.index(self.first + turn), self.kernel.index(self.total)
        return self.kernel.bind((step < total).select(step, step - total), 0, self.total - 1)

    def count_left(self, peaks: Mapping[Dim, Register], q: SharedTile, thread: Dim) -> Value:
        """After those that are seen: none if a finite mask keeps the others far below every row's peak.

        It does not in a row that it hides altogether, or where a product is as large as the mask.
        """
        kernel, how, depths = self.kernel, self.attention.how, []
        for row, peak in peaks.items():
            exists = kernel.mask(below(self.first_row + row, self.attention.mix.rows))
            depths.append(exists.select(-peak.value, -math.inf) if exists else -peak.value)
        sizes = (
            [self._query_length(q, thread), self._largest_hidden(q.layout.depth, thread)] if how.slope else []
        )
        depth, *sizes = self._largest_of_all([reduce(larger, depths), *sizes], thread)
        gap = depth + sizes[0] * sizes[1] * how.slope if sizes else depth
        highest = -max(how.ceiling, -float(2**127)) - UNDERFLOW
        return (gap < highest).select(kernel.index(0), kernel.index(self.total - self.count))

    def _query_length(self, q: SharedTile, thread: Dim) -> Value:
        """The sum of the sizes of one query's elements."""
        kernel, layout, row = self.kernel, q.layout, thread % self.tiling.rows
        lanes = layout.chunk if layout.depth_is_inner else 1
        length = Register(kernel, kernel.constant(0, DType.f32))
        for step in kernel.loop(layout.depth // lanes):
            sizes = abs(q.buffer.load(q.offset(row, step * lanes + kernel.lane(lanes))))
            length.value += fold_lanes(Value.__add__, sizes)
        exists = kernel.mask(below(self.first_row + row, self.attention.mix.rows))
        return exists.select(length.value, 0) if exists else length.value

    def _largest_hidden(self, head: int, thread: Dim) -> Value:
        """Of the elements of the hidden keys that this thread looks at."""
        kernel, group, keys = self.kernel, self.attention.group, self.tiling.columns
        source = Matrices.right(group, self.attention.scores)
        layout = source.layout(self.tiling.instruction, keys, head)
        largest, chunks = Register(kernel, kernel.constant(0, DType.f32)), keys * layout.depth // layout.chunk
        for turn in kernel.loop(self.total - self.count):
            first = self.tile(self.count + turn) * keys
            for start in range(0, chunks, kernel.threads):
                outer, inner = (start + thread) // layout.row_chunks, (start + thread) % layout.row_chunks
                inner = inner * layout.chunk + kernel.lane(layout.chunk)
                key, depth = (first + outer, inner) if layout.depth_is_inner else (first + inner, outer)
                guard = below(key, source.extent) + below(depth, source.depth)
                sizes = abs(group.read(source.tensor, source.index(self.batch, key, depth), guard))
                sizes = kernel.masked(guard, sizes, 0)
                for lane in range(sizes.lanes):
                    largest.value = larger(largest.value, sizes.shuffle([lane]))
        return largest.value

    def _largest_of_all(self, values: Sequence[Value], thread: Dim) -> list[Value]:
        """Each value's, over the workgroup."""
        kernel, warp = self.kernel, self.tiling.instruction.threads
        warps = kernel.threads // warp
        votes = kernel.shared(DType.f32, len(values) * warps, "votes")
        for number, value in enumerate(values):
            value = across_team(larger, value, warp)
            with kernel.when(below(thread % warp, 1)):
                votes.store(number * warps + thread // warp, value)
        kernel.barrier()
        return [
            reduce(larger, (votes.load(number * warps + each) for each in range(warps)))
            for number in range(len(values))
        ]
