"""Primitives without operands."""

from collections.abc import Sequence

import numpy as np

from tilewright.base.dtypes import Array, DType
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import Dim, Shape
from tilewright.ir.primitives.base import Bound, Primitive, check, static
from tilewright.ir.weights import Weight


class Literal(Primitive):
    """A small constant, written in the IR."""

    type: TensorType
    data: bytes

    @property
    def array(self) -> Array:
        return np.frombuffer(self.data, self.type.dtype.numpy).reshape(static(self.type.shape))

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        check(not operands and len(self.data) == self.type.bytes, f"the data does not fill a {self.type}")
        return self.type

    def reference(self, operands: Sequence[Array], bound: Bound) -> Array:
        return self.array


class Constant(Primitive):
    """A large constant, of which the IR holds only the name."""

    type: TensorType
    weight: Weight

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        return self.type

    def reference(self, operands: Sequence[Array], bound: Bound) -> Array:
        return self.weight.read()


class Sizes(Primitive):
    """A small integer tensor whose elements are symbolic: what is left of shape arithmetic."""

    type: TensorType
    values: Shape

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        check(self.type.dtype.is_integer and len(self.values) == self.type.count, "wrong type for the sizes")
        return self.type

    def reference(self, operands: Sequence[Array], bound: Bound) -> Array:
        values = np.array(bound(self.values), np.int64).astype(self.type.dtype.numpy)
        return values.reshape(bound(self.type.shape))


class Iota(Primitive):
    """0, 1, 2... as i64."""

    count: Dim

    def infer(self, operands: Sequence[TensorType]) -> TensorType:
        return TensorType(DType.i64, (self.count,))

    def reference(self, operands: Sequence[Array], bound: Bound) -> Array:
        return np.arange(bound([self.count])[0], dtype=np.int64)
