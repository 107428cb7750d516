"""Lower a straight host function to the `llvm` dialect."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects import arith, func, llvm, memref, scf
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    AffineMapAttr,
    FloatAttr,
    IndexType,
    IntegerAttr,
    IntegerType,
    MemRefType,
    NoneAttr,
    StridedLayoutAttr,
    f16,
    f32,
    f64,
    i1,
    i8,
    i64,
)
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.ir.affine import AffineMap

from tilewright.base.errors import Error
from tilewright.base.symbolic import Dim
from tilewright.host.runtime_calls import POINTER, FunctionBuilder
from tilewright.host.streams import Streams
from tilewright.ir.dialects import gpu, hal, tile

_ARITHMETIC = {"arith.addi": llvm.AddOp, "arith.subi": llvm.SubOp, "arith.muli": llvm.MulOp}


@dataclass(frozen=True)
class Buffer:
    """What an identity layout needs of a memref's descriptor."""

    allocated: SSAValue
    aligned: SSAValue
    sizes: Sequence[SSAValue | int]


def stored_type(type: Attribute) -> IntegerType:
    """The integer that holds the bits of a scalar in memory."""
    if isinstance(type, IndexType):
        return i64
    if isinstance(type, IntegerType) and type.bitwidth in (1, 8, 16, 32, 64):
        return IntegerType(max(type.bitwidth, 8))
    if type not in tile.ELEMENT_TYPES.values():
        raise Error(f"needs an integer or float of 8, 16, 32 or 64 bits, i1 or index, but has {type}")
    return IntegerType(tile.elements_of(type)[0].bits)


def _passed_type(type: Attribute) -> Attribute:
    """llvmlite has no type for bf16, so that is passed as its bits."""
    return type if type in (i1, f16, f32, f64) else stored_type(type)


def _has_identity_layout(type: MemRefType) -> bool:
    layout, shape = type.layout, type.get_shape()
    if isinstance(layout, AffineMapAttr):
        return layout.data == AffineMap.identity(len(shape))
    if isinstance(layout, StridedLayoutAttr):
        dense = MemRefType(type.element_type, shape).get_strides()
        same = dense is not None and tuple(layout.get_strides()) == tuple(dense)
        return same and DYNAMIC_INDEX not in shape[1:] and layout.get_offset() == 0
    return isinstance(layout, NoneAttr)


