"""Read and write at positions that a model computes. An index out of range fails the run."""

from collections.abc import Sequence
from typing import NamedTuple

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, Shape, product
from tilewright.ir import primitives as p
from tilewright.ir.composites import scatter, where
from tilewright.ir.tensor import Tensor, elementwise


class Places(NamedTuple):
    """Elements of a tensor, in the terms of `Gather`."""

    follows: tuple[int, ...]
    shape: Shape
    coordinates: Sequence[Tensor]

    def read(self, x: Tensor) -> Tensor:
        return x.apply(p.Gather(self.follows, self.shape), *self.coordinates)

    def write(self, kind: str, x: Tensor, updates: Tensor) -> Tensor:
        """Of two replacements of one element the last wins, which exported models rely on."""
        how = p.Scatter(on_type(kind, x.dtype), self.follows)
        return scatter(x, how, updates.broadcast_to(self.shape), self.coordinates)


def on_type(kind: str, dtype: DType) -> str:
    """A sum of booleans is their largest, and a product their least."""
    return {"add": "max", "mul": "min"}.get(kind, kind) if dtype is DType.bool else kind


def checked_indices(indices: Tensor, size: Dim, from_end: bool = True) -> Tensor:
    """Without `from_end`, a negative index is out of range too."""
    if not from_end:
        indices = where(indices < 0, DType.i64.lowest, indices.cast(DType.i64))
    checked = indices.apply(p.CheckIndex(size))
    if isinstance(checked.primitive, p.Constant):
        checked.primitive.weight.read()  # A bad constant fails now, while its node can be named.
    return checked


def elements_at(x: Tensor, indices: Tensor, axis: int, from_end: bool = True) -> Places:
    """Those of `numpy.take_along_axis`, but the indices may be shorter on the other axes."""
    p.check(indices.rank == x.rank, f"the indices {indices.shape} and the data {x.shape} differ in rank")
    follows = tuple(-1 if other == axis else other for other in range(x.rank))
    for other in sorted(set(follows) - {-1}):
        x.builder.require_at_most(indices.shape[other], x.shape[other], "the indices must fit in the data")
    return Places(follows, indices.shape, [checked_indices(indices, x.shape[axis], from_end)])


def slices_at(x: Tensor, positions: Tensor, axis: int) -> Places:
    """Those of `numpy.take`. The positions are not checked."""
    shape = (*x.shape[:axis], *positions.shape, *x.shape[axis + 1 :])
    follows = (*range(axis), -1, *range(axis + positions.rank, len(shape)))
    spread = positions.reshape((1,) * axis + positions.shape + (1,) * (x.rank - axis - 1))
    return Places(follows, shape, [spread])


def flat(x: Tensor) -> Tensor:
    return x.reshape((x.type.count,))


def unravelled(positions: Tensor, shape: Shape) -> list[Tensor]:
    """The coordinates of positions in row-major order."""
    index = []
    for axis, size in enumerate(shape):
        stride = product(shape[axis + 1 :])
        coarse = positions if stride == 1 else positions / stride
        index.append(elementwise("rem", coarse, size) if axis else coarse)
    return index
