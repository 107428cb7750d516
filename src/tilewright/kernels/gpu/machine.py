"""What the generators need to know about a GPU."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, at_most

ACCESS_BYTES = 16
"""The widest load or store of one thread."""

Layout = Callable[[Dim], Sequence[tuple[Dim, Dim]]]
"""For a thread of a warp, where each element of its fragment lies in the instruction's matrix."""


@dataclass(frozen=True, repr=False)
class MatrixInstruction:
    """A warp of `threads` multiplies `rows` by `depth` elements with `depth` by `columns`."""

    name: str
    operand: DType
    total: DType
    threads: int
    rows: int
    columns: int
    depth: int
    left: Layout
    """(row, depth)"""
    right: Layout
    """(column, depth)"""
    result: Layout
    """(row, column)"""
    loads_matrices: bool = False
    """Whether the operands' layouts are those that `tile.load_matrices` gives."""
    row_spacing: int = 1
    """How far apart the rows are that neighbouring threads load at once."""
    right_operand: DType | None = None
    """Where it is not `operand`, as with integers of the other sign."""
    additions: int = 1
    """How many times it adds to each total."""

    def __repr__(self) -> str:
        return f"{self.name} ({self.rows}x{self.columns}x{self.depth})"


def outer_products(dtype: DType) -> MatrixInstruction:
    """Plain FMAs in the form of an instruction: each thread multiplies a 4x4 block by another."""
    if dtype.is_integer and dtype.size < 4:
        dtype = DType.i32
    square = [(major, minor) for major in range(4) for minor in range(4)]
    return MatrixInstruction(
        "fma",
        dtype,
        dtype,
        threads=32,
        rows=16,
        columns=32,
        depth=4,
        left=lambda thread: [(thread // 8 * 4 + row, depth) for row, depth in square],
        right=lambda thread: [(thread % 8 * 4 + column, depth) for depth, column in square],
        result=lambda thread: [(thread // 8 * 4 + row, thread % 8 * 4 + column) for row, column in square],
        row_spacing=4,
    )


@dataclass(frozen=True)
class GpuMachine:
    subgroup: int
    """This many neighbouring threads can exchange values without shared memory."""
    shared_bytes: int
    multiprocessors: int
    instructions: tuple[MatrixInstruction, ...] = ()
    """One that takes f32 operands rounds them to tf32."""
    copies_async: bool = False
    warpgroups: bool = False
    """Whether boxes can be copied to shared memory, and groups of four warps multiply from there."""

    def instruction(
        self, operand: DType, total: DType, tf32: bool, right: DType | None = None
    ) -> MatrixInstruction:
        types = operand, right or operand, total
        fitting = (
            i for i in self.instructions if (i.operand, i.right_operand or i.operand, i.total) == types
        )
        exact = operand is DType.f32 and not tf32
        return outer_products(total) if exact else next(fitting, outer_products(total))


def vector_width(size: Dim, dtype: DType) -> int:
    """The most elements, up to a full access, that always divide a size."""
    lanes = min(ACCESS_BYTES // dtype.size, 8)
    while size % lanes != 0:
        lanes //= 2
    return lanes


def power_of_two_above(count: Dim) -> int:
    """The least that `count`, which must have a bound, never exceeds."""
    if isinstance(count, int):
        return 1 << max(count - 1, 0).bit_length()
    return min(1 << bits for bits in range(32) if at_most(count, 1 << bits))
