"""One run of a command buffer on the queue."""

import threading
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from wgpu.backends import wgpu_native

from tilewright.base.errors import Error
from tilewright.runtime import hal
from tilewright.runtime.drivers.vulkan.commands import VulkanCommandBuffer
from tilewright.runtime.drivers.vulkan.context import VulkanBuffer
from tilewright.runtime.program import Dispatch

TIMED_AT_ONCE = 2048
"""Commands. A set of queries holds 4,096 times."""


class Submission(hal.Event):
    """The queue runs submissions in order, and wgpu keeps their buffers alive."""

    def __init__(self, commands: VulkanCommandBuffer, table: Sequence[VulkanBuffer], timed: bool) -> None:
        context = commands.context
        if timed and "timestamp-query" not in context.features:
            raise Error(f"{context.title} cannot time its commands")
        self._commands, self._lock = commands, threading.Lock()
        self._spans: list[hal.Span] = []
        self._failure: str | None = None
        with context.calling("run the model"):
            encoder = context.device.create_command_encoder()
            encoder.clear_buffer(commands.status.parts[0])
            if not timed:
                commands.encode(encoder.begin_compute_pass(), list(chain(*commands.launches)), table)
            starts = range(0, len(commands.launches) * timed, TIMED_AT_ONCE)
            self._times = [self._encode_timed(encoder, start, table) for start in starts]
            self._status = context.readable(encoder, commands.status.parts[0])
            context.queue.submit([encoder.finish()])

    def _encode_timed(self, encoder: Any, start: int, table: Sequence[VulkanBuffer]) -> Any:
        context, part = self._commands.context, self._commands.launches[start : start + TIMED_AT_ONCE]
        queries = context.device.create_query_set(type="timestamp", count=2 * len(part))
        for number, launches in enumerate(part):
            writes = {
                "query_set": queries,
                "beginning_of_pass_write_index": 2 * number,
                "end_of_pass_write_index": 2 * number + 1,
            }
            self._commands.encode(encoder.begin_compute_pass(timestamp_writes=writes), launches, table)
        ticks = context.device.create_buffer(size=16 * len(part), usage="QUERY_RESOLVE|COPY_SRC")
        encoder.resolve_query_set(queries, 0, 2 * len(part), ticks, 0)
        return context.readable(encoder, ticks)

    def wait(self) -> Sequence[hal.Span]:
        with self._lock:
            if self._status is not None:
                self._settle()
        if self._failure:
            raise Error(self._failure)
        return self._spans

    def _settle(self) -> None:
        context = self._commands.context
        status = context.read(self._status).view(np.int32)
        for number in np.flatnonzero(status)[:1]:
            dispatch = self._commands.commands[number]
            assert isinstance(dispatch, Dispatch)
            self._failure = str(hal.kernel_failure(dispatch, int(status[number])))
        if self._times:
            ticks = np.concatenate([context.read(each).view(np.int64) for each in self._times])
            period = wgpu_native.lib.wgpuQueueGetTimestampPeriod(context.queue._internal)
            times = ((ticks - ticks[0]) * period).astype(np.int64).reshape(-1, 2)
            self._spans = [hal.Span(*pair) for pair in times.tolist()]
        self._status, self._times = None, []
