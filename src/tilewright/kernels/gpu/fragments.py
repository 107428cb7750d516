"""A workgroup's share of a product, held in its warps' registers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, ceil_div, evaluate, product, unravel
from tilewright.ir.dialects import tile
from tilewright.kernels.builder import KernelBuilder, Register
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.gpu.machine import Layout, MatrixInstruction, vector_width
from tilewright.kernels.gpu.tiles import SharedTile, TileLayout
from tilewright.kernels.group import Group
from tilewright.kernels.indexing import below, within
from tilewright.kernels.values import Value

SUMS_PADDING = 8
"""Words after each row of sums, so that the rows that a warp stores at once lie in different banks."""


@dataclass(frozen=True)
class BlockTiling:
    """A block of `rows` by `columns` results, cut among a grid of warps and then into instructions."""

    instruction: MatrixInstruction
    rows: int
    columns: int
    row_warps: int
    column_warps: int
    slabs: int = 1
    """The results leave through shared memory in this many ranges of columns."""

    @property
    def threads(self) -> int:
        return self.row_warps * self.column_warps * self.instruction.threads

    @property
    def row_steps(self) -> int:
        return self.rows // self.row_warps // self.instruction.rows

    @property
    def column_steps(self) -> int:
        return self.columns // self.column_warps // self.instruction.columns

    @property
    def sums_bytes(self) -> int:
        return self.rows * (self.columns // self.slabs + SUMS_PADDING) * self.instruction.total.size

    @property
    def accumulator_registers(self) -> int:
        return self.rows * self.columns // self.threads * self.instruction.total.size // 4

    @property
    def fragment_registers(self) -> int:
        instruction = self.instruction
        elements = self.row_steps * len(instruction.left(0)) + self.column_steps * len(instruction.right(0))
        return elements * instruction.operand.size // 4


def shared_tile(kernel: KernelBuilder, layout: TileLayout, name: str) -> SharedTile:
    return SharedTile(layout, kernel.shared(layout.dtype, layout.extent * layout.depth, name))


def runs(layout: Layout, axis: int, longest: int) -> list[list[int]]:
    """A fragment's elements by number, in equal runs that are adjacent along one axis of the matrix."""
    places = [(evaluate(first, {}), evaluate(second, {})) for first, second in layout(0)]
    length = longest
    while True:
        found: dict[tuple[int, int], list[int]] = {}
        for number, place in sorted(enumerate(places), key=lambda item: item[1][axis]):
            found.setdefault((place[1 - axis], place[axis] // length), []).append(number)
        if all(len(run) == length for run in found.values()):
            return sorted(found.values())
        length //= 2


class BlockProduct:
    sums_phase = 1
    """The sums take the place of the operands' tiles."""

    def __init__(self, kernel: KernelBuilder, tiling: BlockTiling, thread: Dim) -> None:
        self.kernel, self.tiling, self.thread = kernel, tiling, thread
        instruction = self.instruction = tiling.instruction
        grid = tiling.row_warps, tiling.column_warps, instruction.threads
        row_warp, column_warp, self.member = (
            kernel.once(("warp", part), lambda: kernel.bind(kernel.index(part), 0, size - 1))  # noqa: B023
            for part, size in zip(unravel(thread, grid), grid, strict=True)
        )
        self.rows = [(row_warp * tiling.row_steps + n) * instruction.rows for n in range(tiling.row_steps)]
        steps = range(tiling.column_steps)
        if tiling.slabs > 1:  # Each warp has a share of each slab.
            self.columns = [(n * tiling.column_warps + column_warp) * instruction.columns for n in steps]
        else:
            self.columns = [(column_warp * tiling.column_steps + n) * instruction.columns for n in steps]
        zero = kernel.constant(0, instruction.total, len(instruction.result(0)))
        self.totals = {(row, column): Register(kernel, zero) for row in self.rows for column in self.columns}

    def load_left(self, source: SharedTile, depth: Dim) -> list[Value]:
        return [self._fragment(source, self.instruction.left, row, depth) for row in self.rows]

    def load_right(self, source: SharedTile, depth: Dim) -> list[Value]:
        return [self._fragment(source, self.instruction.right, column, depth) for column in self.columns]

    def _fragment(self, source: SharedTile, layout: Layout, position: Dim, depth: Dim) -> Value:
        kernel, inner = self.kernel, source.layout.depth_is_inner
        if self.instruction.loads_matrices and (inner or source.layout.dtype.size == 2):
            return self._load_matrices(source, layout, position, depth)
        places, parts = layout(self.member), runs(layout, int(inner), source.layout.chunk)
        lane, loaded = kernel.lane(len(parts[0])), []
        for first, *_ in parts:
            across, down = position + places[first][0], depth + places[first][1]
            offset = source.offset(across, down + lane) if inner else source.offset(across + lane, down)
            loaded.append(source.buffer.load_raw(offset))
        order = [number for run in parts for number in run]
        return loaded[0].shuffle([order.index(number) for number in range(len(order))], *loaded[1:])

    def _load_matrices(self, source: SharedTile, layout: Layout, position: Dim, depth: Dim) -> Value:
        """Each of the fragment's four words is a matrix, whose rows eight threads point to."""
        kernel, dtype, member = self.kernel, source.layout.dtype, self.member
        _, second, third, _ = layout(0)[:: 4 // dtype.size]
        across, down = (member // 8 % 2 * a + member // 16 * b for a, b in zip(second, third, strict=True))
        if source.layout.depth_is_inner:
            offset, name = source.offset(position + across + member % 8, depth + down), "plain"
        else:
            offset, name = source.offset(position + across, depth + down + member % 8), "transposed"
        operands = [source.buffer.ssa, kernel.index(offset).ssa]
        (words,) = kernel.emit(tile.LoadMatricesOp, tile.Named(name), operands, tile.value_type(DType.u32, 4))
        return Value(words, DType.u32, 4, kernel).bitcast(dtype)

    def multiply(self, lefts: Sequence[Value], rights: Sequence[Value]) -> None:
        name = tile.Named(self.instruction.name)
        for row, left in zip(self.rows, lefts, strict=True):
            for column, right in zip(self.columns, rights, strict=True):
                total = self.totals[row, column]
                before = total.value
                total.value = self.kernel.pure(
                    tile.MultiplyOp, name, [left, right, before], before.dtype, before.lanes
                )

    def multiply_tiles(self, left: SharedTile | Sequence[Value], right: SharedTile) -> None:
        """A warp with one step of rows may hold the left operand as a fragment for each step of depth."""
        for step, depth in enumerate(range(0, right.layout.depth, self.instruction.depth)):
            lefts = self.load_left(left, depth) if isinstance(left, SharedTile) else [left[step]]
            self.multiply(lefts, self.load_right(right, depth))

    def _runs(self, row: Dim, column: Dim, longest: int) -> Iterator[tuple[Dim, Dim, list[int]]]:
        places = self.instruction.result(self.member)
        for run in runs(self.instruction.result, 1, longest):
            down, across = places[run[0]]
            yield row + down, column + across + self.kernel.lane(len(run)), run

    def results(self, longest: int = 4, slab: int | None = None) -> Iterator[tuple[Dim, Dim, Value]]:
        """The row, the columns and the values of each of this thread's vectors of results."""
        for (row, column), total in self.totals.items():
            if slab in (None, self.columns.index(column) * self.tiling.slabs // len(self.columns)):
                value = total.value
                for down, across, run in self._runs(row, column, longest):
                    yield down, across, value.shuffle(run)

    def fragments(self, vectors: Mapping[tuple[Dim, Dim], Value], longest: int) -> Iterator[Value]:
        """Put vectors that lie as those of `results` do back together."""
        for place in self.totals:
            parts = list(self._runs(*place, longest))
            order = [number for _, _, run in parts for number in run]
            first, *others = (vectors[row, column] for row, column, _ in parts)
            yield first.shuffle([order.index(number) for number in range(len(order))], *others)

    def finish(self, group: Group, whole: Contraction, batch: Dim, first_row: Dim, first_column: Dim) -> None:
        """The sums pass through shared memory, so that the epilogue is a loop with wide, coalesced stores."""
        kernel, tiling = self.kernel, self.tiling
        width = tiling.columns // tiling.slabs
        stride = width + SUMS_PADDING
        sums = kernel.shared(self.instruction.total, tiling.rows * stride, "sums", self.sums_phase)
        lanes = max(vector_width(whole.columns, output.dtype) for output in group.outputs)
        shape, vectors, lane = (tiling.rows, width // lanes), whole.columns // lanes, kernel.lane(lanes)
        for slab in kernel.loop(tiling.slabs):
            kernel.barrier()
            for number in range(tiling.slabs):
                with kernel.when(within(slab - number, 1)):
                    for row, column, value in self.results(slab=number):
                        sums.store(row * stride + column - number * width, value)
            kernel.barrier()
            first_vector = (first_column + slab * width) // lanes
            for turn in kernel.loop(ceil_div(product(shape), tiling.threads)):
                row, vector = unravel(turn * tiling.threads + self.thread, shape)
                inside = below(row, tiling.rows) + below(first_row + row, whole.rows)
                with kernel.when(inside + below(first_vector + vector, vectors)):
                    column = kernel.narrowed(first_vector + vector, vectors) * lanes + lane
                    index = whole.result_index(batch, kernel.narrowed(first_row + row, whole.rows), column)
                    value = sums.load(row * stride + vector * lanes + lane)
                    group.provide(whole.result, index, value.convert(whole.dtype))
                    group.finish({whole.result: index})
