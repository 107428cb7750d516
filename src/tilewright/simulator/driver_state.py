"""The simulated device behind the stand-in: its state, the rules for every call, and the kinds of work."""

import ctypes
import functools
import inspect
import operator
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, TypeVar, get_args, get_origin

import numpy as np

from tilewright.base.dtypes import Array
from tilewright.simulator import driver_types as types
from tilewright.simulator.counters import Counters
from tilewright.simulator.driver_objects import Context, Device, Function, Graph, Handle, Node, Work
from tilewright.simulator.driver_types import CUresult, Refusal, require
from tilewright.simulator.memory import POISON, Fault, GlobalMemory
from tilewright.simulator.module import MAX_SHARED_BYTES

UInt8 = Annotated[int, 8]
UInt16 = Annotated[int, 16]
UInt = Annotated[int, 32]
Size = Annotated[int, 64]
AnyHandle = TypeVar("AnyHandle", bound=Handle)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.contexts: list[Context] = []
        self.reason = ""


class DeviceState:
    """The options let a test play an older driver or another GPU."""

    def __init__(
        self,
        version: int = 13000,
        capability: tuple[int, int] = (8, 0),
        newest_ptx: tuple[int, int] = (99, 0),
        memory: GlobalMemory | None = None,
        multiprocessors: int = 108,
        shared_bytes: int = MAX_SHARED_BYTES,
    ) -> None:
        self.multiprocessors, self.shared_bytes = multiprocessors, shared_bytes
        self.version, self.capability, self.newest_ptx = version, capability, newest_ptx
        self.memory = memory or GlobalMemory()
        self.calls: Counter[str] = Counter()
        """How often each function was called."""
        self.live: set[Handle] = set()
        self.pinned: dict[int, Array] = {}
        self._device, self._context = Device(), Context()
        self._initialised = False
        self._thread = _Thread()
        self._lock = threading.RLock()
        self._in_call = False
        self._postponed: deque[Callable[[], object]] = deque()
        self._launches: list[tuple[str, Counters]] | None = None

    @contextmanager
    def counting(self) -> Iterator[list[tuple[str, Counters]]]:
        """The name and the counters of each kernel that runs in the block. Otherwise nothing is counted."""
        self._launches = []
        try:
            yield self._launches
        finally:
            self._launches = None

    def _create(self, handle: AnyHandle) -> AnyHandle:
        handle.parent = self._context
        self.live.add(handle)
        return handle

    def _destroy(self, handle: Handle) -> None:
        handle.destroyed = True
        self.live.remove(handle)

    def _pin(self, nbytes: int) -> int:
        block = np.full(nbytes, POISON, np.uint8)
        self.pinned[block.ctypes.data] = block
        return block.ctypes.data

    def _host(self, address: int, nbytes: int) -> Array:
        for start, block in self.pinned.items():
            if start <= address <= start + block.size - nbytes:
                return block[address - start : address - start + nbytes]
        raise Fault(f"the {nbytes} bytes at host address {address:#x} are not pinned")

    def _copy(self, target: Callable[[], Array], source: Callable[[], Array]) -> Work:
        """The ranges are looked up now, and again when the copy runs, in case they were freed."""
        require(not np.shares_memory(target(), source()), "the ranges of a copy overlap")
        return lambda: np.copyto(target(), source())

    def _device_copy(self, target: int, source: int, nbytes: int) -> Work:
        return self._copy(lambda: self.memory.view(target, nbytes), lambda: self.memory.view(source, nbytes))

    def _memcpy(self, node: types.CUDA_MEMCPY3D) -> Work:
        require(
            node.srcMemoryType is node.dstMemoryType is types.CUmemorytype.CU_MEMORYTYPE_DEVICE, "no type"
        )
        require(node.WidthInBytes > 0 and node.Height == node.Depth == 1, "the copy is empty, or not one row")
        return self._device_copy(node.dstDevice, node.srcDevice, node.WidthInBytes)

    def _memset(self, address: int, pitch: int, value: int, size: int, width: int, height: int) -> Work:
        require(size in (1, 2, 4) and 0 <= value < 256**size, "the value does not fit an element")
        require(width > 0 and height > 0, "the fill is empty")
        require(height == 1 or (pitch >= width * size and pitch % size == 0), "the pitch is wrong")
        require(address % size == 0, "the address is misaligned")

        def rows() -> Array:
            span = self.memory.view(address, pitch * (height - 1) + width * size)
            return np.ndarray((height, width), f"<u{size}", span, strides=(pitch, size))

        rows()
        return lambda: rows().fill(value)

    def _launch(self, node: types.CUDA_KERNEL_NODE_PARAMS) -> Work:
        """The arguments are copied at once, through the array of pointers, as the driver does."""
        function, shared_bytes = node.func, node.sharedMemBytes
        require(
            isinstance(function, Function) and function.alive,
            "no function",
            CUresult.CUDA_ERROR_INVALID_HANDLE,
        )
        kernel, limit = function.kernel, function.dynamic_shared_limit
        require(shared_bytes <= limit, f"{kernel.name} has opted in to only {limit} bytes of shared memory")
        require(node.kernelParams or not kernel.parameter_sizes, "the arguments are missing")
        pointers = (ctypes.c_size_t * len(kernel.parameter_sizes)).from_address(node.kernelParams)
        arguments = list(map(ctypes.string_at, pointers, kernel.parameter_sizes))
        grid = (node.gridDimX, node.gridDimY, node.gridDimZ)
        block = (node.blockDimX, node.blockDimY, node.blockDimZ)
        kernel.check_launch(grid, block, shared_bytes, arguments)

        def run() -> None:
            if not function.alive:
                raise Fault(f"kernel {kernel.name!r} was unloaded before it ran")
            launches = self._launches
            counters = kernel.launch(grid, block, shared_bytes, arguments, count=launches is not None)
            if launches is not None:
                launches.append((kernel.name, counters))

        return run

    def _add(
        self, graph: Graph, after: list[Node], count: int, kind: str, work: Any, fixed: object = None
    ) -> Node:
        require(count == len(after) == len(set(after)), "the dependencies are miscounted or repeated")
        require(all(node.parent is graph for node in after), "a dependency is in another graph")
        graph.nodes.append(Node(kind, list(after), work, fixed, graph))
        return graph.nodes[-1]


