"""How a matrix of weights lies in the panels that a product reads."""

from dataclasses import dataclass

import numpy as np

from tilewright.base.dtypes import Array


@dataclass(frozen=True)
class Panels:
    """Each has `width` columns, with `interleave` rows side by side. Zeros pad the rows to a `multiple`."""

    matrix: tuple[int, ...]
    """Its shape, which may start with batch axes."""
    element_bytes: int
    width: int
    interleave: int
    multiple: int

    @property
    def shape(self) -> tuple[int, ...]:
        *batch, depth, columns = self._padded
        return *batch, columns // self.width, depth // self.interleave, self.width * self.interleave

    @property
    def _padded(self) -> tuple[int, ...]:
        *batch, depth, columns = self.matrix
        return *batch, depth + -depth % self.multiple, columns + -columns % self.width

    def __call__(self, matrix: Array) -> Array:
        if self._padded != self.matrix:
            matrix, given = np.zeros(self._padded, matrix.dtype), matrix
            matrix[..., : self.matrix[-2], : self.matrix[-1]] = given
        *batch, count, steps, _ = self.shape
        split = matrix.reshape(*batch, steps, self.interleave, count, self.width)
        return np.moveaxis(split, (-2, -3), (-4, -1)).reshape(self.shape)

    def packed_bytes(self, data: Array) -> Array:
        return self(data.view(f"u{self.element_bytes}").reshape(self.matrix)).ravel().view(np.uint8)

    def unpacked_bytes(self, data: Array) -> Array:
        split = data.view(f"u{self.element_bytes}").reshape(*self.shape[:-1], self.width, self.interleave)
        padded = np.moveaxis(split, (-4, -1), (-2, -3)).reshape(self._padded)
        return padded[..., : self.matrix[-2], : self.matrix[-1]].ravel().view(np.uint8)
