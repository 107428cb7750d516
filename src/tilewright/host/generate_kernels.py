"""Replace each fused group by a dispatch of a generated kernel. Equal groups share one."""

from collections.abc import Hashable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Block, Region
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import at_most
from tilewright.graph.rewriting import graph_blocks
from tilewright.ir import tile
from tilewright.ir.graph import Callee, DispatchOp, FusedOp, RecordOp, ops_of, tensor_type
from tilewright.ir.primitives import Update
from tilewright.kernels import summary
from tilewright.kernels.builder import KernelBuilder
from tilewright.kernels.group import Group
from tilewright.targets import find_target

KERNEL_MODULE = "kernels"


@dataclass(frozen=True)
class GenerateKernels(ModulePass):
    name = "graph-generate-kernels"

    target: str = "cpu"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = find_target(self.target)
        functions: dict[str, tile.FunctionOp] = {}
        kernels: dict[Hashable, tile.KernelOp] = {}
        for fused in [o for block in graph_blocks(op) for o in block.ops if isinstance(o, FusedOp)]:
            key = _structure(fused.body)
            if key not in kernels:
                narrow = target.narrows_indices and _is_small(fused.body)
                group = Group(
                    fused.body, builder := KernelBuilder(functions, DType.i32 if narrow else DType.i64)
                )
                schedule = target.generate(group)
                launch = tile.Launch(
                    f"{group.kind}_{len(kernels)}",
                    tuple(builder.dims),
                    builder.workgroups,
                    builder.scratch_bytes,
                    summary.flops(group),
                    summary.bytes_moved(group),
                    str(schedule),
                    summary.operations(group),
                    summary.layouts(group),
                    builder.threads,
                )
                kernels[key] = tile.KernelOp.of(launch, regions=[Region(builder.entry)])
            updates = any(isinstance(o, RecordOp) and isinstance(o.record, Update) for o in fused.body.ops)
            callee = Callee(kernels[key].record.name, updates)
            Rewriter.replace_op(fused, DispatchOp.of(callee, fused.operands, fused.result_types, fused.nodes))
        op.body.block.add_op(
            ModuleOp([*functions.values(), *kernels.values()], sym_name=StringAttr(KERNEL_MODULE))
        )


def _is_small(body: Block) -> bool:
    """Whether every index fits 32 bits, with room for tiles that overhang."""
    values = [*body.args, *(result for op in body.ops for result in op.results)]
    sizes = [size for type in map(tensor_type, values) for size in (type.count, *type.shape)]
    return all(at_most(size, 1 << 29) for size in sizes)


def _structure(body: Block) -> Hashable:
    numbers = {value: n for n, value in enumerate([*body.args, *(r for op in body.ops for r in op.results)])}
    ops = [(op.record, *map(numbers.get, op.operands)) for op in body.ops if isinstance(op, RecordOp)]
    return (*body.arg_types, *ops)


def kernel_code(module: ModuleOp) -> list[tile.KernelOp | tile.FunctionOp]:
    nested = [op for inner in ops_of(module, ModuleOp) for op in inner.ops]
    return [op for op in nested if isinstance(op, tile.KernelOp | tile.FunctionOp)]


def launches(module: ModuleOp) -> dict[str, tile.Launch]:
    return {op.record.name: op.record for op in tile.kernels_of(module)}
