"""Lower a `hal.program` to a function of the `llvm` dialect."""

from collections.abc import Sequence

from xdsl.dialects import llvm, scf
from xdsl.dialects.builtin import (
    IntegerType,
    i1,
    i64,
)
from xdsl.ir import Block, Operation, Region, SSAValue

from tilewright.base.late_sizes import variable_of
from tilewright.base.symbolic import Dim, bounds
from tilewright.host.function_to_llvm import Buffer, FunctionLowering, dense_type, stored_type
from tilewright.host.runtime_calls import POINTER, FunctionBuilder
from tilewright.host.signature import input_symbols, room_symbols
from tilewright.host.weights import WeightLayout
from tilewright.ir.dialects import hal
from tilewright.ir.dialects.attributes import encode

ENTRY = "tilewright_run"
"""The name of the function that a `hal.program` becomes."""

LARGEST_SIZE = (1 << 63) - 1


class ProgramLowering(FunctionLowering):
    """Adds weights, control flow and sizes that are bound during the run."""

    def __init__(self, declarations: dict[str, Operation], op: hal.ProgramOp) -> None:
        super().__init__(FunctionBuilder(declarations, checks_overflow=True))
        self.op, self.layout, self.weights = op, WeightLayout(op), self.code.parameter(POINTER)

    def program(self) -> llvm.FuncOp:
        code, op = self.code, self.op
        pointers = [code.parameter(POINTER) for _ in op.body.args]
        symbols = input_symbols(op.record) + room_symbols(op.record)
        code.symbols = {symbol.name: code.parameter(i64) for symbol in symbols}
        late = {inner.operands[0] for inner in op.body.ops if isinstance(inner, hal.ProvideOp)}
        for argument, pointer, type in zip(op.body.args, pointers, op.record.types, strict=True):
            if argument not in late:
                self.buffers[argument] = Buffer(pointer, pointer, [self.count(type.count)])
        self.lower(op.body)
        return code.finish(ENTRY, None, {"tilewright.symbols": encode(tuple(code.symbols))})

    def value_op(self, op: Operation) -> None:
        code = self.code
        match op:
            case hal.WeightOp():
                start = code.advance(self.weights, code.constant(self.layout.offsets[op.record]))
                self.buffers[op.results[0]] = Buffer(start, start, [self.count(op.record.type.count)])
            case hal.ReadOp():
                (result,), source = op.results, self.buffer(op.operands[0]).aligned
                (word,) = code.call("tilewrightRead", source, stored_type(result.type).size).results
                self.scalars[result] = code.less(code.constant(0), word) if result.type == i1 else word
            case hal.BindOp():
                self.bind(op)
            case hal.RequireOp():
                left, right = code.size(op.record.left), code.size(op.record.wanted)
                subject = f"the inputs do not fit the model ({op.record.reason}): a size"
                self.check(left, right, right, subject)
            case hal.ProvideOp():
                self.provide(op.operands[0])
            case scf.IfOp():
                self.branch(op)
            case scf.WhileOp():
                self.loop(op)
            case _:
                super().value_op(op)

    def check(self, value: SSAValue, low: SSAValue | int, high: SSAValue | int, subject: str) -> SSAValue:
        text = self.code.text(f"subject::{len(self.code.declarations)}", subject)
        return self.code.call("tilewrightCheck", value, low, high, text).results[0]

    def size(self, size: Dim, type: IntegerType) -> SSAValue:
        limit = 1 << type.bitwidth - 1
        if type != i64 and bounds(size)[1] >= limit:
            self.check(self.code.size(size), -limit, limit - 1, "the size of a kernel's working memory")
        return super().size(size, type)

    def bind(self, op: hal.BindOp) -> None:
        """Kernels were simplified with a symbol's bounds, so a value from the device is held to them."""
        for symbol, operand in zip(map(variable_of, op.record.symbols), op.operands, strict=True):
            value = self.scalars[operand]
            if isinstance(operand.owner, hal.ReadOp):
                subject = "a size computed" + "".join(f" in node '{node}'" for node in op.nodes[:1])
                for high in (int(min(symbol.high, LARGEST_SIZE)), *symbol.ceilings):
                    value = self.check(value, int(symbol.low), self.code.size(high), subject)
            self.code.bind(symbol.name, value)

    def provide(self, output: SSAValue) -> None:
        code, position = self.code, self.op.body.args.index(output)
        type, number = self.op.record.types[position], position - len(self.op.record.interface.inputs)
        shape = code.array([code.size(size) for size in type.shape], i64)
        (start,) = code.call("tilewrightProvide", number, shape).results
        self.buffers[output] = Buffer(start, start, [self.count(type.count)])

    def branch(self, op: scf.IfOp) -> None:
        starts, end = (Block(), Block()), _block_for(op.results)
        self.code.append(llvm.CondBrOp(self.scalars[op.cond], starts[0], [], starts[1], []))
        for start, region in zip(starts, op.regions, strict=True):
            self.enter(start, [])
            self.jump(end, self.region(region))
        self.enter(end, op.results)

    def loop(self, op: scf.WhileOp) -> None:
        before, after = op.regions
        test, body, end = _block_for(op.operands), _block_for(op.results), _block_for(op.results)
        self.jump(test, op.operands)
        self.enter(test, before.block.args)
        condition, *carried = self.region(before)
        passed = [self.buffers[value].allocated for value in carried]
        self.code.append(llvm.CondBrOp(self.scalars[condition], body, passed, end, passed))
        self.enter(body, after.block.args)
        self.jump(test, self.region(after))
        self.enter(end, op.results)

    def region(self, region: Region) -> Sequence[SSAValue]:
        """Gives the operands of its terminator."""
        for block in region.blocks:
            self.lower(block)
        return [value for block in region.blocks if block.last_op for value in block.last_op.operands]

    def jump(self, block: Block, allocations: Sequence[SSAValue]) -> None:
        self.code.append(llvm.BrOp(block, *(self.buffers[value].allocated for value in allocations)))

    def enter(self, block: Block, allocations: Sequence[SSAValue]) -> None:
        """They are used only through `hal.slot`, so they need no sizes."""
        self.code.continue_in(block)
        for value, pointer in zip(allocations, block.args, strict=True):
            self.buffers[value] = Buffer(pointer, pointer, [])


def _block_for(allocations: Sequence[SSAValue]) -> Block:
    for value in allocations:
        dense_type(value)
    return Block(arg_types=[POINTER] * len(allocations))
