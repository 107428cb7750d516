"""Operands that reach shared memory as boxes of a tensor map, and why others cannot."""

from dataclasses import dataclass, replace
from math import prod

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import (
    Atom,
    Compound,
    Dim,
    at_most,
    maximum,
    split_linear,
    substitute,
    terms,
    variables,
)
from tilewright.base.tensor_maps import SWIZZLE_BYTES, TensorMap
from tilewright.ir.dialects import tile
from tilewright.kernels.builder import KernelBuilder
from tilewright.kernels.gpu.machine import ACCESS_BYTES, MatrixInstruction
from tilewright.kernels.gpu.tiles import Matrices, SharedTile, TileLayout
from tilewright.kernels.strides import probe, stride
from tilewright.kernels.values import Value

ELEMENT_BYTES = 2
PANEL = SWIZZLE_BYTES // ELEMENT_BYTES
MOST_AXES = 5


class Unmappable(Exception):
    """It says why, to whoever reads the schedule."""


@dataclass(frozen=True)
class PanelTile(SharedTile):
    """Its innermost axis is cut into panels of 128 bytes, each swizzled as the hardware does."""

    @staticmethod
    def declare(kernel: KernelBuilder, layout: TileLayout, name: str) -> "PanelTile":
        return PanelTile(layout, kernel.shared(layout.dtype, layout.extent * layout.depth, name))

    @property
    def panel_rows(self) -> int:
        return self.layout.extent if self.layout.depth_is_inner else self.layout.depth

    def _axes(self, position: Dim, depth: Dim) -> tuple[Dim, Dim]:
        return (position, depth) if self.layout.depth_is_inner else (depth, position)

    def offset(self, position: Dim, depth: Dim) -> Dim:
        outer, inner = self._axes(position, depth)
        panel = SharedTile(TileLayout(self.layout.instruction, self.panel_rows, PANEL, True), self.buffer)
        return inner // PANEL * self.panel_rows * PANEL + panel.offset(outer, inner % PANEL)

    def describe(self, position: Dim, depth: Dim) -> Value:
        """The matrix from there on. The hardware applies the swizzle."""
        kernel, (outer, inner) = self.buffer.kernel, self._axes(position, depth)
        offset = kernel.index((inner // PANEL * self.panel_rows + outer) * PANEL + inner % PANEL)
        record, type = tile.Count(self.panel_rows * SWIZZLE_BYTES), tile.value_type(DType.u64)
        (word,) = kernel.emit(tile.DescribeOp, record, [self.buffer.ssa, offset.ssa], type)
        return Value(word, DType.u64, 1, kernel)


@dataclass(frozen=True)
class MappedMatrices:
    source: Matrices
    depth_is_inner: bool
    tensor_map: TensorMap
    batch_axes: tuple[Dim, ...]
    """The coordinates after the first two, in terms of `%batch`."""

    def declare(self, instruction: MatrixInstruction, extent: int, depth: int, name: str) -> PanelTile:
        layout = TileLayout(instruction, extent, depth, self.depth_is_inner)
        return PanelTile.declare(self.source.group.kernel, layout, name)

    def copy(self, target: PanelTile, batch: Dim, first: Dim, first_depth: Dim) -> None:
        kernel, rows = target.buffer.kernel, target.panel_rows
        kernel.tensor_maps.append(replace(self.tensor_map, box=(PANEL, rows, *[1] * len(self.batch_axes))))
        for variable in sorted(
            variables(self.tensor_map.offset, *self.tensor_map.sizes, *self.tensor_map.strides)
        ):
            kernel.index(variable.expr)  # So that the launch's arguments are enough to encode the map.
        outer, inner = (first, first_depth) if self.depth_is_inner else (first_depth, first)
        batches = [substitute(axis, {"%batch": batch}) for axis in self.batch_axes]
        for panel in range(target.layout.extent * target.layout.depth // (rows * PANEL)):
            place = (panel * rows * PANEL, inner + panel * PANEL, outer, *batches)
            operands = [target.buffer.ssa, *(kernel.index(each).convert(DType.i32).ssa for each in place)]
            kernel.emit(tile.CopyBoxOp, tile.Count(len(kernel.tensor_maps) - 1), operands)


def mapped(source: Matrices, name: str) -> MappedMatrices:
    """Raises `Unmappable`."""
    position, depth = probe("position", source.extent + 1), probe("depth", source.depth + 1)
    batch = probe("batch", source.batches)
    found = source.group.locate(source.tensor, source.index(batch.expr, position.expr, depth.expr))
    if found is None or found.guard:
        raise Unmappable(f"{name} is computed or padded as it is read")
    across, down = stride(found.offset, position), stride(found.offset, depth)
    if across is None or down is None or {position, depth, batch} & variables(across, down):
        raise Unmappable(f"{name} does not have even strides")
    if 1 not in (across, down):
        raise Unmappable(f"{name} is contiguous along neither axis")
    inner, outer, step = (
        (source.depth, source.extent, across) if down == 1 else (source.extent, source.depth, down)
    )
    rest = found.offset - across * position.expr - down * depth.expr
    axes, strides = [], [PANEL if outer == 1 else step]
    for atom in sorted({a for monomial in terms(rest) for a in monomial if batch in a.variables}):
        factor, rest = split_linear(rest, atom)
        axes.append(atom.expr)
        strides.append(factor)
    is_even = all(each != 0 and at_most(0, each) for each in strides) and batch not in variables(*strides)
    if not is_even or len(axes) + 2 > MOST_AXES:
        raise Unmappable(f"{name} is repeated or reversed, or has more than {MOST_AXES} axes")
    offset, *byte_strides = (each * ELEMENT_BYTES for each in (rest, *strides))
    if any(each % ACCESS_BYTES != 0 for each in (offset, *byte_strides)):
        raise Unmappable(f"the rows of {name} do not all start at multiples of {ACCESS_BYTES} bytes")
    sizes = (inner, outer, *(maximum(_largest(axis, batch, source.batches) + 1, 0) for axis in axes))
    binding = list(source.group.inputs.values()).index(found.buffer)
    return MappedMatrices(
        source, down == 1, TensorMap(binding, offset, sizes, tuple(byte_strides), ()), tuple(axes)
    )


def _largest(value: Dim, batch: Atom, batches: Dim) -> Dim:
    def of(atom: Atom) -> Dim:
        if batch not in atom.variables:
            return atom.expr
        if not isinstance(atom, Compound):
            return batches - 1
        if atom.operator not in ("%", "//") or batch in variables(atom.right):
            raise Unmappable("its batches do not have even strides")
        return atom.right - 1 if atom.operator == "%" else _largest(atom.left, batch, batches) // atom.right

    moving = {m: c for m, c in terms(value).items() if c > 0 or not any(batch in a.variables for a in m)}
    return sum(coefficient * prod(map(of, monomial)) for monomial, coefficient in moving.items())
