"""Lower host functions to the `llvm` dialect, with calls of MLIR's runtime wrappers for the `gpu` ops.

docs/formats.md gives the ABI.
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func, llvm
from xdsl.dialects.builtin import (
    ModuleOp,
    StringAttr,
)
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from tilewright.base.errors import Error
from tilewright.host.function_to_llvm import FunctionLowering
from tilewright.host.program_to_llvm import ProgramLowering
from tilewright.host.runtime_calls import FunctionBuilder
from tilewright.ir.dialects import gpu, hal
from tilewright.ir.dialects.tile import KERNEL_MODULE


@dataclass(frozen=True)
class GpuToLlvm(ModulePass):
    """Lower `gpu` ops to calls of MLIR's runtime wrappers. The module of kernels is dropped."""

    name = "gpu-to-llvm"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        declarations: dict[str, Operation] = {}
        for inner in op.ops:
            if isinstance(inner, func.FuncOp):
                Rewriter.replace_op(inner, FunctionLowering(FunctionBuilder(declarations)).function(inner))
            elif isinstance(inner, hal.ProgramOp):
                Rewriter.replace_op(inner, ProgramLowering(declarations, inner).program())
            elif isinstance(inner, ModuleOp) and inner.sym_name == StringAttr(KERNEL_MODULE):
                Rewriter.erase_op(inner)
            elif isinstance(inner, ModuleOp):
                self.apply(ctx, inner)
            elif isinstance(inner, gpu.HostOp):
                raise Error(f"'{inner.name}' op must be inside a function for gpu-to-llvm")
        defined = {o.sym_name.data for o in op.ops if isinstance(o, llvm.FuncOp | llvm.GlobalOp)}
        op.body.block.add_ops(declared for name, declared in declarations.items() if name not in defined)
