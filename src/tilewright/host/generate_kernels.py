"""Replace each fused group by a dispatch of a generated kernel. Equal groups share one."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Block, Region
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import at_most
from tilewright.graph.rewriting import graph_blocks
from tilewright.host.apply_tuning import group_key, structure
from tilewright.ir import tile
from tilewright.ir.graph import Callee, DispatchOp, FusedOp, RecordOp, ops_of, tensor_type
from tilewright.ir.primitives import Contract, Update
from tilewright.kernels import summary
from tilewright.kernels.builder import KernelBuilder
from tilewright.kernels.contraction import knobs_of
from tilewright.kernels.group import Group
from tilewright.kernels.knobs import Knobs
from tilewright.targets import find_target
from tilewright.targets.target import Target

KERNEL_MODULE = "kernels"


@dataclass(frozen=True)
class GenerateKernels(ModulePass):
    name = "graph-generate-kernels"

    target: str = "cpu"
    tuning: Mapping[str, Mapping[str, int]] = field(default_factory=dict)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = find_target(self.target)
        functions: dict[str, tile.FunctionOp] = {}
        kernels: dict[Hashable, tile.KernelOp] = {}
        for fused in [o for block in graph_blocks(op) for o in block.ops if isinstance(o, FusedOp)]:
            key = structure(fused.body)
            if key not in kernels:
                group = new_group(fused.body, target, functions)
                if group.anchors and isinstance(group.anchors[-1].primitive, Contract):
                    knobs = knobs_of(group.anchors[-1])
                else:
                    knobs = Knobs(
                        self.tuning.get(group_key(fused.body, target.identity)) if self.tuning else None
                    )
                schedule, builder = target.generate(group, knobs), group.kernel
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
                    tensor_maps=tuple(builder.tensor_maps),
                )
                kernels[key] = tile.KernelOp.of(launch, regions=[Region(builder.entry)])
            updates = any(isinstance(o, RecordOp) and isinstance(o.record, Update) for o in fused.body.ops)
            callee = Callee(kernels[key].record.name, updates)
            Rewriter.replace_op(fused, DispatchOp.of(callee, fused.operands, fused.result_types, fused.nodes))
        op.body.block.add_op(
            ModuleOp([*functions.values(), *kernels.values()], sym_name=StringAttr(KERNEL_MODULE))
        )


def new_group(body: Block, target: Target, functions: dict[str, tile.FunctionOp]) -> Group:
    narrow = target.narrows_indices and _is_small(body)
    return Group(body, KernelBuilder(functions, DType.i32 if narrow else DType.i64))


def _is_small(body: Block) -> bool:
    """Whether every index fits 32 bits, with room for tiles that overhang."""
    values = [*body.args, *(result for op in body.ops for result in op.results)]
    sizes = [size for type in map(tensor_type, values) for size in (type.count, *type.shape)]
    return all(at_most(size, 1 << 29) for size in sizes)


def kernel_code(module: ModuleOp) -> list[tile.KernelOp | tile.FunctionOp]:
    nested = [op for inner in ops_of(module, ModuleOp) for op in inner.ops]
    return [op for op in nested if isinstance(op, tile.KernelOp | tile.FunctionOp)]


def launches(module: ModuleOp) -> dict[str, tile.Launch]:
    return {op.record.name: op.record for op in tile.kernels_of(module)}
