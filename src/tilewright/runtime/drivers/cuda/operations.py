"""What commands become. Each operation can be a node of a graph, or be queued on the stream."""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tilewright.runtime.drivers.cuda.context import Context
from tilewright.runtime.drivers.cuda.tensor_maps import SizedMap

Addresses = Sequence[int]
STATUS_SLOT = -1
"""The status words follow the binding table."""


class Place(NamedTuple):
    slot: int
    offset: int

    def within(self, table: Addresses) -> int:
        return table[self.slot] + self.offset


@dataclass(frozen=True)
class Operation(ABC):
    places: tuple[Place, ...]

    @abstractmethod
    def add(self, context: Context, graph: Any, after: list[Any], table: Addresses) -> Any:
        """Give the new node."""

    @abstractmethod
    def update(self, context: Context, executable: Any, node: Any, table: Addresses) -> None: ...

    @abstractmethod
    def enqueue(self, context: Context, table: Addresses) -> None: ...


class Arguments(NamedTuple):
    """It must outlive the call that copies them."""

    block: "ctypes.Array[ctypes.c_int64]"
    """A pointer to each argument, then those that are integers."""
    tensor_maps: list[Any]


@dataclass(frozen=True)
class Launch(Operation):
    """The last place is the status word."""

    function: Any
    dims: tuple[int, ...]
    workgroups: int
    threads: int
    shared_bytes: int
    tensor_maps: tuple[SizedMap, ...] = ()

    def add(self, context: Context, graph: Any, after: list[Any], table: Addresses) -> Any:
        arguments = self._arguments(context, table)
        return context.api.cuGraphAddKernelNode(graph, after, len(after), self._node(context, arguments))

    def update(self, context: Context, executable: Any, node: Any, table: Addresses) -> None:
        arguments = self._arguments(context, table)
        context.api.cuGraphExecKernelNodeSetParams(executable, node, self._node(context, arguments))

    def enqueue(self, context: Context, table: Addresses) -> None:
        arguments = self._arguments(context, table)
        shape, pointers = (self.workgroups, 1, 1, self.threads, 1, 1), ctypes.addressof(arguments.block)
        context.api.cuLaunchKernel(self.function, *shape, self.shared_bytes, context.stream, pointers, 0)

    def _arguments(self, context: Context, table: Addresses) -> Arguments:
        *bindings, status = (place.within(table) for place in self.places)
        values = [*bindings, *self.dims, status]
        maps = [
            each.encode(context.api, table[STATUS_SLOT] if each.binding is None else bindings[each.binding])
            for each in self.tensor_maps
        ]
        block = (ctypes.c_int64 * (2 * len(values) + len(maps)))()
        first = ctypes.addressof(block) + 8 * (len(values) + len(maps))
        block[:] = [*range(first, first + 8 * len(values), 8), *(each.getPtr() for each in maps), *values]
        return Arguments(block, maps)

    def _node(self, context: Context, arguments: Arguments) -> Any:
        node = context.api.module.CUDA_KERNEL_NODE_PARAMS()
        node.func, node.sharedMemBytes = self.function, self.shared_bytes
        node.gridDimX, node.gridDimY, node.gridDimZ = self.workgroups, 1, 1
        node.blockDimX, node.blockDimY, node.blockDimZ = self.threads, 1, 1
        node.kernelParams = ctypes.addressof(arguments.block)
        return node


@dataclass(frozen=True)
class Memset(Operation):
    """`count` values of `width` bytes. With `alternate`, every other 32-bit word: half of an 8-byte fill."""

    value: int
    width: int
    count: int
    alternate: bool = False

    def add(self, context: Context, graph: Any, after: list[Any], table: Addresses) -> Any:
        node = self._node(context, table)
        return context.api.cuGraphAddMemsetNode(graph, after, len(after), node, context.handle)

    def update(self, context: Context, executable: Any, node: Any, table: Addresses) -> None:
        context.api.cuGraphExecMemsetNodeSetParams(
            executable, node, self._node(context, table), context.handle
        )

    def enqueue(self, context: Context, table: Addresses) -> None:
        api, address = context.api, self.places[0].within(table)
        if self.alternate:
            api.cuMemsetD2D32Async(address, 8, self.value, 1, self.count, context.stream)
        else:
            fill = {1: api.cuMemsetD8Async, 2: api.cuMemsetD16Async, 4: api.cuMemsetD32Async}[self.width]
            fill(address, self.value, self.count, context.stream)

    def _node(self, context: Context, table: Addresses) -> Any:
        node = context.api.module.CUDA_MEMSET_NODE_PARAMS()
        node.dst, node.value, node.elementSize = self.places[0].within(table), self.value, self.width
        node.pitch, node.width, node.height = (8, 1, self.count) if self.alternate else (0, self.count, 1)
        return node


@dataclass(frozen=True)
class Memcpy(Operation):
    """From the first place to the second."""

    nbytes: int

    def add(self, context: Context, graph: Any, after: list[Any], table: Addresses) -> Any:
        node = self._node(context, table)
        return context.api.cuGraphAddMemcpyNode(graph, after, len(after), node, context.handle)

    def update(self, context: Context, executable: Any, node: Any, table: Addresses) -> None:
        context.api.cuGraphExecMemcpyNodeSetParams(
            executable, node, self._node(context, table), context.handle
        )

    def enqueue(self, context: Context, table: Addresses) -> None:
        source, target = (place.within(table) for place in self.places)
        context.api.cuMemcpyDtoDAsync(target, source, self.nbytes, context.stream)

    def _node(self, context: Context, table: Addresses) -> Any:
        node = context.api.module.CUDA_MEMCPY3D()
        node.srcMemoryType = node.dstMemoryType = context.api.module.CUmemorytype.CU_MEMORYTYPE_DEVICE
        node.srcDevice, node.dstDevice = (place.within(table) for place in self.places)
        node.WidthInBytes, node.Height, node.Depth = self.nbytes, 1, 1
        return node


@dataclass(frozen=True)
class Mark(Operation):
    """Record the time."""

    event: Any

    def add(self, context: Context, graph: Any, after: list[Any], table: Addresses) -> Any:
        return context.api.cuGraphAddEventRecordNode(graph, after, len(after), self.event)

    def update(self, context: Context, executable: Any, node: Any, table: Addresses) -> None:
        """It has no place that could move."""

    def enqueue(self, context: Context, table: Addresses) -> None:
        context.api.cuEventRecord(self.event, context.stream)
