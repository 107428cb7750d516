"""Replace each scheduled fusion by a dispatch of its kernel. Equal fusions share one."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Operation, Region
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from tilewright.base.errors import Error
from tilewright.base.symbolic import maximum, minimum
from tilewright.graph.fuse import fusions_of
from tilewright.ir.bodies import Body
from tilewright.ir.dialects import tile
from tilewright.ir.dialects.graph import Callee, DispatchOp
from tilewright.ir.primitives import Update
from tilewright.kernels import summary
from tilewright.kernels.builder import Functions, KernelBuilder
from tilewright.kernels.knobs import Knobs
from tilewright.targets import find_target
from tilewright.targets.target import Target


class Kernel(NamedTuple):
    """All that decides its code, beside the target. The body has one schedule."""

    name: str
    body: Body

    def generate(self, target: Target) -> tuple[tile.KernelOp, Functions]:
        (written,), group = self.body.fusion.schedules, target.group(self.body.fused([]))
        generator = next(each for each in target.generators[group.kind] if each.name == written.generator)
        schedule = generator.schedule(group, target.machine, Knobs({k.name: k.value for k in written.knobs}))
        generator.write(group, schedule)
        builder, runs = group.kernel, minimum(maximum(written.guard + 1, 0), 1)
        launch = tile.Launch(
            self.name,
            tuple(builder.dims),
            builder.workgroups * runs,
            builder.scratch_bytes,
            generator.flops(group) * runs,
            summary.bytes_moved(group) * runs,
            str(schedule),
            summary.operations(group),
            summary.layouts(group),
            builder.threads,
            tensor_maps=tuple(builder.tensor_maps),
        )
        return tile.KernelOp.of(launch, regions=[Region(builder.entry)]), builder.functions


def generate_function(name: str, define: Callable[[KernelBuilder], None]) -> tile.FunctionOp:
    define(builder := KernelBuilder())
    return tile.FunctionOp.of(tile.Named(name), regions=[Region(builder.entry)])


def outline_kernels(module: ModuleOp) -> list[Kernel]:
    """Leaves dispatches in the place of fusions, and gives the kernels that they name."""
    names: dict[Body, str] = {}
    for fused in fusions_of(module):
        body, fusion = Body.of(fused), fused.record
        if not fusion.schedules:
            raise Error("graph-generate-kernels needs graph-select-schedules to have run")
        variants = (replace(body, fusion=replace(fusion, schedules=(each,))) for each in fusion.schedules)
        first, *others = (names.setdefault(each, f"{fusion.kind}_{len(names)}") for each in variants)
        callee = Callee(first, isinstance(body.steps[-1].primitive, Update), tuple(others))
        Rewriter.replace_op(fused, DispatchOp.of(callee, fused.operands, fused.result_types, fused.nodes))
    return [Kernel(name, body) for body, name in names.items()]


def add_kernels(module: ModuleOp, code: Iterable[Operation]) -> None:
    module.body.block.add_op(ModuleOp(list(code), sym_name=StringAttr(tile.KERNEL_MODULE)))


@dataclass(frozen=True)
class GenerateKernels(ModulePass):
    name = "graph-generate-kernels"

    target: str = "cpu"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        generated = [kernel.generate(find_target(self.target)) for kernel in outline_kernels(op)]
        functions = {name: define for _, called in generated for name, define in called.items()}
        add_kernels(
            op, [*(generate_function(*each) for each in functions.items()), *(k for k, _ in generated)]
        )
