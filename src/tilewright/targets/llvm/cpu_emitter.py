"""Kernel IR to LLVM IR for x86-64 and Arm."""

from collections.abc import Sequence

from xdsl.dialects.builtin import MemRefType
from xdsl.ir import Operation

from tilewright.base.dtypes import DType
from tilewright.ir.dialects import tile
from tilewright.kernels.cpu.machine import CpuMachine
from tilewright.targets.llvm.emitter import Emitter, Operand, Result, i32, typed

_PURE = "nounwind willreturn memory(none)"


class CpuEmitter(Emitter):
    def __init__(self, machine: CpuMachine, features: tuple[str, ...], tuning: str) -> None:
        super().__init__()
        self.features, self.vector_bytes = features, machine.vector_bytes
        bits = 8 * machine.vector_bytes
        self.attributes = (
            f'noinline nounwind "tune-cpu"="{tuning}" "no-builtins" '
            f'"min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'
        )
        self.defined: set[str] = set()

    def add(self, op: tile.KernelOp | tile.FunctionOp) -> None:
        """Behind a kernel's entry point is a function whose buffers are known not to overlap."""
        name = op.record.name
        self.defined.add(name)
        self.declarations.pop(name, None)
        if isinstance(op, tile.FunctionOp):
            self.function(f"void @{name}", op.body, attributes=self.attributes)
            return
        special = ["i64 %workgroup", "ptr noalias %scratch", "ptr %status"]
        self.function(f"internal void @{name}.body", op.body, special, self.attributes)
        buffers = sum(isinstance(argument.type, MemRefType) for argument in op.body.args)
        tables = [("ptr", "%bindings", buffers), ("i64", "%dims", len(op.body.args) - buffers)]
        arguments = []
        for type, table, size in tables:
            for position in range(size):
                address = self.assign(f"getelementptr {type}, ptr {table}, i64 {position}")
                arguments.append(f"{type} {self.assign(f'load {type}, ptr {address}')}")
        self.lines.append(f"tail call void @{name}.body({', '.join(arguments + special)})")
        self.define(f"void @{name}(ptr %bindings, ptr %dims, {', '.join(special)}) {self.attributes}")

    def operation(self, op: Operation, operands: list[Operand]) -> Result:
        match op:
            case tile.SpecialOp():
                return f"%{op.record.name}"
            case tile.AddressOp():
                return self.assign(
                    f"ptrtoint {self.address(*operands)} to {self.describe('', op.results[0]).type}"
                )
            case tile.BufferAtOp():
                return self.assign(f"inttoptr {operands[0]} to ptr")
            case tile.PrefetchOp():
                read, second_level, data = map(i32, (0, 2, 1))
                self.intrinsic("llvm.prefetch.p0", "void", self.address(*operands), read, second_level, data)
                return None
            case tile.IntrinsicOp():
                result = self.describe("", op.results[0]).type
                return self.intrinsic(f"llvm.{op.record.name}", result, *map(self._as_declared, operands))
            case tile.EffectOp():
                self.intrinsic(f"llvm.{op.record.name}", "void", *operands)
                return None
            case tile.CallOp() if (name := op.record.name) not in self.defined:
                self.declare(name, "void", [each.type for each in operands])
        return super().operation(op, operands)

    def _as_declared(self, value: Operand) -> Operand:
        type = f"<{value.lanes} x bfloat>"
        return (
            Operand(self.assign(f"bitcast {value} to {type}"), type) if value.dtype is DType.bf16 else value
        )

    def load(self, result: Operand, aligned: bool, address: Operand, mask: Operand | None = None) -> str:
        """LLVM 22 can drop the mask of a load whose user has the same one, and so read past a buffer.

        Hiding where the value comes from costs no instruction, but only a whole register can be hidden.
        With AVX and AVX2 it also loads, without any mask, a register whose part of the mask is known to be 0.
        """
        if not mask or result.lanes == 1 or address.lanes > 1 or mask.lanes == 1:
            return super().load(result, aligned, address, mask)
        nbytes = result.lanes * result.dtype.size
        if "avx512f" not in self.features:
            is_split = nbytes > self.vector_bytes == 32 and result.dtype.size >= 4
            return super().load(result, aligned, address, self._opaque(mask) if is_split else mask)
        if nbytes not in (16, 32, self.vector_bytes):
            return super().load(result, aligned, address, self._opaque(mask))
        return self._hidden(Operand(super().load(result, aligned, address, mask), result.type), nbytes)

    def shuffle(self, lanes: Sequence[int], *sources: Operand) -> str:
        """LLVM 22 can take repeated lanes, of which every other is masked, for an extension, and abort."""
        name, dtype = super().shuffle(lanes, *sources), sources[0].dtype
        repeats = 1 < len(set(lanes)) < len(lanes) and len(lanes) * dtype.size == self.vector_bytes == 64
        if repeats and dtype is not DType.bool:
            return self._hidden(typed(name, dtype, len(lanes)), 64)
        return name

    def _hidden(self, value: Operand, nbytes: int) -> str:
        """The same register, of which the optimiser knows nothing."""
        words = f"<{nbytes // 8} x i64>"
        plain = self.assign(f"bitcast {value} to {words}")
        hidden = self.assign(f'call {words} asm "", "=v,0"({words} {plain}) {_PURE}')
        return self.assign(f"bitcast {words} {hidden} to {value.type}")

    def store(self, aligned: bool, value: Operand, address: Operand, mask: Operand | None = None) -> None:
        """LLVM 22 merges a truncation into a masked store and then, if it knows that only one lane is set,
        stores that lane at its width before the truncation, over the elements that follow."""
        may_be_truncated = value.dtype.size < 8 and value.dtype not in (DType.f16, DType.f32)
        if mask and mask.lanes > 1 and address.lanes == 1 and may_be_truncated and "avx512f" in self.features:
            mask = self._opaque(mask)
        super().store(aligned, value, address, mask)

    def _opaque(self, mask: Operand) -> Operand:
        """The same mask, of which the optimiser knows nothing."""
        zero = self.assign(f'call i32 asm "", "=r,0"(i32 0) {_PURE}')
        false = self.splat(typed(self.assign(f"trunc i32 {zero} to i1"), DType.bool), mask.lanes)
        return typed(self.assign(f"xor {mask}, {false.name}"), DType.bool, mask.lanes)