def _check_argument(value: Any, wanted: Any) -> None:
    if get_origin(wanted) is Annotated:
        if not 0 <= operator.index(value) < 2 ** get_args(wanted)[1]:
            raise OverflowError(f"{value} does not fit {get_args(wanted)[1]} unsigned bits")
    elif not isinstance(value, get_origin(wanted) or wanted):
        raise TypeError(f"expected {wanted}, not {value!r}")
    elif isinstance(value, Handle):
        require(value.alive, f"the {wanted.__name__} was destroyed", CUresult.CUDA_ERROR_INVALID_HANDLE)


def entry(needs: str = "context") -> Callable[[Callable[..., Any]], Callable[..., tuple[Any, ...]]]:
    """Make a method a function of the API, which `needs` a current "context", "init" or "nothing".

    It checks arguments by their annotations, and gives the return code and then any result.
    """

    def decorate(method: Callable[..., Any]) -> Callable[..., tuple[Any, ...]]:
        signature = inspect.signature(method)
        wanted = [parameter.annotation for parameter in signature.parameters.values()][1:]
        results = int(signature.return_annotation is not None)

        def perform(state: DeviceState, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
            state.calls[method.__name__] += 1
            try:
                require(
                    needs == "nothing" or state._initialised,
                    "call cuInit",
                    CUresult.CUDA_ERROR_NOT_INITIALIZED,
                )
                if needs == "context":
                    current = state._thread.contexts[-1:]
                    require(
                        current and current[0].alive,
                        "no context is current",
                        CUresult.CUDA_ERROR_INVALID_CONTEXT,
                    )
                for value, annotation in zip(arguments, wanted, strict=True):
                    _check_argument(value, annotation)
                return (CUresult.CUDA_SUCCESS, *[method(state, *arguments)][:results])
            except (Refusal, Fault) as refusal:
                state._thread.reason = str(refusal)
                code = refusal.code if isinstance(refusal, Refusal) else CUresult.CUDA_ERROR_INVALID_VALUE
                return (code, *[None] * results)

        @functools.wraps(method)
        def call(state: DeviceState, *arguments: Any) -> tuple[Any, ...]:
            with state._lock:
                if state._in_call:  # A finalizer has interrupted a call, which native code would not allow.
                    state._postponed.append(lambda: perform(state, arguments))
                    return (CUresult.CUDA_SUCCESS, *[None] * results)
                state._in_call = True
                try:
                    return perform(state, arguments)
                finally:
                    reason = state._thread.reason
                    try:
                        while state._postponed:
                            state._postponed.popleft()()
                    finally:
                        state._in_call, state._thread.reason = False, reason

        return call

    return decorate
