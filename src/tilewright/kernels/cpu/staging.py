"""Give the micro-kernel its operands: in place where their layout suits, otherwise through scratch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import (
    Dim,
    Shape,
    ceil_div,
    product,
    ravel,
    round_up,
    substitute,
    unravel,
    variables,
)
from tilewright.ir.tensor import Tensor
from tilewright.kernels.arithmetic import to_stored
from tilewright.kernels.builder import Buffer, KernelBuilder
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.cpu.loops import vector_axes
from tilewright.kernels.cpu.microkernels import LINE_BYTES, Matrix, Tile, transpose_square
from tilewright.kernels.group import Group
from tilewright.kernels.indexing import below
from tilewright.kernels.strides import probe, stride
from tilewright.kernels.values import Value, joined

IndexOf = Callable[[Dim, Dim], Shape]
"""The index in a tensor of a matrix's row and column."""


def in_place(
    group: Group, tensor: Tensor, index_of: IndexOf, rows: Dim, columns: Dim, transposed: bool = False
) -> Matrix | None:
    """The matrix where it lies, if its rows, or else its columns, are contiguous and evenly spaced."""
    found = _spacing(group, tensor, index_of, rows, columns, transposed)
    return found and Matrix(found[0].view(found[1]), *found[2:])


def _spacing(
    group: Group, tensor: Tensor, index_of: IndexOf, rows: Dim, columns: Dim, transposed: bool
) -> tuple[Buffer, Dim, Dim, Dim] | None:
    row, column = probe("row", rows), probe("column", columns)
    found = group.locate(tensor, index_of(row.expr, column.expr))
    if found is None or found.guard:
        return None
    buffer, offset, _ = found
    spacing, step = stride(offset, row), stride(offset, column)
    if spacing is None or step is None or {row, column} & variables(spacing, step):
        return None
    if step != 1 and not (transposed and spacing == 1):
        return None
    return buffer, substitute(offset, {"%row": 0, "%column": 0}), spacing, step


@contextmanager
def once_for(kernel: KernelBuilder, number: Dim) -> Iterator[None]:
    """Skip the block if this worker last ran it for the same number. A kernel may name only one."""

    def is_new() -> Value:
        staged, wanted = kernel.special_buffer("scratch", DType.i64), kernel.index(number + 1)
        last = staged.load(0)
        staged.store(0, wanted)
        return ~last.equals(wanted)

    with kernel.when(kernel.once((once_for, number), is_new)):
        yield


def is_left_in_place(group: Group, whole: Contraction, tile: Tile) -> bool:
    index = partial(whole.left_index, probe("batch", whole.batches).expr)
    suits = whole.left.dtype is tile.instruction.left or (
        tile.interleave == 1 and not whole.left.dtype.is_float
    )
    suits &= whole.depth % tile.multiple == 0 and not tile.instruction.is_matrix
    return suits and bool(_spacing(group, whole.left, index, whole.rows, whole.depth, tile.interleave == 1))


def has_contiguous_rows(group: Group, whole: Contraction) -> bool:
    index = partial(whole.left_index, probe("batch", whole.batches).expr)
    return bool(_spacing(group, whole.left, index, whole.rows, whole.depth, False))


