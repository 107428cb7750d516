"""Device memory, and the pinned host memory through which it is filled and read."""

import ctypes
import threading

from tilewright.base.dtypes import Array
from tilewright.base.errors import Error
from tilewright.runtime import hal
from tilewright.runtime.drivers.cuda_hip.api import OUT_OF_MEMORY, CallError
from tilewright.runtime.drivers.cuda_hip.context import Context

STAGING_BYTES = 8 << 20
PIECE_BYTES = 1 << 20
"""An upload goes in pieces, so that the device reads one while the host writes the next."""
MOST_IDLE_BYTES = 256 << 20
LEAST_STEP_BITS = 16
"""Classes are 64 KiB apart, or a quarter at most, so that a new length seldom allocates."""


class Memory:
    """Keeps blocks in classes of size. The simulator's are exact, so it catches any access past the end."""

    def __init__(self, context: Context) -> None:
        self.context, self._api = context, context.api
        self._lock = threading.Lock()
        # Taking the lowest address gives a call the buffers that the last one had.
        self._idle: dict[int, list[int]] = {}
        api = self._api
        context.tie(self, lambda idle: _free_all(context, idle), self._idle)
        with context:
            self._staging = int(context.tie(self, api.cuMemFreeHost, api.cuMemHostAlloc(STAGING_BYTES, 0)))
        self._staged = 0

    def allocate(self, nbytes: int) -> "GpuBuffer":
        """A buffer that is freed when it is collected."""
        with self.context, self._lock:
            buffer = GpuBuffer(self, self._new_block(nbytes), nbytes)
        self.context.tie(buffer, self._api.cuMemFree, buffer.address)
        return buffer

    def take(self, nbytes: int) -> "GpuBuffer":
        """A buffer that is kept for reuse when it is collected."""
        step = 1 if self.context.gpu.simulated else 1 << max(nbytes.bit_length() - 3, LEAST_STEP_BITS)
        room = nbytes + -nbytes % step
        with self._lock:
            if idle := self._idle.setdefault(room, []):
                idle.remove(address := min(idle))
                return _PooledBuffer(self, address, nbytes, room)
        with self.context, self._lock:
            if sum(size * len(blocks) for size, blocks in list(self._idle.items())) > MOST_IDLE_BYTES:
                self._trim()
            return _PooledBuffer(self, self._new_block(room), nbytes, room)

    def give_back(self, address: int, nbytes: int) -> None:
        """It takes no lock, because the collector may call it anywhere."""
        self._idle[nbytes].append(address)

    def write(self, address: int, array: Array) -> None:
        """Queue a copy to the device. The array may change as soon as this returns."""
        source = array.ctypes.data
        with self.context, self._lock:
            for start in range(0, array.nbytes, PIECE_BYTES):
                count = min(PIECE_BYTES, array.nbytes - start)
                if self._staged + count > STAGING_BYTES:
                    self._drain()
                place = self._staging + self._staged
                self._staged += count + -count % 256
                ctypes.memmove(place, source + start, count)
                self._api.cuMemcpyHtoDAsync(address + start, place, count, self.context.stream)

    def read(self, address: int, array: Array) -> None:
        target = array.ctypes.data
        with self.context, self._lock:
            for start in range(0, array.nbytes, STAGING_BYTES):
                count = min(STAGING_BYTES, array.nbytes - start)
                self._staged = STAGING_BYTES
                self._api.cuMemcpyDtoHAsync(self._staging, address + start, count, self.context.stream)
                self._drain()
                ctypes.memmove(target + start, self._staging, count)

    def _drain(self) -> None:
        self._api.cuStreamSynchronize(self.context.stream)
        self._staged = 0

    def _trim(self) -> None:
        _free_all(self.context, self._idle)

    def _new_block(self, nbytes: int) -> int:
        gpu = self.context.gpu
        for _ in range(2 if nbytes <= gpu.memory_bytes else 0):
            try:
                return int(self._api.cuMemAlloc(max(nbytes, 1)))
            except CallError as failure:
                if failure.status != OUT_OF_MEMORY:
                    raise
            self._trim()
        raise Error(
            f"cannot allocate {nbytes:,} bytes on the device {gpu.name!r}, which has {gpu.memory_bytes:,} "
            "in all: use smaller inputs or a lower precision, or free some of its memory"
        )


def _free_all(context: Context, idle: dict[int, list[int]]) -> None:
    for blocks in list(idle.values()):
        while blocks:
            context.release(context.api.cuMemFree, blocks.pop())


class GpuBuffer(hal.Buffer):
    def __init__(self, memory: Memory, address: int, nbytes: int, owner: object = None) -> None:
        self.memory, self.address, self.nbytes, self._owner = memory, address, nbytes, owner

    def download(self, array: hal.AnyArray) -> None:
        if not isinstance(array, hal.DeviceArray):  # A device array is its own mirror.
            assert array.nbytes == self.nbytes
            self.memory.read(self.address, array)


class _PooledBuffer(GpuBuffer):
    def __init__(self, memory: Memory, address: int, nbytes: int, room: int) -> None:
        super().__init__(memory, address, nbytes)
        self._room = room

    def __del__(self) -> None:
        self.memory.give_back(self.address, self._room)