class FunctionLowering:
    def __init__(self, code: FunctionBuilder) -> None:
        self.code = code
        self.streams = Streams(self.code)
        self.scalars: dict[SSAValue, SSAValue] = {}
        self.buffers: dict[SSAValue, Buffer] = {}

    def function(self, op: func.FuncOp) -> llvm.FuncOp:
        name, results = op.sym_name.data, op.function_type.outputs.data
        try:
            if len(op.body.blocks) != 1 or len(results) > 1:
                raise Error("needs a body of one block, and at most one result")
            result_types = [_passed_type(type) for type in results]
            for argument in op.body.block.args:
                self.parameter(argument)
        except Error as refusal:
            raise Error(f"'{op.name}' op @{name} {refusal}") from None
        self.lower(op.body.block)
        result = None
        if result_types and (end := op.get_return_op()):
            result = self.bitcast(self.scalars[end.operands[0]], result_types[0])
        return self.code.finish(name, result, {})

    def parameter(self, argument: SSAValue) -> None:
        """A memref comes as its descriptor's fields: two pointers, the offset, the sizes and the strides."""
        if not isinstance(type := argument.type, MemRefType):
            self.scalars[argument] = self.code.parameter(_passed_type(type))
            return
        shape = type.get_shape()
        allocated, aligned, _, *numbers = map(
            self.code.parameter, [POINTER, POINTER, i64, *[i64] * (2 * len(shape))]
        )
        sizes = [given if n == DYNAMIC_INDEX else n for n, given in zip(shape, numbers, strict=False)]
        self.buffers[argument] = Buffer(allocated, aligned, sizes)

    def lower(self, block: Block) -> None:
        for op in block.ops:
            try:
                if isinstance(op, gpu.HostOp):
                    self.host_op(op)
                elif not isinstance(op, func.ReturnOp | scf.YieldOp | scf.ConditionOp):
                    self.value_op(op)
            except Error as refusal:
                raise Error(f"'{op.name}' op {refusal}") from None

    def value_op(self, op: Operation) -> None:
        code = self.code
        match op:
            case arith.ConstantOp(value=IntegerAttr() as number):
                type = i1 if op.result.type == i1 else stored_type(op.result.type)
                self.scalars[op.result] = code.constant(number.value.data, type)
            case arith.ConstantOp(value=FloatAttr() as number):
                stored_type(number.type)
                self.literal(
                    op.result, tile.elements_of(number.type)[0].numpy.type(number.value.data).tobytes()
                )
            case hal.ScalarOp(record=hal.Pattern(data)):
                self.literal(op.results[0], data)
            case hal.SizeOp(record=hal.Size(size)):
                self.scalars[op.results[0]] = self.size(size, stored_type(op.results[0].type))
            case hal.SlotOp(record=hal.Slot(offset, count)):
                arena = self.buffer(op.operands[0])
                start = code.advance(arena.aligned, code.size(offset))
                self.buffers[op.results[0]] = Buffer(arena.allocated, start, [self.count(count)])
            case memref.CastOp() | memref.MemorySpaceCastOp():
                source, target = self.buffers[op.operands[0]], op.results[0].type
                if not isinstance(target, MemRefType):
                    raise Error(f"needs a ranked memref, but has {target}")
                pairs = zip(target.get_shape(), source.sizes, strict=True)
                sizes = [known if n == DYNAMIC_INDEX else n for n, known in pairs]
                self.buffers[op.results[0]] = Buffer(source.allocated, source.aligned, sizes)
            case memref.DimOp():
                self.scalars[op.result] = code.product([self.dimension(op)])
            case _ if op.name in _ARITHMETIC:
                left, right = (self.scalars[operand] for operand in op.operands)
                self.scalars[op.results[0]] = code.add(_ARITHMETIC[op.name](left, right))
            case _:
                raise Error("is not among the ops that gpu-to-llvm lowers")

    def size(self, size: Dim, type: IntegerType) -> SSAValue:
        wide = self.code.size(size)
        return wide if type == i64 else self.code.add(llvm.TruncOp(wide, type))

    def count(self, size: Dim) -> SSAValue | int:
        return size if isinstance(size, int) else self.code.size(size)

    def literal(self, value: SSAValue, data: bytes) -> None:
        self.scalars[value] = self.code.constant(int.from_bytes(data, "little"), stored_type(value.type))

    def dimension(self, op: memref.DimOp) -> SSAValue | int:
        sizes = self.buffers[op.source].sizes
        match op.index.owner:
            case arith.ConstantOp(value=IntegerAttr() as axis) if 0 <= axis.value.data < len(sizes):
                return sizes[axis.value.data]
        raise Error(f"needs a constant axis below {len(sizes)}")

    def host_op(self, op: gpu.HostOp) -> None:
        if isinstance(op, gpu.WaitOp):
            if op.token:
                self.streams.define(op.token, self.streams.join(op.dependencies))
            else:
                self.streams.synchronize(op.dependencies)
            return
        if not op.token:
            raise Error("must be async for gpu-to-llvm: run gpu-chain-tokens first")
        if (count := len(op.dependencies)) != 1:
            raise Error(f"needs exactly one dependency, but has {count}: get one token from 'gpu.wait async'")
        stream = self.streams.after(op.dependencies[0])
        self.enqueue(op, stream)
        self.streams.define(op.token, stream)

    def enqueue(self, op: gpu.HostOp, stream: SSAValue) -> None:
        code = self.code
        match op:
            case gpu.MemsetOp(arguments=[target, value]):
                buffer, name = self.buffer(target), f"mgpuMemset{stored_type(value.type).bitwidth}"
                code.call(name, buffer.aligned, self.bits(value), code.product(buffer.sizes), stream)
            case gpu.MemcpyOp(arguments=[target, source]):
                to, read = self.buffer(target), self.buffer(source)
                code.call("mgpuMemcpy", to.aligned, read.aligned, self.byte_count(source, read.sizes), stream)
            case gpu.AllocOp():
                result, given = op.results[0], (self.scalars[size] for size in op.arguments)
                sizes = [next(given) if n == DYNAMIC_INDEX else n for n in dense_type(result).get_shape()]
                shared = int("hostShared" in op.properties)
                (start,) = code.call("mgpuMemAlloc", self.byte_count(result, sizes), stream, shared).results
                self.buffers[result] = Buffer(start, start, sizes)
            case gpu.DeallocOp(arguments=[target]):
                code.call("mgpuMemFree", self.buffers[target].allocated, stream)
            case gpu.LaunchFuncOp():
                self.launch(op, stream)
            case _:
                raise Error("is not among the ops that gpu-to-llvm lowers")

    def launch(self, op: gpu.LaunchFuncOp, stream: SSAValue) -> None:
        code = self.code
        kernel = code.kernel(op.kernel.root_reference.data, op.kernel.nested_references.data[0].data)
        values = [self.buffer(a).aligned if a in self.buffers else self.bits(a) for a in op.kernel_arguments]
        addresses = code.arguments(values)
        sizes = [self.scalars[size] for size in (*op.blocks, *op.threads)]
        grid = [size if size.type == i64 else code.add(llvm.ZExtOp(size, i64)) for size in sizes]
        shared = self.scalars[op.shared_bytes] if op.shared_bytes else 0
        code.call("mgpuLaunchKernel", kernel, *grid, shared, stream, addresses, 0, len(values))

    def buffer(self, value: SSAValue) -> Buffer:
        dense_type(value)
        return self.buffers[value]

    def byte_count(self, value: SSAValue, sizes: Sequence[SSAValue | int]) -> SSAValue:
        return self.code.product([*sizes, stored_type(dense_type(value).element_type).size])

    def bits(self, value: SSAValue) -> SSAValue:
        scalar = self.scalars[value]
        if scalar.type == i1:
            return self.code.add(llvm.ZExtOp(scalar, i8))
        return self.bitcast(scalar, stored_type(value.type))

    def bitcast(self, scalar: SSAValue, type: Attribute) -> SSAValue:
        return scalar if scalar.type == type else self.code.add(llvm.BitcastOp(scalar, type))


def dense_type(value: SSAValue) -> MemRefType:
    if not isinstance(type := value.type, MemRefType) or not _has_identity_layout(type):
        raise Error(f"needs a memref with an identity layout, but has {type}")
    return type
