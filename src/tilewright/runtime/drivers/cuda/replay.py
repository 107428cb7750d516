"""What one submission in flight needs for itself: a graph, status words and events."""

import ctypes
from collections.abc import Sequence
from itertools import accumulate, pairwise

from tilewright.runtime import hal
from tilewright.runtime.drivers.cuda.api import CudaError
from tilewright.runtime.drivers.cuda.commands import CudaCommandBuffer
from tilewright.runtime.drivers.cuda.graph import FIRST_VERSION, Graph
from tilewright.runtime.drivers.cuda.memory import CudaBuffer, Memory
from tilewright.runtime.drivers.cuda.operations import Addresses, Mark
from tilewright.runtime.program import Dispatch


class Replay:
    """Every method needs the context to be current. If it is dropped in flight, it waits for the stream."""

    def __init__(self, memory: Memory, commands: CudaCommandBuffer, timed: bool) -> None:
        self._context = context = memory.context
        api = context.api
        self._graph: Graph | None = None  # First, so that it is destroyed before its code.
        # It holds the parts of the command buffer that it needs, since holding the whole would be a cycle.
        self._executable, self._dispatches = commands.executable, commands.dispatches
        self._stages = commands.stages
        self._buffers: Sequence[CudaBuffer] = ()
        self._words = max(len(self._dispatches), 1)
        self._status = memory.allocate(4 * self._words)
        self._report = int(context.tie(self, api.cuMemFreeHost, api.cuMemHostAlloc(4 * self._words, 0)))
        self.done = context.new_event(self)
        self._marks: list[Mark] = []
        self._marked: list[int] = []
        if timed:
            busy = [operations for operations in commands.by_command if operations]
            self._marks = [Mark((), context.new_event(self, timed=True)) for _ in range(len(busy) + 1)]
            self._marked = list(accumulate((bool(each) for each in commands.by_command), initial=0))
            self._stages = [[self._marks[0]]]
            for operations, mark in zip(busy, self._marks[1:], strict=True):
                self._stages += [operations, [mark]]

    def start(self, buffers: Sequence[CudaBuffer]) -> None:
        api, stream, status = self._context.api, self._context.stream, self._status.address
        self._buffers = tuple(buffers)
        table = [*(buffer.address for buffer in buffers), status]
        api.cuMemsetD32Async(status, 0, self._words, stream)
        if self._stages and api.version >= FIRST_VERSION:
            self._graph_for(table).launch()
        else:
            for stage in self._stages:
                for operation in stage:
                    operation.enqueue(self._context, table)
        api.cuMemcpyDtoHAsync(self._report, status, 4 * self._words, stream)
        api.cuEventRecord(self.done, stream)

    def finish(self) -> tuple[Sequence[hal.Span], tuple[Dispatch, int] | None]:
        """Wait. Give the spans, and the first dispatch that failed with its status."""
        api = self._context.api
        api.cuEventSynchronize(self.done)
        self._buffers = ()
        report = ctypes.string_at(self._report, 4 * self._words)
        if rest := report.lstrip(b"\0"):
            first = (len(report) - len(rest)) // 4
            return (), (self._dispatches[first], memoryview(report).cast("i")[first])
        # Neighbours are compared because a time is a 32-bit float, which loses precision as it grows.
        gaps = [api.cuEventElapsedTime(start.event, end.event) for start, end in pairwise(self._marks)]
        times = list(accumulate((round(gap * 1e6) for gap in gaps), initial=0))
        return [hal.Span(times[start], times[end]) for start, end in pairwise(self._marked)], None

    def _graph_for(self, table: Addresses) -> Graph:
        if self._graph is not None:
            try:
                self._graph.update(table)
                return self._graph
            except CudaError as failure:
                # A copy or a fill cannot be moved to another kind of allocation.
                if failure.code != "CUDA_ERROR_INVALID_VALUE":
                    raise
        self._graph = Graph(self._context, self._stages, table)
        return self._graph
