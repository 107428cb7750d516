"""Gather straight runs of `gpu` ops into command buffers, with a barrier only where a token needs one."""

import math
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import arith
from xdsl.dialects.builtin import FloatAttr, IntegerAttr, MemRefType, ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.traits import IsTerminator, is_side_effect_free

from tilewright.base.errors import Error
from tilewright.base.symbolic import product
from tilewright.host.buffers import size_of
from tilewright.host.chain_tokens import host_blocks
from tilewright.ir.dialects import gpu, hal, tile
from tilewright.ir.dialects.attributes import decode, encode
from tilewright.ir.primitives import static


@dataclass(frozen=True)
class GpuToHal(ModulePass):
    name = "gpu-to-hal"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for block in list(host_blocks(op)):
            run: list[gpu.HostOp] = []
            for inner in block.ops:
                if isinstance(inner, gpu.HostOp):
                    run.append(inner)
                elif inner.has_trait(IsTerminator) or not is_side_effect_free(inner):
                    _lower(run)
                    run = []
            _lower(run)
            for inner in block.ops:
                if isinstance(inner, hal.SizeOp | hal.ScalarOp) and not inner.results[0].uses:
                    block.erase_op(inner)


def _lower(run: list[gpu.HostOp]) -> None:
    """Allocations stay before the command buffer, and frees go after it. Both become blocking."""
    if not run:
        return
    block, commands = run[0].parent, Block()
    assert block is not None
    frees: list[Operation] = []
    unfinished: set[SSAValue] = set()
    members, blocked = set(run), False
    for op in run:
        waits = any(token in unfinished for token in op.dependencies)
        if isinstance(op, gpu.MemsetOp | gpu.MemcpyOp | gpu.LaunchFuncOp):
            if waits or blocked:
                commands.add_op(hal.BarrierOp.of())
                unfinished.clear()
            commands.add_op(_command(op))
            waits, blocked = True, False
        elif isinstance(op, gpu.AllocOp):
            block.insert_op_before(
                alloc := gpu.AllocOp.of(op.arguments, op.result_types[:1], op.properties), op
            )
            op.results[0].replace_all_uses_with(alloc.results[0])
        elif isinstance(op, gpu.DeallocOp):
            frees.append(gpu.DeallocOp.of(op.arguments))
        if waits and op.token:
            unfinished.add(op.token)
        blocked |= waits and not op.token
    submit = [hal.CommandBufferOp.of(regions=[Region(commands)])] if commands.ops else []
    foreign = dict.fromkeys(t for op in run for t in op.dependencies if t.owner not in members)
    wait = [gpu.WaitOp.of(dependencies=list(foreign))] if foreign else []
    block.insert_ops_after([*wait, *submit, *frees], run[-1])
    for op in reversed(run):
        if op.token and op.token.uses:  # The command buffer has been waited for, so its tokens are complete.
            block.insert_op_before(done := gpu.WaitOp.of(is_async=True), op)
            op.token.replace_all_uses_with(done.results[0])
        block.erase_op(op)


def _command(op: gpu.HostOp) -> Operation:
    if isinstance(op, gpu.MemsetOp):
        return hal.FillOp.of(hal.Pattern(_bytes_of(op.arguments[1])), op.written)
    if not isinstance(op, gpu.LaunchFuncOp):
        return hal.CopyOp.of(None, op.arguments)
    grid = hal.Grid(
        op.kernel.nested_references.data[0].data,
        tuple(size_of(a) for a in op.kernel_arguments if not isinstance(a.type, MemRefType)),
        product(map(size_of, op.blocks)),
        size_of(op.shared_bytes) if op.shared_bytes else 0,
        math.prod(static([size_of(size) for size in op.threads])),
    )
    return hal.DispatchOp.of(
        grid, op.read, (), decode(op.attributes.get("nodes", encode(())), tuple[str, ...])
    )


def _bytes_of(value: SSAValue) -> bytes:
    match value.owner:
        case hal.ScalarOp(record=hal.Pattern(data)):
            return data
        case arith.ConstantOp(value=IntegerAttr() | FloatAttr() as number):
            return bytes(tile.elements_of(value.type)[0].numpy.type(number.value.data).tobytes())
    raise Error("the value of a fill must be a constant")
