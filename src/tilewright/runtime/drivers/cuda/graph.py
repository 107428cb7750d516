"""Operations as a CUDA graph, which is updated when their buffers move."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from tilewright.runtime.drivers.cuda.context import Context
from tilewright.runtime.drivers.cuda.operations import Addresses, Operation

FIRST_VERSION = 12000
"""cuda-bindings calls the forms of the graph functions that came with CUDA 12.0."""


class Graph:
    """The operations of a stage may overlap, and each stage follows the one before."""

    def __init__(self, context: Context, stages: Sequence[Sequence[Operation]], table: Addresses) -> None:
        self._context, self._table, api = context, table, context.api
        self._nodes: list[tuple[Operation, Any]] = []
        self._users: dict[int, set[int]] = defaultdict(set)
        # An update names its node in the original graph, so that is kept too.
        graph = context.tie(self, api.cuGraphDestroy, api.cuGraphCreate(0))
        after: list[Any] = []
        for stage in stages:
            if len(after) > 1 and len(stage) > 1:  # One node between them saves an edge for every pair.
                after = [api.cuGraphAddEmptyNode(graph, after, len(after))]
            after = [operation.add(context, graph, after, table) for operation in stage]
            self._nodes += zip(stage, after, strict=True)
        for index, (operation, _) in enumerate(self._nodes):
            for place in operation.places:
                self._users[place.slot].add(index)
        self._executable = context.tie(self, api.cuGraphExecDestroy, api.cuGraphInstantiate(graph, 0))

    def update(self, table: Addresses) -> None:
        """Touch only the nodes whose buffers moved. After a failure the graph must be dropped."""
        if table != self._table:
            moved = [users for slot, users in self._users.items() if table[slot] != self._table[slot]]
            for index in set[int]().union(*moved):
                operation, node = self._nodes[index]
                operation.update(self._context, self._executable, node, table)
            self._table = table

    def launch(self) -> None:
        self._context.api.cuGraphLaunch(self._executable, self._context.stream)
