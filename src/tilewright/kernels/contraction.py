"""A contraction as a batch of matrix products, for the generators of every target."""

from copy import copy

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, Shape, product, unravel
from tilewright.ir import primitives as p
from tilewright.ir.tensor import Tensor
from tilewright.kernels.views import stretched


class Contraction:
    """Maps a batch number, a row, a depth and a column to indices of the operands and of the result."""

    def __init__(self, result: Tensor) -> None:
        primitive = result.primitive
        assert isinstance(primitive, p.Contract | p.Attend)
        self.result = result
        self.left, self.right = result.operands
        batch_axes = self.right.rank - 2
        self.batch_shape, self.row_shape = result.shape[:batch_axes], result.shape[batch_axes:-1]
        self.depth_shape = self.left.shape[
            -primitive.depth_axes if isinstance(primitive, p.Contract) else -1 :
        ]
        self.batches, self.rows = product(self.batch_shape), product(self.row_shape)
        self.depth, self.columns = self.right.shape[-2:]
        self.tf32 = primitive.tf32
        self.dtype = result.dtype.computed_as
        is_cast = isinstance(self.right.primitive, p.Dequantize) and len(self.right.operands) == 1
        self.stored = self.right.operands[0] if is_cast else self.right
        """The right operand, or its codes if they are its very numbers."""

    @property
    def is_quantised(self) -> bool:
        return self.dtype is DType.i32 and self.left.dtype.size == 1

    @property
    def has_constant_weights(self) -> bool:
        return self.stored.is_constant or bool(self.packed) or isinstance(self.stored.primitive, p.Decode)

    @property
    def packed(self) -> list[Tensor]:
        """The panels, `[batch.., panels, depth, width]`, of the right operand or of its words and tables."""
        parts = self.stored.operands if isinstance(self.stored.primitive, p.Decode) else [self.stored]
        return [each.operands[0] for each in parts if isinstance(each.primitive, p.Unpack)]

    def with_left(self, left: Tensor) -> "Contraction":
        """For a tensor that broadcasts to the left operand, with its own depth."""
        other = copy(self)
        other.left, other.depth_shape = left, left.shape[-len(self.depth_shape) :]
        other.depth = product(other.depth_shape)
        return other

    def left_index(self, batch: Dim, row: Dim, depth: Dim | Shape) -> Shape:
        inner = depth if isinstance(depth, tuple) else unravel(depth, self.depth_shape)
        index = unravel(batch, self.batch_shape) + unravel(row, self.row_shape) + inner
        return stretched(index, self.left.shape)

    def right_index(self, batch: Dim, depth: Dim, column: Dim) -> Shape:
        return stretched((*unravel(batch, self.batch_shape), depth, column), self.right.shape)

    def result_index(self, batch: Dim, row: Dim, column: Dim) -> Shape:
        index = (*unravel(batch, self.batch_shape), *unravel(row, self.row_shape), column)
        return stretched(index, self.result.shape)
