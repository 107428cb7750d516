"""Give every tensor a buffer, and turn dispatches into blocking ops of the `gpu` dialect.

Branches and loops become `scf`. They write into buffers that are allocated around them. Only a value whose
size they bind is allocated inside, and passed on through `scf.yield` together with the duty to free it.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import scf
from xdsl.dialects.builtin import DYNAMIC_INDEX, ModuleOp, SymbolRefAttr, UnitAttr, i1, i32, i64
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from tilewright.base.errors import Error
from tilewright.base.late_sizes import variable_of
from tilewright.base.symbolic import Dim, Variable, variables
from tilewright.graph.matching import scalar_value
from tilewright.host.buffers import flat_type, size_op
from tilewright.ir import primitives as p
from tilewright.ir.dialects import gpu, graph, hal, tile
from tilewright.ir.dialects.attributes import encode
from tilewright.ir.dialects.graph import (
    ControlOp,
    DispatchOp,
    ModelOp,
    ops_of,
    tensor_type,
    values_read,
    yielded,
)
from tilewright.ir.dialects.tile import KERNEL_MODULE, launches
from tilewright.ir.folding import as_weight
from tilewright.ir.tensor import GraphBuilder, Tensor


@dataclass(frozen=True)
class GraphToGpu(ModulePass):
    name = "graph-to-gpu"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for model in ops_of(op, ModelOp):
            types = tuple(tensor_type(value) for value in (*model.body.args, *yielded(model.body)))
            block, inputs = Block(arg_types=map(flat_type, types)), len(model.body.args)
            lowering = _Lowering(model.body, block, launches(op), dict(zip(model.body.args, block.args)))  # noqa: B905
            for state in model.record.state:
                if state.axis >= 0:
                    lowering.hold(model.body.args[state.input], block.args[inputs + state.output])
            late = {variable_of(s) for o in model.body.ops if isinstance(o, ControlOp) for s in o.symbols}
            for buffer, type in zip(block.args[inputs:], types[inputs:], strict=True):
                if awaited := late & variables(*type.shape):
                    lowering.unsized[buffer] = awaited
            lowering.run(block.args[inputs:])
            Rewriter.replace_op(
                model, hal.ProgramOp.of(hal.Signature(model.record, types), regions=[Region(block)])
            )


class _Lowering:
    """Of one block. `buffers` starts with those that it may read, but not write or free."""

    def __init__(
        self,
        source: Block,
        block: Block,
        kernels: Mapping[str, tile.Launch],
        buffers: dict[SSAValue, SSAValue],
    ) -> None:
        self.source, self.block, self.kernels, self.buffers = source, block, kernels, buffers
        self.sizes: dict[tuple[Dim, Attribute | None], SSAValue] = {}
        self.reads = {op: values_read(op) for op in source.ops if isinstance(op, DispatchOp | ControlOp)}
        self.uses_left = Counter([*yielded(source), *(v for read in self.reads.values() for v in read)])
        self.holders: dict[SSAValue, SSAValue] = {}
        """The buffers that this block may overwrite once the value in them is dead, with that value."""
        self.temporaries: dict[SSAValue, SSAValue] = {}
        """The buffers that this block must free or pass on, each with the allocation that it views."""
        self.destinations: dict[SSAValue, SSAValue] = {}
        self.unsized: dict[SSAValue, set[Variable]] = {}
        """The outputs that have no memory yet, with the symbols that they wait for."""

    def run(self, targets: Sequence[SSAValue | None]) -> list[SSAValue]:
        """Write what the block yields into `targets`. For each None, give an allocation that holds it."""
        self.compute([(v, t) for v, t in zip(yielded(self.source), targets, strict=True) if t is not None])
        moves = list(zip(yielded(self.source), targets, strict=True))
        passed = [self.hand_over(value) for value, target in moves if target is None]
        copies = [(v, t) for v, t in moves if t is not None and self.buffers.get(v) is not t]
        overwritten = {target for _, target in copies}
        for value, _ in copies:  # Carried values may change places.
            if self.buffers.get(value) in overwritten:
                self.produce(value, spare := self.allocate(value))
                self.buffers[value] = spare
        for value, target in copies:
            self.produce(value, target)
        self.free_all()
        return passed

    def compute(self, destinations: Sequence[tuple[SSAValue, SSAValue]] = ()) -> None:
        self.destinations = dict(reversed(destinations))
        self.release(self.source.args)
        for op, read in self.reads.items():
            self.lower(op)
            self.uses_left.subtract(read)
            self.release([*read, *op.results])
            for output, awaited in list(self.unsized.items()) if isinstance(op, ControlOp) else ():
                awaited -= variables(*op.symbols)  # type: ignore[union-attr]
                if not awaited:
                    self.add(hal.ProvideOp.of(None, [output]))
                    del self.unsized[output]

    def lower(self, op: Operation) -> None:
        match op:
            case DispatchOp():
                self.launch(op)
            case graph.IfOp():
                self.branch(op)
            case graph.WhileOp():
                self.loop(op)
            case graph.BindOp():
                self.add(hal.BindOp.of(op.record, [self.read(op.operands[0], i64)], (), op.nodes))
            case graph.RequireOp():
                self.add(hal.RequireOp.of(op.record))

    def add(self, op: Operation) -> Operation:
        self.block.add_op(op)
        return op

    def size(self, value: Dim, type: Attribute | None = None) -> SSAValue:
        if (value, type) not in self.sizes:
            self.sizes[value, type] = self.add(size_op(value, type)).results[0]
        return self.sizes[value, type]

    def allocate(self, value: SSAValue, type: Attribute | None = None) -> SSAValue:
        count, type = tensor_type(value).count, type or flat_type(tensor_type(value))
        sizes = [self.size(count)] if type == _open_type(value) else []
        buffer = self.add(gpu.AllocOp.of(sizes, [type])).results[0]
        self.temporaries[buffer] = buffer
        return buffer

    def hold(self, value: SSAValue, buffer: SSAValue) -> SSAValue:
        self.buffers[value], self.holders[buffer] = buffer, value
        return buffer

    def adopt(self, value: SSAValue, allocation: SSAValue, owned: bool = True) -> None:
        """An allocation that came through `scf`, whose size only a view can state."""
        type = tensor_type(value)
        view = self.add(hal.SlotOp.of(hal.Slot(0, type.count), [allocation], [flat_type(type)])).results[0]
        self.buffers[value] = view
        if owned:
            self.temporaries[self.hold(value, view)] = allocation

    def release(self, values: Sequence[SSAValue]) -> None:
        for value in values:
            if not self.uses_left[value] and self.owns(value):
                del self.holders[buffer := self.buffers[value]]
                if buffer in self.temporaries:
                    self.add(gpu.DeallocOp.of([self.temporaries.pop(buffer)]))

    def free_all(self) -> None:
        self.block.add_ops(gpu.DeallocOp.of([allocation]) for allocation in self.temporaries.values())

    def owns(self, value: SSAValue) -> bool:
        return value in self.buffers and self.holders.get(self.buffers[value]) is value

    def buffer(self, value: SSAValue) -> SSAValue:
        if value not in self.buffers:
            tensor = Tensor(value, GraphBuilder(self.source))
            constant = tensor.primitive
            if isinstance(constant, p.Literal | p.Constant):
                self.buffers[value] = self.add(
                    hal.WeightOp.of(as_weight(constant), (), [flat_type(tensor.type)])
                ).results[0]
            elif 0 in tensor.shape or scalar_value(tensor) is not None:
                self.produce(value, buffer := self.allocate(value))
                self.hold(value, buffer)
            else:
                raise Error("graph-to-gpu needs graph-fuse and graph-generate-kernels to have run")
        return self.buffers[value]

    def vacant_destination(self, value: SSAValue) -> SSAValue | None:
        destination = self.destinations.get(value)
        return None if destination in self.holders else destination

    def place(self, value: SSAValue) -> SSAValue:
        return self.hold(value, self.vacant_destination(value) or self.allocate(value))

    def start_from(self, base: SSAValue, result: SSAValue) -> SSAValue:
        """What changes in place takes over its base's buffer if nothing else needs that."""
        if self.uses_left[base] == 1 and self.owns(base) and not self.vacant_destination(result):
            return self.hold(result, self.buffers[base])
        self.produce(base, buffer := self.place(result))
        return buffer

    def hand_over(self, value: SSAValue) -> SSAValue:
        """An allocation with the value, which this block will not free."""
        allocation = self.temporaries.get(self.buffers[value]) if self.owns(value) else None
        if allocation and allocation.type == _open_type(value) and self.uses_left[value] == 1:
            return self.temporaries.pop(self.buffers[value])
        self.produce(value, buffer := self.allocate(value, _open_type(value)))
        return self.temporaries.pop(buffer)

    def launch(self, op: DispatchOp) -> None:
        if op.record.updates:
            inputs, outputs = op.operands[:-1], [self.start_from(op.operands[-1], op.results[0])]
        else:
            inputs, outputs = op.operands[:], list(map(self.place, op.results))
        for launch in (self.kernels[name] for name in (op.record.kernel, *op.record.variants)):
            one = self.size(1)
            arguments = [
                *(self.size(launch.workgroups), one, one, self.size(launch.threads), one, one),
                self.size(launch.scratch_bytes, i32),
                *map(self.buffer, inputs),
                *outputs,
                *(self.size(dim, i64) for dim in launch.dims),
            ]
            properties = {"kernel": SymbolRefAttr(KERNEL_MODULE, [launch.name]), "hasSharedSize": UnitAttr()}
            call = self.add(gpu.LaunchFuncOp.of(arguments, (), properties))
            call.attributes |= {"inputs": encode(len(inputs)), "nodes": encode(op.nodes)}

    def produce(self, value: SSAValue, buffer: SSAValue) -> None:
        """Write what no kernel writes: a constant, an input or a repeat."""
        tensor = Tensor(value, GraphBuilder(self.source))
        if 0 in tensor.shape:
            return
        if (number := scalar_value(tensor)) is None:
            self.add(gpu.MemcpyOp.of([buffer, self.buffer(value)]))
        else:
            pattern = hal.Pattern(tensor.dtype.numpy.type(number).tobytes())
            scalar = self.add(hal.ScalarOp.of(pattern, (), [tile.value_type(tensor.dtype)]))
            self.add(gpu.MemsetOp.of([buffer, scalar.results[0]]))

    def read(self, value: SSAValue, type: Attribute) -> SSAValue:
        return self.add(hal.ReadOp.of(None, [self.buffer(value)], [type])).results[0]

    def inner(self, region: Region, types: Sequence[Attribute] = ()) -> "_Lowering":
        return _Lowering(region.block, Block(arg_types=types), self.kernels, dict(self.buffers))

    def bind(self, op: ControlOp, values: Sequence[SSAValue]) -> None:
        if given := op.sizes_given(values):
            sizes = [self.size(size, i64) for size in given.values()]
            self.add(hal.BindOp.of(graph.Symbols(tuple(given)), sizes, (), op.nodes))

    def end_region(self, op: ControlOp, targets: Sequence[SSAValue | None]) -> Region:
        passed = self.run(targets)
        self.bind(op, yielded(self.source))
        self.add(scf.YieldOp(*passed))
        return Region(self.block)

    def branch(self, op: graph.IfOp) -> None:
        condition, resized = self.read(op.operands[0], i1), _resized(op)
        targets = [None if result in resized else self.place(result) for result in op.results]
        then, otherwise = (self.inner(region).end_region(op, targets) for region in op.regions)
        chosen = self.add(scf.IfOp(condition, list(map(_open_type, resized)), then, otherwise))
        for result, allocation in zip(resized, chosen.results, strict=True):
            self.adopt(result, allocation)

    def loop(self, op: graph.WhileOp) -> None:
        resized = _resized(op)
        types, starts = list(map(_open_type, resized)), list(zip(op.operands, op.results, strict=True))
        targets = [None if result in resized else self.start_from(start, result) for start, result in starts]
        initial = [self.hand_over(start) for start, result in starts if result in resized]
        self.bind(op, op.operands)
        test, body = (self.inner(region, types) for region in op.regions)
        for part in (test, body):
            allocations = iter(part.block.args)
            for argument, target in zip(part.source.args, targets, strict=True):
                if target is None:
                    part.adopt(argument, next(allocations), owned=part is body)
                elif part is body:
                    part.hold(argument, target)
                else:
                    part.buffers[argument] = target
        test.compute()
        condition = test.read(yielded(test.source)[0], i1)
        test.free_all()
        test.add(scf.ConditionOp(condition, *test.block.args))
        final = self.add(scf.WhileOp(initial, types, Region(test.block), body.end_region(op, targets)))
        for result, allocation in zip(resized, final.results, strict=True):
            self.adopt(result, allocation)


def _resized(op: ControlOp) -> list[SSAValue]:
    return [result for result in op.results if set(tensor_type(result).shape) & set(op.symbols)]


def _open_type(value: SSAValue) -> Attribute:
    return tile.buffer_type(tensor_type(value).dtype, DYNAMIC_INDEX)
