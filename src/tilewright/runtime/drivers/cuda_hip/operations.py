"""What commands become: operations that can be queued on the stream.

An operation names its addresses and sizes by their positions among a replay's words, so it serves every call.
"""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.runtime.drivers.cuda_hip.context import Context
from tilewright.runtime.drivers.cuda_hip.executable import Function
from tilewright.runtime.memory import allocate

MAP_BYTES = 128
"""Of a tensor map."""


class Words:
    """The integers and tensor maps that operations hand to the driver. They never move."""

    def __init__(self, values: Sequence[int], maps: int = 0) -> None:
        self.array, self._maps = np.array(values, np.int64), allocate(maps * MAP_BYTES)
        self.values = self.array.data
        self.address, self.maps_address = self.array.ctypes.data, self._maps.ctypes.data
        self.pointers: dict[Launch, ctypes.Array[ctypes.c_size_t]] = {}


class Operation(ABC):
    @abstractmethod
    def enqueue(self, context: Context, words: Words) -> None: ...


@dataclass(frozen=True, eq=False)
class Launch(Operation):
    function: Function
    threads: int
    arguments: tuple[int, ...]
    workgroups: int
    shared_bytes: int
    maps: tuple[int, ...] = ()
    """The numbers of the tensor maps that follow the arguments."""

    def enqueue(self, context: Context, words: Words) -> None:
        shape = words.values[self.workgroups], 1, 1, self.threads, 1, 1, words.values[self.shared_bytes]
        context.api.cuLaunchKernel(self.function.handle, *shape, context.stream, self.pointers(words), 0)

    def pointers(self, words: Words) -> int:
        if self not in words.pointers:
            places = [words.address + 8 * each for each in self.arguments]
            places += [words.maps_address + MAP_BYTES * each for each in self.maps]
            words.pointers[self] = (ctypes.c_size_t * len(places))(*places)
        return ctypes.addressof(words.pointers[self])


@dataclass(frozen=True, eq=False)
class Memset(Operation):
    """`count` values of `width` bytes. With `alternate`, every other 32-bit word: half of an 8-byte fill."""

    target: int
    count: int
    value: int
    width: int
    alternate: bool = False

    def enqueue(self, context: Context, words: Words) -> None:
        api, address, count = context.api, words.values[self.target], words.values[self.count]
        if self.alternate:
            api.cuMemsetD2D32Async(address, 8, self.value, 1, count, context.stream)
        else:
            fill = {1: api.cuMemsetD8Async, 2: api.cuMemsetD16Async, 4: api.cuMemsetD32Async}[self.width]
            fill(address, self.value, count, context.stream)


@dataclass(frozen=True, eq=False)
class Memcpy(Operation):
    source: int
    target: int
    nbytes: int

    def enqueue(self, context: Context, words: Words) -> None:
        source, target, nbytes = (words.values[each] for each in (self.source, self.target, self.nbytes))
        if nbytes > 0:  # Of the copies that make a fill on ROCm, some are needed only for longer ones.
            context.api.cuMemcpyDtoDAsync(target, source, nbytes, context.stream)


@dataclass(frozen=True, eq=False)
class Mark(Operation):
    """Record the time."""

    event: Any

    def enqueue(self, context: Context, words: Words) -> None:
        context.api.cuEventRecord(self.event, context.stream)
