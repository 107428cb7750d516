"""What one submission in flight needs for itself: its words, the dispatches' blocks, and events."""

import ctypes
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from tilewright.base.dtypes import Array
from tilewright.runtime import hal
from tilewright.runtime.drivers.cuda_hip.memory import GpuBuffer, Memory
from tilewright.runtime.drivers.cuda_hip.operations import Mark, Words
from tilewright.runtime.drivers.cuda_hip.script import Script
from tilewright.runtime.program import Dispatch


class Replay:
    """Every method needs the context to be current. If it is dropped in flight, it waits for the stream."""

    def __init__(self, memory: Memory, script: Script, timed: bool, maps: int = 0) -> None:
        self._context = context = memory.context
        # It holds the parts of the script that it needs, since holding the whole would be a cycle.
        self._executable, self._dispatches, self._stages = script.executable, script.dispatches, script.stages
        self._slots, self._block_words = script.slots, script.block_words
        self._statuses = np.array(list(script.dispatches), np.intp)
        self._buffers: Sequence[GpuBuffer] = ()
        self._offsets: Array | None = None
        self._table: list[int] = []
        self._words = Words([0] * script.held_words, maps)
        self._blocks = memory.allocate(8 * len(script.block_words))
        self._sent_address, self._sent = self._pinned()
        self._report_address, self._report = self._pinned()
        self.done = context.new_event(self)
        self._marks: list[Mark] = []
        self._marked: list[int] = []
        if timed:
            busy = [operations for operations in script.by_command if operations]
            self._marks = [Mark(context.new_event(self, timed=True)) for _ in range(len(busy) + 1)]
            self._marked = list(accumulate((bool(each) for each in script.by_command), initial=0))
            self._stages = [[self._marks[0]]]
            for operations, mark in zip(busy, self._marks[1:], strict=True):
                self._stages += [operations, [mark]]

    def start(self, offsets: Array, buffers: Sequence[GpuBuffer]) -> None:
        api, stream, blocks = self._context.api, self._context.stream, self._blocks
        self._buffers = tuple(buffers)
        table = [buffer.address for buffer in buffers]
        table += blocks.address, 0
        changed = () if offsets is self._offsets and table == self._table else self._refresh(offsets, table)
        if blocks.nbytes:
            api.cuMemcpyHtoDAsync(blocks.address, self._sent_address, blocks.nbytes, stream)
        self._issue(changed)
        if blocks.nbytes:
            api.cuMemcpyDtoHAsync(self._report_address, blocks.address, blocks.nbytes, stream)
        api.cuEventRecord(self.done, stream)

    def finish(self) -> tuple[Sequence[hal.Span], tuple[Dispatch, int] | None]:
        """Wait. Give the spans, and the first dispatch that failed with its status."""
        api = self._context.api
        api.cuEventSynchronize(self.done)
        self._buffers = ()
        if (failed := self._report.take(self._statuses).nonzero()[0]).size:
            first = int(self._statuses[failed[0]])
            return (), (self._dispatches[first], int(self._report.view(np.int32)[2 * first]))
        if not self._marks:
            return (), None
        # Neighbours are compared because a time is a 32-bit float, which loses precision as it grows.
        gaps = [api.cuEventElapsedTime(start.event, end.event) for start, end in pairwise(self._marks)]
        times = list(accumulate((round(gap * 1e6) for gap in gaps), initial=0))
        return [hal.Span(times[start], times[end]) for start, end in pairwise(self._marked)], None

    def _pinned(self) -> tuple[int, Array]:
        api, count = self._context.api, len(self._block_words)
        address = int(self._context.tie(self, api.cuMemFreeHost, api.cuMemHostAlloc(max(8 * count, 8), 0)))
        return address, np.ctypeslib.as_array((ctypes.c_int64 * count).from_address(address))

    def _issue(self, changed: Sequence[int]) -> None:
        """These words differ from those of the last start."""
        for stage in self._stages:
            for operation in stage:
                operation.enqueue(self._context, self._words)

    def _refresh(self, offsets: Array, table: list[int]) -> Sequence[int]:
        """Bring the blocks and the held words up to date. Give the numbers of those words that changed."""
        words, own = np.array(table, np.int64).take(self._slots), self._words
        words += offsets
        words.take(self._block_words, out=self._sent, mode="clip")
        held = words[: len(own.array)]
        changed: list[int] = (held != own.array).nonzero()[0].tolist() if self._table else [*range(len(held))]
        self._offsets, self._table = offsets, table
        if changed:
            own.array[:] = held
        return changed
