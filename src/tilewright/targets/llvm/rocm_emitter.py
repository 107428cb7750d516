"""Kernel IR to LLVM IR for AMDGPU."""

from xdsl.ir import Operation

from tilewright.ir.dialects import tile
from tilewright.targets.llvm.emitter import Operand, Result, i32, typed
from tilewright.targets.llvm.gpu_emitter import GpuEmitter


class RocmEmitter(GpuEmitter):
    convention = "amdgpu_kernel"
    local_space = 5

    def attributes(self, kernel: tile.KernelOp) -> str:
        threads = kernel.record.threads
        return f'nounwind "amdgpu-flat-work-group-size"="{threads},{threads}"'

    def amdgcn(self, name: str, result: str, *arguments: Operand) -> str:
        return self.intrinsic(f"llvm.amdgcn.{name}", result, *arguments)

    def special(self, name: str) -> Operand:
        return i32(self.amdgcn(f"{'workitem' if name == 'thread' else 'workgroup'}.id.x", "i32"))

    def exchange(self, word: Operand, mask: int) -> str:
        """The instruction takes a lane's number times four, and ignores the bits above the wave's size."""
        lane = self.assign(f"xor {self.special('thread')}, {mask}")
        return self.amdgcn("ds.bpermute", "i32", i32(self.assign(f"shl i32 {lane}, 2")), word)

    def operation(self, op: Operation, operands: list[Operand]) -> Result:
        match op:
            case tile.BarrierOp():
                self.lines.append('fence syncscope("workgroup") release')
                self.amdgcn("s.barrier", "void")
                self.lines.append('fence syncscope("workgroup") acquire')
                return None
            case tile.ComputeOp(record=tile.Named("exp2")):
                return self.each_lane(
                    lambda x: typed(self.amdgcn("exp2.f32", "float", x), x.dtype), *operands
                )
        return super().operation(op, operands)

    def outer_products(self, a: Operand, b: Operand, c: Operand) -> Operand:
        """Without a use here, LLVM sinks the FMAs below later branches, and their operands spill."""
        total = super().outer_products(a, b, c)
        self.declarations["llvm.fake.use"] = "declare void @llvm.fake.use(...)"
        self.lines.append(f"call void (...) @llvm.fake.use({total})")
        return total

    def multiply(self, instruction: str, a: Operand, b: Operand, c: Operand) -> Operand:
        broadcasts = [i32(0)] * 3 if instruction.startswith("mfma") else []
        if instruction.endswith("x32.bf16"):  # The others take bf16 as integers.
            a, b = (Operand(self.assign(f"bitcast {x} to <8 x bfloat>"), "<8 x bfloat>") for x in (a, b))
        return typed(self.amdgcn(instruction, c.type, b, a, c, *broadcasts), c.dtype, c.lanes)
