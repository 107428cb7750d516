"""Load transposed operands a square at a time, for a pointwise kernel that writes a square's rows."""

from collections.abc import Iterator
from functools import partial

from tilewright.base.late_sizes import variable_of
from tilewright.base.symbolic import Dim, substitute, variables
from tilewright.ir.tensor import Tensor
from tilewright.kernels.cpu.microkernels import Matrix, transpose_square
from tilewright.kernels.group import Group
from tilewright.kernels.indexing import Guard, Mark, below
from tilewright.kernels.strides import is_plain, stride
from tilewright.kernels.values import Value


def rows_of_square(group: Group, rows: Dim, lanes: int) -> Iterator[Dim]:
    """Loops over up to `lanes` rows. A load that is contiguous from row to row is made before the loop."""
    kernel, before = group.kernel, group.kernel.mark()
    for step in kernel.loop(rows):
        row = kernel.bind(kernel.index(step), 0, lanes - 1)
        group.loader = partial(_load, group, before, row, rows, lanes)
        yield row
        group.loader = None


def _load(
    group: Group, before: Mark, row: Dim, rows: Dim, lanes: int, tensor: Tensor, offset: Dim, guard: Guard
) -> Value | None:
    kernel, lane, own = group.kernel, group.kernel.lane(lanes), variable_of(row)
    is_turned = (
        stride(offset, own) in (1, 2)
        and not is_plain(step := stride(offset, variable_of(lane)))
        and step != 2
    )
    if not is_turned or not before.has(variables(offset, *guard) - {own}):
        return None
    with kernel.back_at(before):
        square, turned = (kernel.local(tensor.dtype.computed_as, lanes * lanes) for _ in range(2))
        for column in kernel.loop(lanes):
            start, *conditions = (substitute(n, {own.name: lane, "%lane": column}) for n in (offset, *guard))
            square.store(
                column * lanes + lane, group.load_vector(tensor, start, (*conditions, *below(lane, rows)))
            )
        transpose_square(square, Matrix(turned, lanes), lanes)
    return turned.load(row * lanes + lane)
