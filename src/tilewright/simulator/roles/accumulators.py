"""The result of a wgmma, as registers hold it."""

from typing import Any

import numpy as np

from tilewright.base.cached import cached_property
from tilewright.base.dtypes import Array
from tilewright.simulator.lanes import LaneFault

ROWS = 64


class Queue:
    """A warpgroup's wgmmas. Groups are numbered from 1."""

    def __init__(self) -> None:
        self.open = 1
        """The group that the next commit closes."""
        self.finished = 0
        self.fences = 0
        self.waited_since_fence = False


class Product:
    """It is computed at once, but no thread may look at it until its group has been waited for."""

    def __init__(self, matrix: Array, queue: Queue) -> None:
        self.matrix, self.queue, self.group = matrix, queue, queue.open
        self.fences_when_read = -1

    @property
    def in_flight(self) -> bool:
        return self.group > self.queue.finished

    @cached_property
    def registers(self) -> Array:
        """Register 4j + 2h + i of lane 4g + t in warp w holds row 16w + 8h + g, column 8j + 2t + i."""
        parts = self.matrix.reshape(4, 2, 8, -1, 4, 2).transpose(3, 1, 5, 0, 2, 4)
        return parts.reshape(-1, 2 * ROWS, 1)


def as_matrix(registers: Array) -> Array:
    """The inverse of `Product.registers`."""
    return registers.reshape(-1, 2, 2, 4, 8, 4).transpose(3, 1, 4, 0, 5, 2).reshape(ROWS, -1)


class Accumulator:
    """Stands in a register for its array. Every instruction but `mov` reads a register through `view`."""

    __slots__ = ("index", "product")
    itemsize = 4

    def __init__(self, product: Product, index: int) -> None:
        self.product, self.index = product, index

    def view(self, dtype: np.dtype[Any]) -> Array:
        product = self.product
        if product.in_flight:
            raise LaneFault("uses an accumulator before the wait for its wgmma", 0, 0)
        product.fences_when_read = product.queue.fences
        value: Array = product.registers[self.index].view(dtype)
        return value
