"""Operations as a CUDA graph, whose nodes are updated when the words that they hold change."""

from collections.abc import Iterable, Sequence
from typing import Any

from tilewright.runtime.drivers.cuda_hip.context import Context
from tilewright.runtime.drivers.cuda_hip.operations import Launch, Mark, Memcpy, Memset, Operation, Words

FIRST_VERSION = 12000
"""cuda-bindings calls the forms of the graph functions that came with CUDA 12.0."""
FIRST_DEPENDENT_LAUNCH = 12030


class Graph:
    """The operations of a stage may overlap, and each stage follows the one before."""

    def __init__(self, context: Context, stages: Sequence[Sequence[Operation]], words: Words) -> None:
        self._context, self._words, api = context, words, context.api
        self._nodes: dict[Operation, Any] = {}
        self._parameters: dict[Launch, Any] = {}
        # An update names its node in the original graph, so that is kept too.
        graph = context.tie(self, api.cuGraphDestroy, api.cuGraphCreate(0))
        after: list[Any] = []
        for before, stage in zip([(), *stages], stages, strict=False):
            if api.version >= FIRST_DEPENDENT_LAUNCH and _waits_itself(before) and _waits_itself(stage):
                nodes = [self._add(graph, stage[0], [])]
                self._launch_early(graph, after, nodes)
            else:
                if len(after) > 1 and len(stage) > 1:  # One node between them saves an edge for every pair.
                    after = [api.cuGraphAddEmptyNode(graph, after, len(after))]
                nodes = [self._add(graph, operation, after) for operation in stage]
            self._nodes |= zip(stage, after := nodes, strict=True)
        self._executable = context.tie(self, api.cuGraphExecDestroy, api.cuGraphInstantiate(graph, 0))

    def update(self, operations: Iterable[Operation]) -> None:
        """After a failure the graph must be dropped."""
        context, api, values = self._context, self._context.api, self._words.values
        for each in operations:
            node = self._nodes[each]
            if isinstance(each, Launch):
                own = self._parameters[each]
                own.gridDimX, own.sharedMemBytes = values[each.workgroups], values[each.shared_bytes]
                api.cuGraphExecKernelNodeSetParams(self._executable, node, own)
            elif isinstance(each, Memset):
                api.cuGraphExecMemsetNodeSetParams(self._executable, node, self._memset(each), context.handle)
            elif isinstance(each, Memcpy):
                api.cuGraphExecMemcpyNodeSetParams(self._executable, node, self._memcpy(each), context.handle)

    def launch(self) -> None:
        self._context.api.cuGraphLaunch(self._executable, self._context.stream)

    def _add(self, graph: Any, operation: Operation, after: list[Any]) -> Any:
        context, api, place = self._context, self._context.api, (graph, after, len(after))
        match operation:
            case Launch():
                return api.cuGraphAddKernelNode(*place, self._kernel(operation))
            case Memset():
                return api.cuGraphAddMemsetNode(*place, self._memset(operation), context.handle)
            case Memcpy():
                return api.cuGraphAddMemcpyNode(*place, self._memcpy(operation), context.handle)
        assert isinstance(operation, Mark)
        return api.cuGraphAddEventRecordNode(*place, operation.event)

    def _kernel(self, launch: Launch) -> Any:
        node = self._parameters[launch] = self._context.api.module.CUDA_KERNEL_NODE_PARAMS()
        node.func, node.kernelParams = launch.function.handle, launch.pointers(self._words)
        node.gridDimX, node.gridDimY, node.gridDimZ = self._words.values[launch.workgroups], 1, 1
        node.blockDimX, node.blockDimY, node.blockDimZ = launch.threads, 1, 1
        node.sharedMemBytes = self._words.values[launch.shared_bytes]
        return node

    def _memset(self, fill: Memset) -> Any:
        node, count = self._context.api.module.CUDA_MEMSET_NODE_PARAMS(), self._words.values[fill.count]
        node.dst, node.value, node.elementSize = self._words.values[fill.target], fill.value, fill.width
        node.pitch, node.width, node.height = (8, 1, count) if fill.alternate else (0, count, 1)
        return node

    def _memcpy(self, copy: Memcpy) -> Any:
        cuda = self._context.api.module
        node = cuda.CUDA_MEMCPY3D()
        node.srcMemoryType = node.dstMemoryType = cuda.CUmemorytype.CU_MEMORYTYPE_DEVICE
        node.srcDevice, node.dstDevice, node.WidthInBytes = (self._words.values[n] for n in words_of(copy))
        node.Height, node.Depth = 1, 1
        return node

    def _launch_early(self, graph: Any, first: list[Any], second: list[Any]) -> None:
        """The second kernel may start once all blocks of the first have. It then waits in its own code."""
        api, cuda = self._context.api, self._context.api.module
        edge = cuda.CUgraphEdgeData()
        edge.from_port = cuda.CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC
        edge.type = int(cuda.CUgraphDependencyType.CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC)
        is_12 = hasattr(cuda, "cuGraphAddDependencies_v2")  # cuda-bindings 13 gave it the plain name.
        add = api.cuGraphAddDependencies_v2 if is_12 else api.cuGraphAddDependencies
        add(graph, first, second, [edge], 1)


def words_of(operation: Operation) -> Sequence[int]:
    """Those that its node keeps a copy of."""
    match operation:
        case Launch():
            return *operation.arguments, operation.workgroups, operation.shared_bytes
        case Memset():
            return operation.target, operation.count
        case Memcpy():
            return operation.source, operation.target, operation.nbytes
    return ()


def _waits_itself(stage: Sequence[Operation]) -> bool:
    return len(stage) == 1 and isinstance(stage[0], Launch) and stage[0].function.waits
