"""An open adapter: its limits, its memory and its queue."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import wgpu

from tilewright.base.dtypes import Array
from tilewright.base.errors import Error
from tilewright.runtime import hal, memory

FEATURES = {"shader-f16", "shader-f64", "shader-int64", "subgroup", "timestamp-query"}
"""Those that are used where the adapter has them."""

MOST_INDEXED_BYTES = (1 << 31) - 4
"""Kernels count a tensor's elements in an i32, from the start of its first binding."""
LARGEST_PAGE = 256 << 20

_serials = count()


class Context:
    def __init__(self, name: str, adapter: Any) -> None:
        self.title = f"the device '{name}' ({adapter.info['device']}, {adapter.info['description']})"
        self.features: set[str] = FEATURES & adapter.features
        self.limits: dict[str, int] = dict(adapter.limits)
        self._lock, self._process = threading.RLock(), os.getpid()
        with self.calling("be opened"):
            self.device = adapter.request_device_sync(required_features=sorted(self.features))
        self.queue = self.device.queue
        largest = self.limits["max-buffer-size"]
        self.window_bytes = min(self.limits["max-storage-buffer-binding-size"], largest, MOST_INDEXED_BYTES)
        """The most that one binding holds."""
        self.page_bytes = min(1 << self.window_bytes.bit_length() - 1, LARGEST_PAGE)
        """A tensor that no one binding can hold is bound in these."""
        self.part_bytes = largest - largest % self.page_bytes
        """A buffer is cut into parts of this size, which is a whole number of pages."""

    @property
    def alignment(self) -> int:
        """Of the start of a binding."""
        return max(self.limits["min-storage-buffer-offset-alignment"], 16)

    @contextmanager
    def calling(self, purpose: str) -> Iterator[None]:
        """Around every use of wgpu."""
        if os.getpid() != self._process:
            raise Error("Vulkan cannot be used after fork: start processes with 'spawn'")
        try:
            with self._lock:
                yield
        except (wgpu.GPUError, RuntimeError) as failure:
            raise Error(f"{self.title} cannot {purpose}: {failure}") from None

    def require(self, limit: str, amount: int, subject: str, unit: str) -> None:
        if amount > self.limits[limit]:
            raise Error(f"{subject} needs {amount:,} {unit}, but {self.title} allows {self.limits[limit]:,}")

    def readable(self, encoder: Any, source: Any) -> Any:
        """A copy that the host can map, as the buffer is at this point among the encoder's commands."""
        copy = self.device.create_buffer(size=source.size, usage="MAP_READ|COPY_DST")
        encoder.copy_buffer_to_buffer(source, 0, copy, 0, source.size)
        return copy

    def read(self, readable: Any) -> Array:
        """Wait for a copy that has been submitted. The result is valid while `readable` lives."""
        with self.calling("finish its work"):
            mapping = readable.map_async("READ_NOSYNC")
        try:
            mapping.sync_wait()
        except RuntimeError as failure:
            raise Error(f"{self.title} cannot finish its work: {failure}") from None
        return np.frombuffer(readable.read_mapped(copy=False), np.uint8)


class VulkanBuffer(hal.Buffer):
    """It has whole words, and room for a binding even at its very end. Each part is a buffer of wgpu."""

    def __init__(self, context: Context, nbytes: int) -> None:
        self.context, self.nbytes, self.serial = context, nbytes, next(_serials)
        size, step = nbytes // 4 * 4 + 4, context.part_bytes
        if size > (most := max(step, memory.PHYSICAL_BYTES)):
            raise Error(
                f"cannot allocate {nbytes:,} bytes: a buffer on {context.title} holds less than {most:,}. "
                "Use a smaller model or smaller inputs"
            )
        with context.calling(f"allocate {nbytes:,} bytes"):
            self.parts = [
                context.device.create_buffer(size=min(step, size - start), usage="STORAGE|COPY_SRC|COPY_DST")
                for start in range(0, size, step)
            ]
        self.bind_groups: WeakKeyDictionary[object, tuple[list[int], Any]] = WeakKeyDictionary()
        """A bind group holds on to its buffers, so it is kept by the one that is likely to go first."""

    def write(self, array: hal.AnyArray) -> "VulkanBuffer":
        with self.context.calling(f"take {self.nbytes:,} bytes"):
            for part, data in self._pieces(array):
                if whole := len(data) // 4 * 4:
                    self.context.queue.write_buffer(part, 0, data[:whole])
                if whole < len(data):
                    self.context.queue.write_buffer(part, whole, data[whole:].tobytes().ljust(4, b"\0"))
        return self

    def download(self, array: hal.AnyArray) -> None:
        for part, data in self._pieces(array):
            with self.context.calling(f"give back {self.nbytes:,} bytes"):
                encoder = self.context.device.create_command_encoder()
                copy = self.context.readable(encoder, part)
                self.context.queue.submit([encoder.finish()])
            data[:] = self.context.read(copy)[: len(data)]

    def resource(self, offset: int, size: int) -> dict[str, Any]:
        """For a binding. It ends with its part at the latest."""
        number, start = divmod(offset, self.context.part_bytes)
        part = self.parts[number]
        return {"buffer": part, "offset": start, "size": min(size, part.size - start)}

    def _pieces(self, array: hal.AnyArray) -> list[tuple[Any, Array]]:
        """Each part, with its bytes of the array."""
        assert isinstance(array, np.ndarray)
        data, step = array.reshape(-1).view(np.uint8), self.context.part_bytes
        return [(part, data[number * step :][:step]) for number, part in enumerate(self.parts)]
