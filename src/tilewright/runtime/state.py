"""How state lies in a device's buffers, and how it moves to others."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from tilewright.base.signature import State, TensorType
from tilewright.runtime import hal

LEAST_ROOM = 64

Shape: TypeAlias = tuple[int, ...]


def room_for(length: int) -> int:
    """Doubling makes the copies cost a constant for each element, however long the state gets."""
    return max(1 << (length - 1).bit_length(), LEAST_ROOM)


class Held(NamedTuple):
    """The tensors of a family. On the axis that is appended to, their buffers have `room`."""

    shape: Shape
    room: int = 0
    buffers: Sequence[hal.Buffer] = ()
    spares: Sequence[hal.Buffer] = ()
    """A replaced state is written to these, which then change places with `buffers`."""


class Move(NamedTuple):
    """From each source to its target go `nbytes` at each pair of offsets."""

    sources: Sequence[hal.Buffer]
    targets: Sequence[hal.Buffer]
    offsets: Sequence[tuple[int, int]]
    nbytes: int


class Family:
    """State tensors of the same types, which therefore always have the same shape."""

    def __init__(self, members: Sequence[State], type: TensorType) -> None:
        self.members, self.type, self.axis = members, type, members[0].axis
        self.appends = self.axis >= 0

    def length(self, shape: Shape) -> int:
        """The room that a state of this shape fills."""
        return shape[self.axis] if self.appends else 0

    def resized(self, shape: Shape, length: int) -> Shape:
        return tuple(length if axis == self.axis else size for axis, size in enumerate(shape))

    def nbytes(self, shape: Shape) -> int:
        return math.prod(shape) * self.type.dtype.size

    def allocate(self, device: hal.Device, shape: Shape, room: int = 0) -> Held:
        nbytes = self.nbytes(self.resized(shape, room))
        return Held(shape, room, [device.allocate(nbytes) for _ in self.members])

    def move(self, source: Held, target: Held, shape: Shape, rows: tuple[int, int] = (0, 0)) -> Move:
        """A part of this shape, which ends where each of them ends, and starts at a row of each."""
        if not self.appends:
            return Move(source.buffers, target.buffers, [(0, 0)], self.nbytes(shape))
        axis, step = self.axis, self.nbytes(shape[self.axis + 1 :])
        runs = range(math.prod(shape[:axis]) if shape[axis] * step else 0)

        def offsets(held: Held, row: int) -> list[int]:
            first, skipped = row * math.prod(shape[1:axis]), held.shape[axis] - shape[axis]
            return [((first + run) * held.room + skipped) * step for run in runs]

        pairs = zip(offsets(source, rows[0]), offsets(target, rows[1]), strict=True)
        return Move(source.buffers, target.buffers, list(pairs), shape[axis] * step)
