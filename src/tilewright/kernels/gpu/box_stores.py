"""An epilogue that runs in registers, and whose results leave as boxes of tensor maps.

Each warp stores its own rows, through two boxes of shared memory: it fills one while the other is read.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, Shape, ceil_div, minimum, ravel, unravel, variables
from tilewright.base.tensor_maps import SWIZZLE_BYTES, SWIZZLE_ROWS, TensorMap
from tilewright.ir import primitives as p
from tilewright.ir.dialects import tile
from tilewright.ir.tensor import Tensor
from tilewright.kernels.arithmetic import to_stored
from tilewright.kernels.builder import Register
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.gpu.boxes import ELEMENT_BYTES, MOST_AXES, PANEL
from tilewright.kernels.gpu.fragments import BlockProduct, BlockTiling, runs
from tilewright.kernels.gpu.machine import ACCESS_BYTES
from tilewright.kernels.group import Group
from tilewright.kernels.indexing import below, within
from tilewright.kernels.strides import probe, stride
from tilewright.kernels.values import Value
from tilewright.kernels.views import stretched

WORD_BYTES = 4
ROW_WORDS, CHUNK_WORDS = SWIZZLE_BYTES // WORD_BYTES, ACCESS_BYTES // WORD_BYTES
VERSIONS = 2
LANES = 2
"""A thread holds so many adjacent results."""


def staging_bytes(tiling: BlockTiling) -> int:
    return VERSIONS * tiling.rows * SWIZZLE_BYTES


def mapped_results(group: Group, whole: Contraction) -> dict[Tensor, TensorMap] | None:
    """With the axes column, row, and those of the batch that are longer than 1. None unless all have one."""
    if any(isinstance(tensor.primitive, p.CheckIndex) for tensor in group.epilogue):
        return None  # The epilogue also runs on the zeros past an edge, which must not count as failures.
    row, column = probe("row", whole.rows + 1), probe("column", whole.columns + 1)
    batches = [probe(f"batch{axis}", size + 1) for axis, size in enumerate(whole.batch_shape)]
    index = (*(each.expr for each in batches), *unravel(row.expr, whole.row_shape), column.expr)
    places = group.reached({whole.result: stretched(index, whole.result.shape)})
    axes = {row: whole.rows} | {a: n for a, n in zip(batches, whole.batch_shape, strict=True) if n != 1}
    maps = {}
    for binding, tensor in enumerate(group.outputs, len(group.inputs)):
        size = tensor.dtype.size
        # A store that is cut off at the end of a row still writes whole 16 bytes.
        is_whole = size in (2, 4) and whole.columns * size % ACCESS_BYTES == 0
        if tensor not in places or not is_whole or len(axes) >= MOST_AXES:
            return None
        offset = ravel(stretched(places[tensor], tensor.shape), tensor.shape)
        steps = [stride(offset, axis) or 0 for axis in axes]
        even = column.expr + sum(step * axis.expr for step, axis in zip(steps, axes, strict=True))
        if offset != even or {column, *axes} & variables(*steps):
            return None
        strides = tuple(SWIZZLE_BYTES if step == 0 else step * size for step in steps)
        if any(each % ACCESS_BYTES != 0 for each in strides):
            return None
        maps[tensor] = TensorMap(
            binding, 0, (whole.columns * (size // ELEMENT_BYTES), *axes.values()), strides, ()
        )
    return maps


class BoxStores:
    def __init__(self, group: Group, whole: Contraction, tiling: BlockTiling, thread: Dim) -> None:
        self.group, self.whole, self.instruction = group, whole, tiling.instruction
        kernel = self.kernel = group.kernel
        self.warp, self.member = unravel(thread, (tiling.row_warps, self.instruction.threads))
        self.staging = kernel.shared(DType.u32, staging_bytes(tiling) // WORD_BYTES, "results")
        self.version = Register(kernel, kernel.index(0))
        self.maps: dict[Tensor, int] = {}
        for tensor, found in (mapped_results(group, whole) or {}).items():
            self.maps[tensor] = len(kernel.tensor_maps)
            box = (PANEL, self.instruction.rows, *[1] * (len(found.sizes) - 2))
            kernel.tensor_maps.append(replace(found, box=box))
            for variable in sorted(variables(*found.sizes, *found.strides)):
                kernel.index(variable.expr)  # So that the launch's arguments are enough to encode the map.

    def finish(self, block: BlockProduct, batch: Dim, first_row: Dim, first_column: Dim) -> None:
        """The code is written for one panel of columns, and a loop moves each panel's sums there."""
        kernel, whole, totals = self.kernel, self.whole, list(block.totals.values())
        count, (row,) = PANEL // self.instruction.columns, block.rows
        panels, first_row = len(totals) // count, first_row + row
        sums = [Register(kernel, total.value) for total in totals[:count]]
        batches = [
            i for i, n in zip(unravel(batch, whole.batch_shape), whole.batch_shape, strict=True) if n != 1
        ]
        is_whole = whole.columns % block.tiling.columns == 0 or panels == 1
        needed = panels if is_whole else minimum(ceil_div(whole.columns - first_column, PANEL), panels)
        for panel in kernel.loop(needed):
            for number in range(1, panels):
                for _ in kernel.maybe(within(panel - number, 1)):
                    for register, total in zip(sums, totals[number * count :], strict=False):
                        register.value = total.value
            column = first_column + panel * PANEL
            vectors = list(self._results([each.value for each in sums], batch, first_row, column))
            for tensor in self.maps:
                parts = tensor.dtype.size // ELEMENT_BYTES
                length = len(vectors) // parts
                for part in range(parts):
                    with self._box(tensor, (column * parts + part * PANEL, first_row, *batches)) as start:
                        for down, across, words in vectors[part * length : (part + 1) * length]:
                            word = across // LANES * parts - part * ROW_WORDS
                            self._stage(start, down, word, words[tensor])

    def wait(self) -> None:
        """Shared memory must outlive the stores that read it."""
        with self.kernel.when(below(self.member, 1)):
            self.kernel.emit(tile.StoreOrderOp, tile.Named("wait"), ())

    def _results(
        self, sums: Sequence[Value], batch: Dim, first_row: Dim, first_column: Dim
    ) -> Iterator[tuple[Dim, Dim, dict[Tensor, Value]]]:
        """Each vector's row and column in the panel, and its words. Past an edge, inputs repeat."""
        kernel, group, whole = self.kernel, self.group, self.whole
        places, lane = self.instruction.result(self.member), kernel.lane(LANES)
        for number, fragment in enumerate(sums):
            for run in runs(self.instruction.result, 1, LANES):
                down, across = places[run[0]]
                across += number * self.instruction.columns
                row = self._clamped(first_row + down, whole.rows)
                column = (
                    self._clamped((first_column + across) // LANES, whole.columns // LANES) * LANES + lane
                )
                index = whole.result_index(batch, row, column)
                group.provide(whole.result, index, fragment.shuffle(run).convert(whole.dtype))
                found = group.follow({whole.result: index}, ())
                stored = {each: to_stored(group.read(each, found[each]), each.dtype) for each in self.maps}
                yield down, across, {each: v.spread(LANES).bitcast(DType.u32) for each, v in stored.items()}

    def _clamped(self, position: Dim, count: Dim) -> Dim:
        kernel = self.kernel
        if not below(position, count):
            return position
        return kernel.once(
            ("clamped", position, count),
            lambda: kernel.bind(kernel.index(position).apply("min", kernel.index(count - 1)), 0, count - 1),
        )

    def _stage(self, start: Dim, row: Dim, word: Dim, value: Value) -> None:
        kernel = self.kernel
        chunk = kernel.bind(kernel.index(word // CHUNK_WORDS) ^ kernel.index(row % SWIZZLE_ROWS), 0, 7)
        offset = start + row * ROW_WORDS + chunk * CHUNK_WORDS + word % CHUNK_WORDS
        self.staging.store_raw(offset + kernel.lane(value.lanes), value)

    @contextmanager
    def _box(self, tensor: Tensor, corner: Shape) -> Iterator[Dim]:
        """Gives where a free box starts, and stores it afterwards. The warp's first thread has its stores."""
        kernel, number, is_first = self.kernel, self.maps[tensor], below(self.member, 1)
        version = self.version.value
        self.version.value = version ^ 1
        start = (self.warp * VERSIONS + kernel.bind(version, 0, 1)) * self.instruction.rows * ROW_WORDS
        with kernel.when(is_first):
            kernel.emit(tile.StoreOrderOp, tile.Named("lag"), ())
        kernel.emit(tile.SubgroupBarrierOp, None, ())
        yield start
        kernel.emit(tile.FenceOp, None, ())
        kernel.emit(tile.SubgroupBarrierOp, None, ())
        columns, rows, *_ = kernel.tensor_maps[number].sizes
        with kernel.when(is_first):
            with kernel.when(below(corner[0], columns) + below(corner[1], rows)):
                place = [kernel.index(start), *(kernel.index(each).convert(DType.i32) for each in corner)]
                kernel.emit(tile.StoreBoxOp, tile.Count(number), [self.staging.ssa, *(v.ssa for v in place)])
            kernel.emit(tile.StoreOrderOp, tile.Named("commit"), ())
