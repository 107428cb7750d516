"""A submission as a CUDA graph, in which only the nodes that read a changed word are updated."""

from collections.abc import Collection, Sequence

from tilewright.runtime.drivers.cuda.graph import FIRST_VERSION, Graph, words_of
from tilewright.runtime.drivers.cuda.script import CudaScript
from tilewright.runtime.drivers.cuda_hip.api import INVALID_VALUE, CallError
from tilewright.runtime.drivers.cuda_hip.memory import Memory
from tilewright.runtime.drivers.cuda_hip.operations import MAP_BYTES, Launch, Operation
from tilewright.runtime.drivers.cuda_hip.replay import Replay
from tilewright.runtime.drivers.cuda_hip.script import Script


class CudaReplay(Replay):
    def __init__(self, memory: Memory, script: Script, timed: bool) -> None:
        assert isinstance(script, CudaScript)
        self._graph: Graph | None = None  # First, so that it is destroyed before its code.
        super().__init__(memory, script, timed, len(script.maps))
        self._maps = script.maps
        self._map_of = {word: number for number, each in enumerate(self._maps) for word in each.reads}
        self._readers: list[list[Operation]] = [[] for _ in self._words.array]
        self._map_readers: list[list[Operation]] = [[] for _ in self._maps]
        for operation in (each for stage in script.stages for each in stage):
            for word in words_of(operation):
                self._readers[word].append(operation)
            for number in operation.maps if isinstance(operation, Launch) else ():
                self._map_readers[number].append(operation)

    def _issue(self, changed: Sequence[int]) -> None:
        stale = self._stale_operations(changed) if changed else ()
        if self._stages and self._context.api.version >= FIRST_VERSION:
            self._updated_graph(stale).launch()
        else:
            super()._issue(changed)

    def _stale_operations(self, changed: Sequence[int]) -> set[Operation]:
        """The maps that read those words are encoded again."""
        own, stale = self._words, set[Operation]().union(*map(self._readers.__getitem__, changed))
        for number in {self._map_of[word] for word in self._map_of.keys() & changed}:
            target = own.maps_address + number * MAP_BYTES
            self._maps[number].encode(target, own.values, own.address, self._blocks.address)
            stale.update(self._map_readers[number])
        return stale

    def _updated_graph(self, stale: Collection[Operation]) -> Graph:
        if self._graph is not None:
            try:
                self._graph.update(stale)
                return self._graph
            except CallError as failure:
                # A copy or a fill cannot be moved to another kind of allocation, nor a fill always grow.
                if failure.status != INVALID_VALUE:
                    raise
        self._graph = Graph(self._context, self._stages, self._words)
        return self._graph
