"""Operations as a CUDA graph, whose nodes are updated when the words that they hold change."""

from collections.abc import Iterable, Sequence
from typing import Any

from tilewright.runtime.drivers.cuda.context import Context
from tilewright.runtime.drivers.cuda.operations import Launch, Operation, Words

FIRST_VERSION = 12000
"""cuda-bindings calls the forms of the graph functions that came with CUDA 12.0."""
FIRST_DEPENDENT_LAUNCH = 12030


class Graph:
    """The operations of a stage may overlap, and each stage follows the one before."""

    def __init__(self, context: Context, stages: Sequence[Sequence[Operation]], words: Words) -> None:
        self._context, self._words, api = context, words, context.api
        self._nodes: dict[Operation, Any] = {}
        # An update names its node in the original graph, so that is kept too.
        graph = context.tie(self, api.cuGraphDestroy, api.cuGraphCreate(0))
        after: list[Any] = []
        for before, stage in zip([(), *stages], stages, strict=False):
            if api.version >= FIRST_DEPENDENT_LAUNCH and _waits_itself(before) and _waits_itself(stage):
                nodes = [stage[0].add(context, graph, [], words)]
                self._launch_early(graph, after, nodes)
            else:
                if len(after) > 1 and len(stage) > 1:  # One node between them saves an edge for every pair.
                    after = [api.cuGraphAddEmptyNode(graph, after, len(after))]
                nodes = [operation.add(context, graph, after, words) for operation in stage]
            self._nodes |= zip(stage, after := nodes, strict=True)
        self._executable = context.tie(self, api.cuGraphExecDestroy, api.cuGraphInstantiate(graph, 0))

    def update(self, operations: Iterable[Operation]) -> None:
        """After a failure the graph must be dropped."""
        for operation in operations:
            operation.update(self._context, self._executable, self._nodes[operation], self._words)

    def launch(self) -> None:
        self._context.api.cuGraphLaunch(self._executable, self._context.stream)

    def _launch_early(self, graph: Any, first: list[Any], second: list[Any]) -> None:
        """The second kernel may start once all blocks of the first have. It then waits in its own code."""
        api, cuda = self._context.api, self._context.api.module
        edge = cuda.CUgraphEdgeData()
        edge.from_port = cuda.CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC
        edge.type = int(cuda.CUgraphDependencyType.CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC)
        is_12 = hasattr(cuda, "cuGraphAddDependencies_v2")  # cuda-bindings 13 gave it the plain name.
        add = api.cuGraphAddDependencies_v2 if is_12 else api.cuGraphAddDependencies
        add(graph, first, second, [edge], 1)


def _waits_itself(stage: Sequence[Operation]) -> bool:
    return len(stage) == 1 and isinstance(stage[0], Launch) and stage[0].function.waits
