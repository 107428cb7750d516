"""Kernel IR to the text of LLVM IR. A target's subclass adds its calling convention and special ops."""

import struct
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from xdsl.dialects import scf
from xdsl.dialects.builtin import MemRefType
from xdsl.ir import Block, Operation, SSAValue

from tilewright.base.dtypes import DType
from tilewright.base.llvm_text import LlvmText
from tilewright.ir.dialects import tile

_FLOAT_NAMES = {DType.f16: "half", DType.bf16: "i16", DType.f32: "float", DType.f64: "double"}
_FLOAT_INTRINSICS = {
    "abs": "fabs",
    "round": "roundeven",
    "sqrt": "sqrt",
    "floor": "floor",
    "ceil": "ceil",
    "fma": "fma",
    "multiply_add": "fma",
}
_INSTRUCTIONS = {
    # kind: float, signed, unsigned
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "rem": ("", "srem", "urem"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shift_left": ("", "shl", "shl"),
    "shift_right": ("", "ashr", "lshr"),
    "equal": ("fcmp oeq", "icmp eq", "icmp eq"),
    "not_equal": ("fcmp une", "icmp ne", "icmp ne"),
    "less": ("fcmp olt", "icmp slt", "icmp ult"),
    "less_equal": ("fcmp ole", "icmp sle", "icmp ule"),
}

_REMAINDER = """define internal {t} @remainder.{t}({t} %a, {t} %b) {{
entry:
%x = call {t} @llvm.fabs.{s}({t} %a)
%y = call {t} @llvm.fabs.{s}({t} %b)
%finite = fcmp olt {t} %x, 0x7FF0000000000000
%divisor = fcmp ogt {t} %y, 0.0
%defined = and i1 %finite, %divisor
br i1 %defined, label %grow, label %undefined
grow:
%largest = phi {t} [%y, %entry], [%twice, %grow]
%twice = fadd {t} %largest, %largest
%fits = fcmp ole {t} %twice, %x
br i1 %fits, label %grow, label %shrink
shrink:
%rest = phi {t} [%x, %grow], [%next, %shrink]
%step = phi {t} [%largest, %grow], [%half, %shrink]
%less = fsub {t} %rest, %step
%takes = fcmp ole {t} %step, %rest
%next = select i1 %takes, {t} %less, {t} %rest
%half = fmul {t} %step, 0.5
%again = fcmp ogt {t} %step, %y
br i1 %again, label %shrink, label %done
done:
%result = call {t} @llvm.copysign.{s}({t} %next, {t} %a)
ret {t} %result
undefined:
ret {t} 0x7FF8000000000000
}}"""
"""Long division, in which every subtraction is exact. `frem` rounds on GPUs and calls libm on CPUs."""


def type_name(dtype: DType, lanes: int = 1) -> str:
    """bf16 is only ever moved, so it is an i16 and needs no support from the back end."""
    element = "i1" if dtype is DType.bool else _FLOAT_NAMES.get(dtype, f"i{dtype.bits}")
    return element if lanes == 1 else f"<{lanes} x {element}>"


def type_suffix(dtype: DType, lanes: int = 1) -> str:
    element = dtype.name if dtype.is_float and dtype is not DType.bf16 else type_name(dtype)
    return element if lanes == 1 else f"v{lanes}{element}"


class Operand:
    """An LLVM value. It prints with its type."""

    def __init__(self, name: str, type: str, dtype: DType = DType.u8, lanes: int = 1) -> None:
        self.name, self.type, self.dtype, self.lanes = name, type, dtype, lanes

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def typed(name: str, dtype: DType, lanes: int = 1) -> Operand:
    return Operand(name, type_name(dtype, lanes), dtype, lanes)


def i32(name: object) -> Operand:
    return typed(str(name), DType.i32)


Result: TypeAlias = Operand | str | list[Operand] | None
"""What an op gives: a value or its name, several values, or nothing."""


class Emitter(LlvmText):
    pointer = "ptr"
    """The type of a kernel's buffers."""
    local_space = 0

    def __init__(self) -> None:
        super().__init__()
        self.values: dict[SSAValue, Operand] = {}

    def function(self, head: str, body: Block, extra: Sequence[str] = (), attributes: str = "") -> None:
        """Define `head(block arguments, extra) attributes`."""
        parameters = []
        for argument in body.args:
            value = self.values[argument] = self.describe(f"%argument{argument.index}", argument)
            is_buffer = isinstance(argument.type, MemRefType)
            parameters.append(f"{value.type} noalias {value.name}" if is_buffer else str(value))
        self.enter(body)
        self.block(body)
        self.define(f"{head}({', '.join([*parameters, *extra])}) {attributes}")

    def enter(self, body: Block) -> None:
        """What a function does before its body."""

    def describe(self, name: str, like: SSAValue) -> Operand:
        dtype, lanes = tile.elements_of(like.type)
        return (
            Operand(name, self.pointer, dtype)
            if isinstance(like.type, MemRefType)
            else typed(name, dtype, lanes)
        )

    def intrinsic(self, name: str, result: str, *arguments: Operand) -> str:
        self.declare(name, result, [a.type for a in arguments])
        call = f"call {result} @{name}({', '.join(map(str, arguments))})"
        if result != "void":
            return self.assign(call)
        self.lines.append(call)
        return ""

    def block(self, block: Block) -> None:
        for op in block.ops:
            result = self.operation(op, [self.values[operand] for operand in op.operands])
            if isinstance(result, list):
                self.values |= zip(op.results, result, strict=True)
            elif result is not None:
                self.values[op.results[0]] = (
                    result if isinstance(result, Operand) else self.describe(result, op.results[0])
                )

    def operation(self, op: Operation, operands: list[Operand]) -> Result:
        match op:
            case tile.ComputeOp():
                return self.compute(op.record.name, operands, *tile.elements_of(op.results[0].type))
            case tile.ConstantOp():
                return self.constant(op.record.name, *tile.elements_of(op.results[0].type))
            case tile.LoadOp():
                result = self.describe("", op.results[0])
                return self.load(result, op.record.aligned, self.address(*operands[:2]), *operands[2:])
            case tile.StoreOp():
                self.store(op.record.aligned, operands[0], self.address(*operands[1:3]), *operands[3:])
            case tile.ViewOp():
                address = self.address(*operands)
                return Operand(address.name, address.type, tile.elements_of(op.results[0].type)[0])
            case tile.ShuffleOp():
                return self.shuffle(op.record.lanes, *operands)
            case tile.LocalOp():
                dtype, size = tile.elements_of(op.results[0].type)
                name = f"%local{next(self.numbers)}"
                space = f", addrspace({self.local_space})" if self.local_space else ""
                self.locals.append(f"{name} = alloca [{size} x {self.stored_name(dtype)}], align 64{space}")
                return Operand(name, f"ptr addrspace({self.local_space})" if space else "ptr", dtype)
            case tile.CallOp():
                self.lines.append(f"call void @{op.record.name}({', '.join(map(str, operands))})")
            case scf.ForOp():
                self.loop(op.body.block, *operands)
            case scf.IfOp():
                with self.when(operands[0]):
                    self.block(op.true_region.block)
            case scf.YieldOp():
                pass
            case _:
                raise NotImplementedError(op.name)
        return None

    def loop(self, body: Block, start: Operand, stop: Operand, step: Operand) -> None:
        number = next(self.numbers)
        counter = self.values[body.args[0]] = typed(f"%i{number}", start.dtype)
        enters = self.assign(f"icmp slt {start}, {stop.name}")
        self.lines.append(f"br i1 {enters}, label %loop{number}, label %end{number}")
        first = f"[{start.name}, %{self.label}]"
        self.start(f"loop{number}")
        self.lines.append(f"{counter.name} = phi {start.type} {first}, [%next{number}, %latch{number}]")
        self.block(body)
        self.lines.append(f"br label %latch{number}")
        self.start(f"latch{number}")
        self.lines.append(f"%next{number} = add nsw {counter}, {step.name}")
        again = self.assign(f"icmp slt {start.type} %next{number}, {stop.name}")
        self.lines.append(f"br i1 {again}, label %loop{number}, label %end{number}")
        self.start(f"end{number}")

    def constant(self, text: str, dtype: DType, lanes: int) -> str:
        if dtype.is_float:
            with np.errstate(over="ignore"):
                text = "0x" + struct.pack(">d", dtype.numpy.type(float(text))).hex()
        elif dtype is not DType.bool:
            half = 1 << dtype.bits - 1
            text = str((int(text) + half) % (2 * half) - half)
        return text if lanes == 1 else f"splat ({type_name(dtype)} {text})"

    def compute(self, kind: str, operands: list[Operand], dtype: DType, lanes: int) -> str:
        result = type_name(dtype, lanes)
        if kind == "lane_numbers":
            return "<" + ", ".join(f"{type_name(dtype)} {lane}" for lane in range(lanes)) + ">"
        a = operands[0]
        if kind == "rem" and dtype.is_float:
            return self.each_lane(self.remainder, *operands).name
        if kind in _INSTRUCTIONS:
            instruction = _INSTRUCTIONS[kind][0 if a.dtype.is_float else 1 if a.dtype.is_signed else 2]
            return self.assign(f"{instruction} {a}, {operands[1].name}")
        suffix = type_suffix(dtype, lanes)
        match kind:
            case "select":
                return self.assign(f"select {a}, {operands[1]}, {operands[2]}")
            case "splat":
                return self.splat(a, lanes).name
            case "neg":
                return self.assign(f"fneg {a}")
            case "bitcast" | "convert" if a.type == result:
                return a.name
            case "bitcast":
                return self.assign(f"bitcast {a} to {result}")
            case "convert":
                return self.assign(f"{_conversion(a.dtype, dtype)} {a} to {result}")
            case "min" | "max":
                return self.intrinsic(
                    f"llvm.{'s' if dtype.is_signed else 'u'}{kind}.{suffix}", result, *operands
                )
            case "abs" if dtype.is_integer:
                return self.intrinsic(f"llvm.abs.{suffix}", result, a, typed("false", DType.bool))
        return self.intrinsic(f"llvm.{_FLOAT_INTRINSICS[kind]}.{suffix}", result, *operands)

    def remainder(self, a: Operand, b: Operand) -> Operand:
        self.declarations[f"remainder.{a.type}"] = _REMAINDER.format(t=a.type, s=a.dtype.name)
        return typed(self.assign(f"call {a.type} @remainder.{a.type}({a}, {b})"), a.dtype)

    def each_lane(self, function: Callable[..., Operand], *operands: Operand) -> Operand:
        lanes = range(operands[0].lanes)
        return self.vector([function(*(self.element(o, lane) for o in operands)) for lane in lanes])

    def splat(self, scalar: Operand, lanes: int) -> Operand:
        if scalar.lanes == lanes:
            return scalar
        vector = type_name(scalar.dtype, lanes)
        first = self.assign(f"insertelement {vector} poison, {scalar}, i32 0")
        name = self.assign(
            f"shufflevector {vector} {first}, {vector} poison, <{lanes} x i32> zeroinitializer"
        )
        return typed(name, scalar.dtype, lanes)

    def shuffle(self, lanes: Sequence[int], *sources: Operand) -> str:
        a, b = sources[0], sources[-1]
        if len(lanes) > 1 and len(sources) <= 2 and a.lanes == b.lanes > 1:
            picks = ", ".join(f"i32 {lane}" for lane in lanes)
            return self.assign(f"shufflevector {a}, {b}, <{len(lanes)} x i32> <{picks}>")
        places = [(source, lane) for source in sources for lane in range(source.lanes)]
        return self.vector([self.element(*places[lane]) for lane in lanes]).name

    def element(self, vector: Operand, lane: int) -> Operand:
        if vector.lanes == 1:
            return vector
        type = vector.type.partition(" x ")[2].removesuffix(">")
        return Operand(self.assign(f"extractelement {vector}, i32 {lane}"), type, vector.dtype)

    def vector(self, elements: Sequence[Operand]) -> Operand:
        if len(elements) == 1:
            return elements[0]
        result = typed("poison", elements[0].dtype, len(elements))
        for lane, element in enumerate(elements):
            result.name = self.assign(f"insertelement {result}, {element}, i32 {lane}")
        return result

    def stored_name(self, dtype: DType) -> str:
        return "i8" if dtype is DType.bool else type_name(dtype)

    def address(self, buffer: Operand, offset: Operand) -> Operand:
        """Not `inbounds`: a masked access may start outside its buffer."""
        name = self.assign(f"getelementptr {self.stored_name(buffer.dtype)}, {buffer}, {offset}")
        type = buffer.type if offset.lanes == 1 else f"<{offset.lanes} x {buffer.type}>"
        return Operand(name, type, buffer.dtype, offset.lanes)

    def load(self, result: Operand, aligned: bool, address: Operand, mask: Operand | None = None) -> str:
        size = result.dtype.size
        if mask is None and address.lanes == 1:
            return self.assign(f"load {result.type}, {address}, align {size}")
        if result.lanes == 1 or (mask and mask.lanes == address.lanes == 1):
            self.declarations["zeros"] = "@zeros = private constant [512 x i8] zeroinitializer, align 64"
            source = self.assign(f"select {mask}, {address}, ptr @zeros")
            return self.assign(f"load {result.type}, ptr {source}, align {size}")
        zeros = Operand("zeroinitializer", result.type)
        name = self._masked_name("load" if address.lanes == 1 else "gather", result, address)
        return self.intrinsic(name, result.type, address, self._lane_mask(mask, result.lanes), zeros)

    def store(self, aligned: bool, value: Operand, address: Operand, mask: Operand | None = None) -> None:
        if address.lanes > 1 or (mask and mask.lanes > 1):
            name = self._masked_name("store" if address.lanes == 1 else "scatter", value, address)
            self.intrinsic(name, "void", value, address, self._lane_mask(mask, value.lanes))
            return
        with self.when(mask):
            self.lines.append(f"store {value}, {address}, align {value.dtype.size}")

    def _masked_name(self, kind: str, value: Operand, address: Operand) -> str:
        pointers = "p0" if address.lanes == 1 else f"v{address.lanes}p0"
        return f"llvm.masked.{kind}.{type_suffix(value.dtype, value.lanes)}.{pointers}"

    def _lane_mask(self, mask: Operand | None, lanes: int) -> Operand:
        return self.splat(mask or typed("true", DType.bool), lanes)


def _conversion(source: DType, target: DType) -> str:
    if source.is_float and target.is_float:
        return "fpext" if target.size > source.size else "fptrunc"
    if source.is_float:
        return "fptosi" if target.is_signed else "fptoui"
    if target.is_float:
        return "sitofp" if source.is_signed else "uitofp"
    if target.size < source.size:
        return "trunc"
    return "sext" if source.is_signed else "zext"
