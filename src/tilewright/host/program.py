"""Read a fully lowered module as the plain data that the runtime takes."""

from collections.abc import Mapping, Sequence

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from tilewright.base.dtypes import Array
from tilewright.base.symbolic import Dim, evaluate, round_up
from tilewright.host.buffers import byte_count, element_count
from tilewright.host.generate_kernels import launches
from tilewright.ir import gpu, hal, tile
from tilewright.ir.graph import ops_of
from tilewright.ir.primitives import Constant, static
from tilewright.runtime import program as rt
from tilewright.runtime.memory import allocate


def read_program(module: ModuleOp, target: str, binary: rt.Binary) -> rt.Program:
    (program,) = ops_of(module, hal.ProgramOp)
    interface, types = program.record.interface, program.record.types
    places: dict[SSAValue, rt.Reference] = {
        argument: rt.Reference(rt.FIRST_ARGUMENT_SLOT + argument.index) for argument in program.body.args
    }
    weights: list[tuple[int, Constant]] = []
    weight_bytes = 0
    arena_bytes: Dim = 0
    commands: list[Operation] = []
    kernels = launches(module)
    for op in program.body.ops:
        match op:
            case hal.WeightOp():
                places[op.results[0]] = rt.Reference(rt.WEIGHTS_SLOT, weight_bytes)
                weights.append((weight_bytes, op.record))
                weight_bytes += evaluate(round_up(op.record.type.bytes, rt.ALIGNMENT), {})
            case gpu.AllocOp():
                arena_bytes = byte_count(op.results[0])
            case hal.SlotOp():
                places[op.results[0]] = rt.Reference(rt.ARENA_SLOT, op.record.offset)
            case hal.CommandBufferOp():
                commands += op.body.ops
    return rt.Program(
        target,
        dict(zip(interface.inputs, types, strict=False)),
        tuple(zip(interface.outputs, types[len(interface.inputs) :], strict=True)),
        interface.requirements,
        tuple(_command(command, places, kernels) for command in commands),
        arena_bytes,
        binary,
        _packed(weights, weight_bytes),
        tuple(
            rt.Kernel(each.name, each.operations, each.layouts, each.schedule, each.pipelines)
            for each in kernels.values()
        ),
        _temporaries(commands),
    )


def _temporaries(commands: Sequence[Operation]) -> tuple[rt.Temporary, ...]:
    uses: dict[hal.SlotOp, list[int]] = {}
    for step, op in enumerate(op for op in commands if not isinstance(op, hal.BarrierOp)):
        for operand in op.operands:
            if isinstance(operand.owner, hal.SlotOp):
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
            flops, moved = kernels[kernel].flops, kernels[kernel].bytes_moved
            return rt.Dispatch(kernel, references, dims, workgroups, scratch, op.nodes, flops, moved, threads)
        case hal.FillOp(record=hal.Pattern(data)):
            return rt.Fill(
                references[0], int.from_bytes(data, "little"), len(data), element_count(op.operands[0])
            )
        case hal.CopyOp():
            return rt.Copy(references[1], references[0], byte_count(op.operands[0]))
    assert isinstance(op, hal.BarrierOp)
    return rt.Barrier()


def _packed(weights: Sequence[tuple[int, Constant]], size: int) -> Array:
    memory = allocate(size)
    for offset, constant in weights:
        type = constant.type
        np.ndarray(static(type.shape), type.dtype.numpy, memory, offset)[...] = constant.weight.read()
    return memory