def left_rows(
    group: Group,
    whole: Contraction,
    batch: Dim,
    first: Dim,
    rows: Dim,
    most_rows: int,
    tile: Tile,
    block_number: Dim | None = None,
    always_stage: bool = False,
) -> Matrix:
    """A block of the left operand. With a number, it is staged once for all workgroups that name it."""
    kernel, index = group.kernel, partial(whole.left_index, batch)
    lanes, dtype = tile.lanes, tile.instruction.left
    may_stay = not always_stage and is_left_in_place(group, whole, tile)
    if may_stay and (matrix := in_place(group, whole.left, index, whole.rows, whole.depth, True)):
        return matrix.below(first)
    if whole.left.dtype is dtype and group.is_stored(whole.left):
        lanes *= max(4 // dtype.size, 1)
    spacing = staged_stride(round_up(whole.depth, tile.multiple), max(lanes, tile.multiple), dtype)
    block = Matrix(kernel.scratch(dtype, most_rows * spacing), spacing)
    with nullcontext() if block_number is None else once_for(kernel, block_number):
        stage_rows(
            group,
            whole.left,
            lambda row, depth: index(first + row, depth),
            rows,
            whole.depth_shape,
            block,
            lanes,
        )
        for row in kernel.loop(rows) if whole.depth % tile.multiple != 0 else ():
            end = row * spacing + whole.depth + kernel.lane(tile.multiple)
            block.buffer.store(end, kernel.constant(0, dtype.computed_as))
    return block


def stage_rows(
    group: Group,
    tensor: Tensor,
    index_of: Callable[[Dim, Shape], Shape],
    rows: Dim,
    row_shape: Shape,
    target: Matrix,
    lanes: int,
) -> None:
    """Compute rows into scratch. A vector's spare lanes spill into what is written next, or into padding."""
    kernel, dtype = group.kernel, target.buffer.dtype
    any_row = probe("row", rows).expr
    axis = vector_axes(
        row_shape, lanes, lambda i, at: group.scattered_reads(tensor, index_of(any_row, i), at)
    )
    outer_shape, inner_shape = row_shape[:axis], row_shape[axis:]
    for row in kernel.loop(rows):
        for outer in kernel.loops(outer_shape):
            start = row * target.stride + ravel(outer, outer_shape) * product(inner_shape)
            for position, guard in kernel.vector_loop(product(inner_shape), lanes):
                value = group.read(tensor, index_of(row, outer + unravel(position, inner_shape)), guard)
                target.buffer.store(start + position, value.convert(dtype.computed_as))


def staged_stride(columns: Dim, lanes: int, dtype: DType) -> Dim:
    """Room for a spare vector, and an odd number of lines, so that rows fall in different cache sets."""
    line = LINE_BYTES // dtype.size
    return round_up(columns + lanes - 1 + line, 2 * line) - line


def interleaved(values: Sequence[Value]) -> Value:
    """A word for each lane, of its elements in order."""
    if len(values) == 1:
        return values[0]
    bits = values[0].dtype.bits
    words = (each.bitcast(DType[f"u{bits}"]).convert(DType[f"u{bits * len(values)}"]) for each in values)
    return joined((word << n * bits for n, word in enumerate(words)))


def stage_panel(
    group: Group,
    tensor: Tensor,
    index_of: IndexOf,
    rows: Dim,
    columns: Dim,
    target: Matrix,
    tile: Tile,
    ahead: int = 0,
) -> None:
    """Compute a panel into scratch, filling it out with zeros to the target's width and the tile's multiple.

    The target needs room for a whole number of squares: a transposed source is read a square at a time.
    Each read prefetches what lies `ahead` rows on, since the hardware follows no such short runs.
    """
    kernel, dtype, lanes, together = group.kernel, target.buffer.dtype, tile.lanes, tile.interleave
    lane, row, column = kernel.lane(lanes), probe("row", rows), probe("column", columns)
    index = index_of(row.expr, column.expr)
    transposed = group.scattered_reads(tensor, index, row) < group.scattered_reads(tensor, index, column)
    words = target.buffer.view(0, DType[f"u{dtype.bits * together}"]) if together > 1 else target.buffer
    height, width = round_up(rows, tile.multiple) // together, target.stride // together

    found = group.locate(tensor, index) if ahead else None
    spacing = found and stride(found.offset, row)

    def element(row: Dim, column: Dim) -> Value:
        if found and spacing:
            first = {"%row": substitute(row, {"%lane": 0}), "%column": substitute(column, {"%lane": 0})}
            found.buffer.prefetch(substitute(found.offset + ahead * spacing, first))
        guard = below(row, rows) + below(column, columns)
        value, mask = group.read(tensor, index_of(row, column), guard), kernel.mask(guard)
        value = to_stored(value.convert(dtype.computed_as), dtype).spread(kernel.lanes_of(row, column))
        if together > 1:
            value = value.bitcast(DType[f"u{dtype.bits}"])
        return mask.select(value, 0) if mask else value

    if not transposed:
        for number, vector in kernel.loops((height, width // lanes)):
            position = vector * lanes + lane
            parts = [element(number * together + n, position) for n in range(together)]
            words.store(number * width + position, interleaved(parts))
        return
    square, along = kernel.local(words.dtype, lanes * lanes), kernel.lane(lanes * together)
    for across, down in kernel.loops((width // lanes, ceil_div(height, lanes))):
        for number in kernel.loop(lanes):
            line = element(down * lanes * together + along, across * lanes + number)
            square.store(number * lanes + lane, line.bitcast(words.dtype))
        transpose_square(square, Matrix(words.view((down * width + across) * lanes), width), lanes)
