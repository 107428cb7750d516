"""What commands become. Each operation can be a node of a graph, or be queued on the stream.

An operation names its addresses and sizes by their positions among a replay's words, so it serves every call.
"""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.runtime.drivers.cuda.context import Context
from tilewright.runtime.drivers.cuda.executable import Function
from tilewright.runtime.drivers.cuda.tensor_maps import MAP_BYTES
from tilewright.runtime.memory import allocate


class Words:
    """The integers and tensor maps that operations hand to the driver. They never move."""

    def __init__(self, values: Sequence[int], maps: int = 0) -> None:
        self.array, self._maps = np.array(values, np.int64), allocate(maps * MAP_BYTES)
        self.values = self.array.data
        self.address, self.maps_address = self.array.ctypes.data, self._maps.ctypes.data
        self.pointers: dict[Launch, ctypes.Array[ctypes.c_size_t]] = {}
        self.nodes: dict[Launch, Any] = {}


class Operation(ABC):
    @property
    @abstractmethod
    def reads(self) -> Sequence[int]:
        """The words that a graph's node keeps a copy of."""

    @abstractmethod
    def add(self, context: Context, graph: Any, after: list[Any], words: Words) -> Any:
        """Give the new node."""

    @abstractmethod
    def update(self, context: Context, executable: Any, node: Any, words: Words) -> None: ...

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

    @property
    def reads(self) -> Sequence[int]:
        return *self.arguments, self.workgroups, self.shared_bytes

    def add(self, context: Context, graph: Any, after: list[Any], words: Words) -> Any:
        node = words.nodes[self] = context.api.module.CUDA_KERNEL_NODE_PARAMS()
        node.func, node.kernelParams = self.function.handle, self._pointers(words)
        node.gridDimX, node.gridDimY, node.gridDimZ = words.values[self.workgroups], 1, 1
        node.blockDimX, node.blockDimY, node.blockDimZ = self.threads, 1, 1
        node.sharedMemBytes = words.values[self.shared_bytes]
        return context.api.cuGraphAddKernelNode(graph, after, len(after), node)

    def update(self, context: Context, executable: Any, node: Any, words: Words) -> None:
        own = words.nodes[self]
        own.gridDimX, own.sharedMemBytes = words.values[self.workgroups], words.values[self.shared_bytes]
        context.api.cuGraphExecKernelNodeSetParams(executable, node, own)

    def enqueue(self, context: Context, words: Words) -> None:
        shape = words.values[self.workgroups], 1, 1, self.threads, 1, 1, words.values[self.shared_bytes]
        context.api.cuLaunchKernel(self.function.handle, *shape, context.stream, self._pointers(words), 0)

    def _pointers(self, words: Words) -> int:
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

    @property
    def reads(self) -> Sequence[int]:
        return self.target, self.count

    def add(self, context: Context, graph: Any, after: list[Any], words: Words) -> Any:
        node = self._node(context, words)
        return context.api.cuGraphAddMemsetNode(graph, after, len(after), node, context.handle)

    def update(self, context: Context, executable: Any, node: Any, words: Words) -> None:
        context.api.cuGraphExecMemsetNodeSetParams(
            executable, node, self._node(context, words), context.handle
        )

    def enqueue(self, context: Context, words: Words) -> None:
        api, address, count = context.api, words.values[self.target], words.values[self.count]
        if self.alternate:
            api.cuMemsetD2D32Async(address, 8, self.value, 1, count, context.stream)
        else:
            fill = {1: api.cuMemsetD8Async, 2: api.cuMemsetD16Async, 4: api.cuMemsetD32Async}[self.width]
            fill(address, self.value, count, context.stream)

    def _node(self, context: Context, words: Words) -> Any:
        node, count = context.api.module.CUDA_MEMSET_NODE_PARAMS(), words.values[self.count]
        node.dst, node.value, node.elementSize = words.values[self.target], self.value, self.width
        node.pitch, node.width, node.height = (8, 1, count) if self.alternate else (0, count, 1)
        return node


@dataclass(frozen=True, eq=False)
class Memcpy(Operation):
    source: int
    target: int
    nbytes: int

    @property
    def reads(self) -> Sequence[int]:
        return self.source, self.target, self.nbytes

    def add(self, context: Context, graph: Any, after: list[Any], words: Words) -> Any:
        node = self._node(context, words)
        return context.api.cuGraphAddMemcpyNode(graph, after, len(after), node, context.handle)

    def update(self, context: Context, executable: Any, node: Any, words: Words) -> None:
        context.api.cuGraphExecMemcpyNodeSetParams(
            executable, node, self._node(context, words), context.handle
        )

    def enqueue(self, context: Context, words: Words) -> None:
        source, target, nbytes = (words.values[each] for each in self.reads)
        if nbytes > 0:  # Of the copies that make a fill on ROCm, some are needed only for longer ones.
            context.api.cuMemcpyDtoDAsync(target, source, nbytes, context.stream)

    def _node(self, context: Context, words: Words) -> Any:
        node = context.api.module.CUDA_MEMCPY3D()
        node.srcMemoryType = node.dstMemoryType = context.api.module.CUmemorytype.CU_MEMORYTYPE_DEVICE
        node.srcDevice, node.dstDevice, node.WidthInBytes = (words.values[each] for each in self.reads)
        node.Height, node.Depth = 1, 1
        return node


@dataclass(frozen=True, eq=False)
class Mark(Operation):
    """Record the time."""

    event: Any

    @property
    def reads(self) -> Sequence[int]:
        return ()

    def add(self, context: Context, graph: Any, after: list[Any], words: Words) -> Any:
        return context.api.cuGraphAddEventRecordNode(graph, after, len(after), self.event)

    def update(self, context: Context, executable: Any, node: Any, words: Words) -> None:
        """It reads nothing that could change."""

    def enqueue(self, context: Context, words: Words) -> None:
        context.api.cuEventRecord(self.event, context.stream)
