"""A GPU's primary context, which other libraries share, and one stream in it."""

import os
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tilewright.base.errors import Error
from tilewright.runtime.drivers.cuda_hip.api import EVENT_DEFAULT, EVENT_DISABLE_TIMING, STREAM_NON_BLOCKING
from tilewright.runtime.drivers.cuda_hip.driver import Gpu


class Context:
    """`with context:` makes it current, and then restores the thread's own.

    All work goes to the one stream, so device memory may be reused as soon as its last use is queued.
    """

    def __init__(self, gpu: Gpu) -> None:
        self.gpu, self.api, self._process = gpu, gpu.api, os.getpid()
        self.handle = self.api.cuDevicePrimaryCtxRetain(gpu.handle)
        streams: list[Any] = []
        _when_collected(self, _close, gpu, self.handle, streams)
        with self:
            self.stream = self.api.cuStreamCreate(STREAM_NON_BLOCKING)
        streams.append(self.stream)

    def __enter__(self) -> None:
        if os.getpid() != self._process:
            raise Error(
                f"the device {self.gpu.name!r} was opened before this process was forked, and GPUs do not "
                "survive fork: start processes with the 'spawn' method, or use no GPU until after the fork"
            )
        self.api.cuCtxPushCurrent(self.handle)

    def __exit__(self, *_: object) -> None:
        self.api.cuCtxPopCurrent()

    def tie(self, owner: object, destroy: Callable[[Any], None], handle: Any) -> Any:
        """Destroy the handle once its owner is collected and the queued work has ended. Gives the handle."""
        _when_collected(owner, self.release, destroy, handle)
        return handle

    def release(self, destroy: Callable[[Any], None], handle: Any) -> None:
        with self:
            try:
                self.api.cuStreamSynchronize(self.stream)
            finally:
                destroy(handle)

    def new_event(self, owner: object, timed: bool = False) -> Any:
        event = self.api.cuEventCreate(EVENT_DEFAULT if timed else EVENT_DISABLE_TIMING)
        return self.tie(owner, self.api.cuEventDestroy, event)


def _close(gpu: Gpu, context: Any, streams: list[Any]) -> None:
    gpu.api.cuCtxPushCurrent(context)
    try:
        for stream in streams:
            gpu.api.cuStreamDestroy(stream)
    finally:
        gpu.api.cuCtxPopCurrent()
        gpu.api.cuDevicePrimaryCtxRelease(gpu.handle)


def _when_collected(owner: object, action: Callable[..., None], *arguments: Any) -> None:
    process = os.getpid()

    def run() -> None:
        if os.getpid() == process:
            with suppress(Error):  # A lost context has been reported already, and a finalizer has no caller.
                action(*arguments)

    weakref.finalize(owner, run).atexit = False
