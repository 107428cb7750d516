"""Give every tensor a buffer, and turn dispatches into blocking ops of the `gpu` dialect."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr, UnitAttr, i32, i64
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from tilewright.base.errors import Error
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import Dim
from tilewright.graph.rewriting import scalar_value
from tilewright.host.buffers import flat_type, size_op
from tilewright.host.generate_kernels import KERNEL_MODULE, launches
from tilewright.ir import gpu, hal, tile
from tilewright.ir import primitives as p
from tilewright.ir.attributes import encode
from tilewright.ir.folding import folded_weight
from tilewright.ir.graph import DispatchOp, ModelOp, ops_of, tensor_type, yielded
from tilewright.ir.tensor import GraphBuilder, Tensor


@dataclass(frozen=True)
class GraphToGpu(ModulePass):
    name = "graph-to-gpu"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for model in ops_of(op, ModelOp):
            types = tuple(tensor_type(value) for value in (*model.body.args, *yielded(model.body)))
            block = Block(arg_types=map(flat_type, types))
            _Lowering(model.body, block, launches(op)).run()
            Rewriter.replace_op(
                model, hal.ProgramOp.of(hal.Signature(model.record, types), regions=[Region(block)])
            )


class _Lowering:
    def __init__(self, graph: Block, block: Block, kernels: Mapping[str, tile.Launch]) -> None:
        self.graph, self.block, self.kernels = graph, block, kernels
        self.buffers: dict[SSAValue, SSAValue] = dict(zip(graph.args, block.args, strict=False))
        self.sizes: dict[tuple[Dim, Attribute | None], SSAValue] = {}

    def run(self) -> None:
        outputs = list(zip(yielded(self.graph), self.block.args[len(self.graph.args) :], strict=True))
        for value, buffer in outputs:
            if isinstance(value.owner, DispatchOp):
                self.buffers.setdefault(value, buffer)
        dispatches = [op for op in self.graph.ops if isinstance(op, DispatchOp)]
        uses_left = Counter(value for op in dispatches for value in (*op.operands, *op.results))
        for op in dispatches:
            if op.record.updates:
                self.start_from(op.operands[-1], op.results[0], last_use=uses_left[op.operands[-1]] == 1)
            self.launch(op)
            for value in (*op.operands, *op.results):
                uses_left[value] -= 1
                if not uses_left[value] and self.is_temporary(value):
                    self.add(gpu.DeallocOp.of([self.buffers[value]]))
        for value, buffer in outputs:
            if self.buffers.get(value) is not buffer:
                self.produce(Tensor(value, GraphBuilder(self.graph)), buffer)

    def add(self, op: Operation) -> Operation:
        self.block.add_op(op)
        return op

    def size(self, value: Dim, type: Attribute | None = None) -> SSAValue:
        if (value, type) not in self.sizes:
            self.sizes[value, type] = self.add(size_op(value, type)).results[0]
        return self.sizes[value, type]

    def allocate(self, type: TensorType) -> SSAValue:
        sizes = [] if isinstance(type.count, int) else [self.size(type.count)]
        return self.add(gpu.AllocOp.of(sizes, [flat_type(type)])).results[0]

    def buffer(self, value: SSAValue) -> SSAValue:
        if value not in self.buffers:
            tensor = Tensor(value, GraphBuilder(self.graph))
            constant = tensor.primitive
            if isinstance(constant, p.Literal):
                constant = folded_weight(p.Reshape(tensor.shape), [constant], tensor.type)
            if not isinstance(constant, p.Constant):
                raise Error("graph-to-gpu needs graph-fuse and graph-generate-kernels to have run")
            self.buffers[value] = self.add(hal.WeightOp.of(constant, (), [flat_type(tensor.type)])).results[0]
        return self.buffers[value]

    def is_temporary(self, value: SSAValue) -> bool:
        return value in self.buffers and isinstance(self.buffers[value].owner, gpu.AllocOp)

    def start_from(self, base: SSAValue, result: SSAValue, last_use: bool) -> None:
        """An update takes over its base's buffer if nothing else needs that."""
        if result not in self.buffers and last_use and self.is_temporary(base):
            self.buffers[result] = self.buffers.pop(base)
            return
        if result not in self.buffers:
            self.buffers[result] = self.allocate(tensor_type(result))
        self.produce(Tensor(base, GraphBuilder(self.graph)), self.buffers[result])

    def launch(self, op: DispatchOp) -> None:
        launch, one = self.kernels[op.record.kernel], self.size(1)
        inputs = op.operands[:-1] if op.record.updates else op.operands
        for result in op.results:
            if result not in self.buffers:
                self.buffers[result] = self.allocate(tensor_type(result))
        arguments = [
            *(self.size(launch.workgroups), one, one, self.size(launch.threads), one, one),
            self.size(launch.scratch_bytes, i32),
            *map(self.buffer, (*inputs, *op.results)),
            *(self.size(dim, i64) for dim in launch.dims),
        ]
        properties = {"kernel": SymbolRefAttr(KERNEL_MODULE, [launch.name]), "hasSharedSize": UnitAttr()}
        call = self.add(gpu.LaunchFuncOp.of(arguments, (), properties))
        call.attributes |= {"inputs": encode(len(inputs)), "nodes": encode(op.nodes)}

    def produce(self, tensor: Tensor, buffer: SSAValue) -> None:
        """Write what no kernel writes: a constant, an input or a repeat."""
        if 0 in tensor.shape:
            return
        if (number := scalar_value(tensor)) is None:
            self.add(gpu.MemcpyOp.of([buffer, self.buffer(tensor.value)]))
        else:
            value = self.add(
                hal.ScalarOp.of(
                    hal.Pattern(tensor.dtype.numpy.type(number).tobytes()),
                    (),
                    [tile.value_type(tensor.dtype)],
                )
            )
            self.add(gpu.MemsetOp.of([buffer, value.results[0]]))
