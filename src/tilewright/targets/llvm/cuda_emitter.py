"""Kernel IR to LLVM IR for NVPTX."""

import re
from itertools import product

from xdsl.ir import Block, Operation, SSAValue

from tilewright.base.dtypes import DType
from tilewright.base.kernel_blocks import FIRST_ARGUMENT_WORD, WORKGROUPS_WORD
from tilewright.ir.dialects import tile
from tilewright.kernels.gpu.long_sums import EARLIER_RUNS
from tilewright.targets.llvm.emitter import Operand, Result, i32, typed
from tilewright.targets.llvm.gpu_emitter import GpuEmitter


class CudaEmitter(GpuEmitter):
    convention = "ptx_kernel"

    def __init__(self, waits: bool = False) -> None:
        """With `waits`, the kernel may be launched while the one before it runs."""
        super().__init__()
        self.waits, self.reads_block = waits, False

    def add(self, op: tile.KernelOp) -> None:
        self.reads_block = bool(op.record.dims) or not isinstance(op.record.workgroups, int)
        super().add(op)

    def enter(self, body: Block) -> None:
        if self.reads_block:
            last = self.assign(f"add i64 {self.block_word(WORKGROUPS_WORD)}, -1")
            own = self.assign(f"zext {self.special('workgroup')} to i64")
            self.lines.append(
                f"br i1 {self.assign(f'icmp ugt i64 {own}, {last}')}, label %spare, label %work"
            )
            self.lines += ["spare:", "ret void"]
            self.start("work")
            for argument in body.args:
                self.add_to(argument, self.block_word(FIRST_ARGUMENT_WORD + argument.index))
        if self.waits:  # Every pointer depends on the wait, so that LLVM moves no access before it.
            text = "griddepcontrol.wait; griddepcontrol.launch_dependents; mov.u64 $0, 0;"
            zero = self.assign(f'call i64 asm sideeffect "{text}", "=l,~{{memory}}"() convergent nounwind')
            for argument in body.args:
                if self.values[argument].type == self.pointer:
                    self.add_to(argument, zero)

    def block_word(self, number: int) -> str:
        address = self.assign(f"getelementptr i64, {self.pointer} %status, i32 {number}")
        return self.assign(f"load i64, {self.pointer} {address}, align 8, !invariant.load !{{}}")

    def add_to(self, argument: SSAValue, word: str) -> None:
        value = self.values[argument]
        how = (
            f"getelementptr i8, {value}, i64 {word}" if value.type == self.pointer else f"add {value}, {word}"
        )
        self.values[argument] = self.describe(self.assign(how), argument)

    def attributes(self, kernel: tile.KernelOp) -> str:
        """ptxas may spill to fit in one more workgroup, if sums or a block's words take registers."""
        is_tight = any(
            isinstance(op, tile.MultiplyOp)
            or (isinstance(op, tile.SharedOp) and op.record.name == EARLIER_RUNS)
            for op in kernel.walk()
        )
        least = ' "nvvm.minctasm"="1"' * (is_tight or self.reads_block)
        return f'nounwind "nvvm.reqntid"="{kernel.record.threads}"{least}'

    def nvvm(self, name: str, result: str, *arguments: Operand) -> str:
        return self.intrinsic(f"llvm.nvvm.{name}", result, *arguments)

    def special(self, name: str) -> Operand:
        return i32(self.nvvm(f"read.ptx.sreg.{'tid' if name == 'thread' else 'ctaid'}.x", "i32"))

    def exchange(self, word: Operand, mask: int) -> str:
        return self.nvvm("shfl.sync.bfly.i32", "i32", i32(-1), word, i32(mask), i32(31))

    def operation(self, op: Operation, operands: list[Operand]) -> Result:
        match op:
            case tile.BarrierOp():
                self.nvvm("barrier.cta.sync.aligned.all", "void", i32(0))
            case tile.AsyncCopyOp():
                size = i32(self.assign(f"select {operands[4]}, i32 16, i32 0")) if operands[4:] else None
                addresses = self.address(*operands[:2]), self.address(*operands[2:4])
                name = "cp.async.cg.shared.global.16"
                self.nvvm(f"{name}.s", "void", *addresses, size) if size else self.nvvm(
                    name, "void", *addresses
                )
            case tile.AsyncCommitOp():
                self.nvvm("cp.async.commit.group", "void")
            case tile.AsyncWaitOp():
                self.nvvm("cp.async.wait.group", "void", i32(op.record.count))
            case tile.LoadMatricesOp():
                name = f"ldmatrix.sync.aligned.m8n8.x4{'.trans' * (op.record.name == 'transposed')}.b16.p3"
                return self.vector(self.several(name, DType.u32, 4, self.address(*operands)))
            case tile.ComputeOp(record=tile.Named("exp2")):
                return self.each_lane(
                    lambda x: typed(self.nvvm("ex2.approx.ftz.f32", "float", x), x.dtype), *operands
                )
            case _:
                return super().operation(op, operands)
        return None

    def several(self, name: str, dtype: DType, count: int, *arguments: Operand) -> list[Operand]:
        """Call an intrinsic that gives `count` values."""
        type = "{" + ", ".join([typed("", dtype).type] * count) + "}"
        results = self.nvvm(name, type, *arguments)
        return [typed(self.assign(f"extractvalue {type} {results}, {n}"), dtype) for n in range(count)]

    def words(self, fragment: Operand) -> list[Operand]:
        if fragment.dtype is DType.f32:
            return [i32(self.nvvm("f2tf32.rna", "i32", self.element(fragment, n))) for n in range(4)]
        packed = self.recast(fragment, DType.u32)
        words = [self.element(packed, n) for n in range(4)]
        return [self.recast(word, DType.f16) for word in words] if fragment.dtype is DType.f16 else words

    def multiply(self, instruction: str, a: Operand, b: Operand, c: Operand) -> Operand:
        """Rows, columns and depth each have two halves. The name tells how many one instruction takes."""
        rows, _, depth = map(int, re.findall(r"\d+", instruction)[:3])
        high, deep = rows // 8, depth * a.dtype.size // 16
        left, right, totals = self.words(a), self.words(b), [self.element(c, n) for n in range(8)]
        for step, column, row in product(range(0, 2, deep), range(2), range(0, 2, high)):
            steps, own = range(step, step + deep), slice(4 * column + 2 * row, 4 * column + 2 * (row + high))
            operands = [left[2 * each + row + n] for each in steps for n in range(high)]
            operands += [right[2 * column + each] for each in steps]
            totals[own] = self.several(instruction, c.dtype, 2 * high, *operands, *totals[own])
        return self.vector(totals)
