"""Give the micro-kernel its operands: in place where their layout suits, otherwise through scratch."""

from collections.abc import Callable, Iterator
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
from tilewright.kernels.builder import KernelBuilder
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.cpu.loops import vector_axes
from tilewright.kernels.cpu.microkernels import Matrix, RegisterTile, transpose_square
from tilewright.kernels.group import Group, probe, stride
from tilewright.kernels.indexing import below
from tilewright.kernels.values import Value

IndexOf = Callable[[Dim, Dim], Shape]
"""The index in a tensor of a matrix's row and column."""


def in_place(
    group: Group, tensor: Tensor, index_of: IndexOf, rows: Dim, columns: Dim, transposed: bool = False
) -> Matrix | None:
    """The matrix where it lies, if its rows, or else its columns, are contiguous and evenly spaced."""
    row, column = probe("row", rows), probe("column", columns)
    found = group.locate(tensor, index_of(row.expr, column.expr))
    if found is None or found.guard or tensor.dtype is not tensor.dtype.computed_as:
        return None
    buffer, offset, _ = found
    spacing, step = stride(offset, row), stride(offset, column)
    if spacing is None or step is None or {row, column} & variables(spacing, step):
        return None
    if step != 1 and not (transposed and spacing == 1):
        return None
    return Matrix(buffer.view(substitute(offset, {"%row": 0, "%column": 0})), spacing, step)


@contextmanager
def once_for(kernel: KernelBuilder, number: Dim) -> Iterator[None]:
    """Skip the block if this worker last ran it for the same number. A kernel may have one such block."""
    staged, wanted = kernel.special_buffer("scratch", DType.i64), kernel.index(number + 1)
    with kernel.when(~staged.load(0).equals(wanted)):
        staged.store(0, wanted)
        yield


def left_rows(
    group: Group,
    whole: Contraction,
    batch: Dim,
    first: Dim,
    rows: Dim,
    most_rows: int,
    tile: RegisterTile,
    block_number: Dim | None = None,
    always_stage: bool = False,
) -> Matrix:
    """A block of the left operand. With a number, it is staged once for all workgroups that name it."""
    kernel, index = group.kernel, partial(whole.left_index, batch)
    lanes, dtype = tile.lanes, tile.instruction.left
    matrix = (
        None
        if always_stage
        else in_place(group, whole.left, index, whole.rows, whole.depth, tile.interleave == 1)
    )
    if matrix and (tile.interleave == 1 or whole.left.dtype is dtype):
        return matrix.below(first)
    spacing = staged_stride(whole.depth, lanes, dtype)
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
                target.buffer.store(start + position, value.convert(dtype))


def staged_stride(columns: Dim, lanes: int, dtype: DType) -> Dim:
    """Room for a spare vector, and an odd number of lines, so that rows fall in different cache sets."""
    line = 64 // dtype.size
    return round_up(columns + lanes - 1 + line, 2 * line) - line


def stage_panel(
    group: Group,
    tensor: Tensor,
    index_of: IndexOf,
    rows: Dim,
    columns: Dim,
    target: Matrix,
    lanes: int,
    ahead: int = 0,
) -> None:
    """Compute a panel into scratch, filling it out to the target's width with zeros.

    The target needs room for a whole number of squares: a transposed source is read a square at a time.
    Each read prefetches what lies `ahead` rows on, since the hardware follows no such short runs.
    """
    kernel, dtype = group.kernel, target.buffer.dtype
    lane, row, column = kernel.lane(lanes), probe("row", rows), probe("column", columns)
    index = index_of(row.expr, column.expr)
    transposed = group.scattered_reads(tensor, index, row) < group.scattered_reads(tensor, index, column)

    found = group.locate(tensor, index) if ahead else None
    spacing = found and stride(found.offset, row)

    def element(row: Dim, column: Dim) -> Value:
        if found and spacing:
            first = {"%row": substitute(row, {"%lane": 0}), "%column": substitute(column, {"%lane": 0})}
            found.buffer.prefetch(substitute(found.offset + ahead * spacing, first))
        guard = below(row, rows) + below(column, columns)
        value, mask = group.read(tensor, index_of(row, column), guard).convert(dtype), kernel.mask(guard)
        return mask.select(value, 0) if mask else value

    if not transposed:
        for number, vector in kernel.loops((rows, target.stride // lanes)):
            position = vector * lanes + lane
            target.buffer.store(number * target.stride + position, element(number, position))
        return
    square = kernel.local(dtype, lanes * lanes)
    for across, down in kernel.loops((target.stride // lanes, ceil_div(rows, lanes))):
        for number in kernel.loop(lanes):
            square.store(number * lanes + lane, element(down * lanes + lane, across * lanes + number))
        corner = target.buffer.view((down * target.stride + across) * lanes)
        transpose_square(square, Matrix(corner, target.stride), lanes)
