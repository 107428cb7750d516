"""A contraction as a batch of matrix products, for the generators of every target."""

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, Shape, product, unravel
from tilewright.ir import primitives as p
from tilewright.ir.tensor import Tensor
from tilewright.kernels.knobs import Knobs
from tilewright.kernels.views import stretched


def knobs_of(contraction: Tensor) -> Knobs:
    return Knobs({knob.name: knob.value for knob in contraction.op.record.knobs})


class Contraction:
    """Maps a batch number, a row, a depth and a column to indices of the operands and of the result."""

    def __init__(self, result: Tensor) -> None:
        assert isinstance(result.primitive, p.Contract)
        self.result = result
        self.left, self.right = result.operands
        batch_axes = self.right.rank - 2
        self.batch_shape, self.row_shape = result.shape[:batch_axes], result.shape[batch_axes:-1]
        self.depth_shape = self.left.shape[-result.primitive.depth_axes :]
        self.batches, self.rows = product(self.batch_shape), product(self.row_shape)
        self.depth, self.columns = self.right.shape[-2:]
        self.tf32 = result.primitive.tf32
        self.dtype = result.dtype.computed_as

    @property
    def is_quantised(self) -> bool:
        return self.dtype is DType.i32 and self.left.dtype.size == 1

    @property
    def has_constant_weights(self) -> bool:
        return isinstance(self.right.primitive, p.Constant | p.Literal | p.Unpack)

    @property
    def packed(self) -> Tensor | None:
        """The right operand's panels, `[batch.., panels, depth, width]`, if it is packed."""
        return self.right.operands[0] if isinstance(self.right.primitive, p.Unpack) else None

    def left_index(self, batch: Dim, row: Dim, depth: Dim | Shape) -> Shape:
        inner = depth if isinstance(depth, tuple) else unravel(depth, self.depth_shape)
        index = unravel(batch, self.batch_shape) + unravel(row, self.row_shape) + inner
        return stretched(index, self.left.shape)

    def right_index(self, batch: Dim, depth: Dim, column: Dim) -> Shape:
        return stretched((*unravel(batch, self.batch_shape), depth, column), self.right.shape)

    def result_index(self, batch: Dim, row: Dim, column: Dim) -> Shape:
        index = (*unravel(batch, self.batch_shape), *unravel(row, self.row_shape), column)
        return stretched(index, self.result.shape)
