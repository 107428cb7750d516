"""Read a fully lowered module as the plain data that the runtime takes."""

from collections.abc import Mapping, Sequence
from itertools import count

from xdsl.dialects import scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from tilewright.host.buffers import byte_count, element_count, is_passed_on, size_of
from tilewright.host.signature import callers_types
from tilewright.host.weights import WeightLayout
from tilewright.ir.dialects import gpu, hal, tile
from tilewright.ir.dialects.graph import ops_of
from tilewright.ir.dialects.tile import launches
from tilewright.runtime import program as rt


def read_program(module: ModuleOp, target: str, binary: rt.Binary) -> rt.Program:
    (program,) = ops_of(module, hal.ProgramOp)
    interface, types = program.record.interface, callers_types(program.record)
    reader = _Reader(program, launches(module))
    instructions = reader.block(program.body)
    return rt.Program(
        target,
        dict(zip(interface.inputs, types, strict=False)),
        tuple(zip(interface.outputs, types[len(interface.inputs) :], strict=True)),
        interface.requirements,
        instructions,
        byte_count(reader.arena) if reader.arena else 0,
        binary,
        reader.weights.packed(),
        tuple(
            rt.Kernel(each.name, each.operations, each.layouts, each.schedule, each.pipelines)
            for each in reader.kernels.values()
        ),
        _temporaries(reader.commands, reader.arena),
        state=interface.state,
        defaults=tuple((each.input, reader.weights.offsets[each.value]) for each in interface.defaults),
        boundary=interface.boundary,
    )


class _Reader:
    def __init__(self, program: hal.ProgramOp, kernels: Mapping[str, tile.Launch]) -> None:
        self.kernels, self.inputs = kernels, len(program.record.interface.inputs)
        self.slots = count(rt.FIRST_ARGUMENT_SLOT)
        self.places: dict[SSAValue, rt.Reference] = {}
        """Of each buffer, and of each number that is read from one."""
        self.new_slots(program.body.args)
        self.weights = WeightLayout(program)
        self.commands: list[Operation] = []
        first = next((op for op in program.body.ops if not isinstance(op, hal.SizeOp)), None)
        is_arena = isinstance(first, gpu.AllocOp) and not is_passed_on(first.results[0])
        self.arena = first.results[0] if first and is_arena else None
        """The allocation that lasts for the whole run."""

    def new_slots(self, buffers: Sequence[SSAValue]) -> tuple[int, ...]:
        self.places |= {buffer: rt.Reference(next(self.slots)) for buffer in buffers}
        return tuple(self.places[buffer].slot for buffer in buffers)

    def moves(self, buffers: Sequence[SSAValue], targets: tuple[int, ...]) -> list[rt.Instruction]:
        return [rt.Move(tuple(self.places[buffer].slot for buffer in buffers), targets)] if targets else []

    def block(self, block: Block, yields_to: tuple[int, ...] = ()) -> tuple[rt.Instruction, ...]:
        return tuple(each for op in block.ops for each in self.instructions(op, yields_to))

    def instructions(self, op: Operation, yields_to: tuple[int, ...]) -> Sequence[rt.Instruction]:
        places = self.places
        match op:
            case hal.WeightOp():
                places[op.results[0]] = rt.Reference(rt.WEIGHTS_SLOT, self.weights.offsets[op.record])
            case gpu.AllocOp() if op.results[0] is self.arena:
                places[op.results[0]] = rt.Reference(rt.ARENA_SLOT)
            case gpu.AllocOp():
                return [rt.Allocate(self.new_slots(op.results)[0], byte_count(op.results[0]))]
            case gpu.DeallocOp() if op.operands[0] is not self.arena:
                return [rt.Free(places[op.operands[0]].slot)]
            case hal.SlotOp():
                places[op.results[0]] = rt.Reference(places[op.operands[0]].slot, op.record.offset)
            case hal.CommandBufferOp():
                self.commands += op.body.ops
                return [_command(command, places, self.kernels) for command in op.body.ops]
            case hal.ReadOp():
                places[op.results[0]] = places[op.operands[0]]
            case hal.BindOp() if op.operands[0] in places:
                return [rt.Measure(op.record.symbols[0], places[op.operands[0]], op.nodes)]
            case hal.BindOp():
                return [rt.Bind(op.record.symbols, tuple(map(size_of, op.operands)))]
            case hal.RequireOp():
                return [op.record]
            case hal.ProvideOp():
                return [rt.Provide(places[op.operands[0]].slot - rt.FIRST_ARGUMENT_SLOT - self.inputs)]
            case scf.YieldOp():
                return self.moves(op.operands, yields_to)
            case scf.IfOp():
                slots = self.new_slots(op.results)
                return [rt.If(places[op.cond], *(self.block(region.block, slots) for region in op.regions))]
            case scf.WhileOp():
                before, after = (region.block for region in op.regions)
                slots = self.new_slots(op.results)
                for arguments in (before.args, after.args):
                    places |= zip(arguments, map(rt.Reference, slots), strict=True)
                test, end = self.block(before), before.last_op
                assert isinstance(end, scf.ConditionOp) and tuple(end.args) == before.args
                loop = rt.While(test, places[end.condition], self.block(after, slots))
                return [*self.moves(op.operands, slots), loop]
        return []


def _temporaries(commands: Sequence[Operation], arena: SSAValue | None) -> tuple[rt.Temporary, ...]:
    uses: dict[hal.SlotOp, list[int]] = {}
    for step, op in enumerate(op for op in commands if not isinstance(op, hal.BarrierOp)):
        for operand in op.operands:
            if isinstance(operand.owner, hal.SlotOp) and operand.owner.operands[0] is arena:
                uses.setdefault(operand.owner, []).append(step)
    return tuple(
        rt.Temporary(slot.record.offset, byte_count(slot.results[0]), steps[0], steps[-1])
        for slot, steps in uses.items()
    )


def _command(
    op: Operation, places: Mapping[SSAValue, rt.Reference], kernels: Mapping[str, tile.Launch]
) -> rt.Command:
    references = tuple(places[operand] for operand in op.operands)
    match op:
        case hal.DispatchOp(record=hal.Grid(kernel, dims, workgroups, scratch, threads)):
            launch, extents = kernels[kernel], tuple(map(byte_count, op.operands))
            rest = op.nodes, launch.flops, launch.bytes_moved, threads, extents, launch.tensor_maps
            return rt.Dispatch(kernel, references, dims, workgroups, scratch, *rest)
        case hal.FillOp(record=hal.Pattern(data)):
            return rt.Fill(
                references[0], int.from_bytes(data, "little"), len(data), element_count(op.operands[0])
            )
        case hal.CopyOp():
            return rt.Copy(references[1], references[0], byte_count(op.operands[0]))
    assert isinstance(op, hal.BarrierOp)
    return rt.Barrier()
