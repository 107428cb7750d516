"""A tensor map, and the 128 bytes that stand for it. NVIDIA's are opaque, so this layout is our own."""

import struct
from dataclasses import dataclass
from functools import lru_cache
from math import prod

import numpy as np

from tilewright.base.dtypes import Array
from tilewright.simulator.memory import Fault, GlobalMemory

MAP_BYTES = 128
MAP_ALIGNMENT = 64
MAX_RANK = 5
ROW_BYTES = 128
ELEMENT_BYTES = 2
_MARK = b"tmap"
_LAYOUT = struct.Struct("<4sIQ5Q5Q5H")


@dataclass(frozen=True)
class TiledMap:
    """Of 16-bit elements, with the 128-byte swizzle and zero fill. Axes are innermost first."""

    address: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    """In bytes, the first axis included."""
    box: tuple[int, ...]

    def encode(self) -> bytes:
        rank = len(self.sizes)
        axes = [n for row in (self.sizes, self.strides, self.box) for n in (*row, *[0] * (MAX_RANK - rank))]
        return _LAYOUT.pack(_MARK, rank, self.address, *axes).ljust(MAP_BYTES, b"\0")

    @property
    def box_bytes(self) -> int:
        return prod(self.box) * ELEMENT_BYTES

    def read(self, memory: GlobalMemory, corner: list[int]) -> Array:
        """The box that starts there, outermost axis first."""
        box = np.zeros(self.box[::-1], np.uint16)
        inside, elements = self._overlap(memory, corner)
        box[inside] = elements
        return box

    def write(self, memory: GlobalMemory, corner: list[int], box: Array) -> None:
        inside, elements = self._overlap(memory, corner)
        if min(corner) < 0:
            raise Fault(f"a tensor store cannot start at the negative coordinate {min(corner)}")
        if elements.size and elements.shape[-1] * ELEMENT_BYTES % 16:
            raise Fault("a tensor store writes whole 16 bytes, and so past the end of this tensor's rows")
        elements[...] = box.reshape(self.box[::-1])[inside]

    def _overlap(self, memory: GlobalMemory, corner: list[int]) -> tuple[tuple[slice, ...], Array]:
        """The part of the box that lies in the tensor, and a view of those elements."""
        if len(corner) != len(self.sizes):
            raise Fault(f"a copy of {len(corner)} dimensions uses a tensor map of {len(self.sizes)}")
        if corner[0] * ELEMENT_BYTES % 16:
            raise Fault(f"misaligned tensor copy: element {corner[0]} of a row is at no multiple of 16 bytes")
        address, span, inside = self.address, ELEMENT_BYTES, []
        for start, extent, size, stride in zip(corner, self.box, self.sizes, self.strides, strict=True):
            low, high = max(start, 0), min(start + extent, size)
            if low >= high:
                return (slice(0),) * len(corner), np.zeros((0,) * len(corner), np.uint16)
            address, span = address + low * stride, span + (high - low - 1) * stride
            inside.append(slice(low - start, high - start))
        shape = [part.stop - part.start for part in inside[::-1]]
        elements = np.ndarray(shape, np.uint16, memory.view(address, span), strides=self.strides[::-1])
        return tuple(inside[::-1]), elements


@lru_cache(maxsize=64)
def decode(data: bytes) -> TiledMap:
    mark, rank, address, *axes = _LAYOUT.unpack_from(data)
    if mark != _MARK:
        raise Fault("the operand is not a tensor map")
    sizes, strides, box = (tuple(axes[start : start + rank]) for start in range(0, len(axes), MAX_RANK))
    return TiledMap(address, sizes, strides, box)
