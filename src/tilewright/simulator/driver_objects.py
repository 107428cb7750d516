"""What the stand-in's handles stand for. Work runs as late, and in as awkward an order, as CUDA permits."""

import heapq
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from tilewright.base.errors import Error
from tilewright.simulator.driver_types import CUresult, require
from tilewright.simulator.module import Kernel, Module

Work = Callable[[], None]
DEFAULT_SHARED_BYTES = 48 * 1024


class Handle:
    """It is valid until it is destroyed, or its parent is."""

    destroyed = False
    parent: "Handle | None" = None

    @property
    def alive(self) -> bool:
        return not self.destroyed and (self.parent is None or self.parent.alive)

    def __int__(self) -> int:
        return id(self)


class Device(Handle):
    pass


class Context(Handle):
    retained = 0


class LoadedModule(Handle):
    def __init__(self, module: Module) -> None:
        self.module = module
        self.functions: dict[str, Function] = {}


class Function(Handle):
    def __init__(self, parent: LoadedModule, kernel: Kernel) -> None:
        self.parent, self.kernel = parent, kernel
        self.dynamic_shared_limit = DEFAULT_SHARED_BYTES - kernel.static_shared_bytes


@dataclass
class Moment:
    """One recording of an event."""

    stream: "Stream"
    nanoseconds: int | None = None
    fault: str | None = None

    def stamp(self) -> None:
        self.nanoseconds = time.perf_counter_ns()

    def reach(self) -> None:
        self.stream.run(until=lambda: self.nanoseconds is not None)


class Event(Handle):
    def __init__(self, timed: bool) -> None:
        self.timed = timed
        self.moment: Moment | None = None


class Stream(Handle):
    """Nothing runs until something waits for it. A fault goes to the next event that is recorded."""

    def __init__(self) -> None:
        self.queue: deque[Work] = deque()
        self._fault: str | None = None
        self._unreported: str | None = None

    def run(self, until: Callable[[], bool] = lambda: False) -> None:
        while self.queue and not until():
            try:
                self.queue.popleft()()
            except Error as fault:
                self._fault = self._unreported = self._fault or str(fault)
            except BaseException as failure:
                self._fault = self._fault or f"the simulation was stopped by {failure!r}"
                raise

    def synchronize(self) -> None:
        self.run()
        fault, self._unreported = self._unreported, None
        require(fault is None, fault or "", CUresult.CUDA_ERROR_LAUNCH_FAILED)

    def record(self, event: Event) -> None:
        moment = event.moment = Moment(self)

        def arrive() -> None:
            moment.stamp()
            moment.fault, self._fault, self._unreported = self._fault, None, None

        self.queue.append(arrive)


@dataclass(eq=False)
class Node(Handle):
    kind: str
    after: list["Node"]
    work: Work | Event | None
    fixed: object
    """What an update may not change."""
    parent: Handle | None = None


@dataclass(eq=False)
class Graph(Handle):
    nodes: list[Node] = field(default_factory=list)


class GraphExec(Handle):
    def __init__(self, graph: Graph) -> None:
        """Of the nodes that are ready, the one added last goes first, so that a missing edge shows."""
        position = {node: index for index, node in enumerate(graph.nodes)}
        waiting = [len(node.after) for node in graph.nodes]
        followers: list[list[int]] = [[] for _ in graph.nodes]
        for node, index in position.items():
            for earlier in node.after:
                followers[position[earlier]].append(index)
        ready = sorted(-index for index, count in enumerate(waiting) if count == 0)
        self.work: dict[Node, Work | Event | None] = {}
        while ready:
            index = -heapq.heappop(ready)
            self.work[graph.nodes[index]] = graph.nodes[index].work
            for follower in followers[index]:
                waiting[follower] -= 1
                if waiting[follower] == 0:
                    heapq.heappush(ready, -follower)

    def update(self, node: Node, kind: str, work: Work, fixed: object = None) -> None:
        require(node in self.work and node.kind == kind, f"it is not a {kind} node of this graph")
        require(node.fixed == fixed, "an update may not change the function or the extent of a node")
        self.work[node] = work

    def launch(self, stream: Stream) -> None:
        steps: list[Work] = []
        for work in self.work.values():
            if isinstance(work, Event):
                work.moment = Moment(stream)
                steps.append(work.moment.stamp)
            elif work is not None:
                steps.append(work)

        def run() -> None:
            for step in steps:
                step()

        stream.queue.append(run)
