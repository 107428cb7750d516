"""Wrap each planned kernel's primitives in a `graph.fused` op."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from tilewright.base.symbolic import estimate
from tilewright.graph.grouping import Plan, plan_kernels
from tilewright.graph.matching import scalar_value
from tilewright.graph.rewriting import graph_blocks, remove_unused
from tilewright.graph.storing import kernel_operands
from tilewright.graph.stretches import copy_in_free_operands, stretches
from tilewright.ir import primitives as p
from tilewright.ir.dialects.graph import FusedOp, Fusion, PrimitiveOp, YieldOp, stages_of
from tilewright.ir.tensor import GraphBuilder, Tensor

NARROW_PRODUCT = 64
"""One block takes so many columns, so it reads the left operand once."""


@dataclass(frozen=True)
class Fuse(ModulePass):
    name = "graph-fuse"

    stores_codes: bool = False
    """Whether a wide product reads its left operand's codes from memory, rather than make them."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for block in graph_blocks(op):
            copy_in_free_operands(block)
        remove_unused(op)
        for block in graph_blocks(op):
            for run, end in stretches(block):
                _fuse(block, run, end, self.stores_codes)
        remove_unused(op)


def fusions_of(module: ModuleOp) -> list[FusedOp]:
    return [op for block in graph_blocks(module) for op in block.ops if isinstance(op, FusedOp)]


def unfuse(fused: FusedOp) -> None:
    body, end = fused.body, fused.body.last_op
    assert end is not None
    body.detach_op(end)
    Rewriter.inline_block(body, InsertPoint.before(fused), fused.operands)
    results = list(end.operands)
    end.erase()
    Rewriter.replace_op(fused, [], results)


def reformed(fused: FusedOp, form: Callable[[Tensor], Tensor]) -> list[FusedOp]:
    """The fusions that take its place once its one product is in another form."""
    block, before, end = fused.parent, fused.prev_op, fused.next_op
    assert block is not None and end is not None
    product = next(
        op for op in fused.body.ops if isinstance(op, PrimitiveOp) and isinstance(op.record, p.Contract)
    )

    def between() -> list[Operation]:
        ops = [before.next_op if before else block.first_op]
        while ops[-1] is not end:
            ops.append(ops[-1] and ops[-1].next_op)
        return [op for op in ops[:-1] if op]

    def swept() -> list[Operation]:
        for op in reversed(between()):
            if not any(result.uses for result in op.results):
                block.erase_op(op)
        return between()

    unfuse(fused)
    builder = GraphBuilder(block)
    builder.position, builder.nodes = product, product.nodes
    product.results[0].replace_all_uses_with(form(Tensor(product.results[0], builder)).value)
    _fuse(block, [op for op in swept() if isinstance(op, PrimitiveOp)], end)
    return [op for op in swept() if isinstance(op, FusedOp)]


def _fuse(block: Block, run: Sequence[PrimitiveOp], end: Operation, stores_codes: bool = False) -> None:
    builder, own = GraphBuilder(block), set(run)
    tensors = [Tensor(op.results[0], builder) for op in run]
    outputs = {tensor for tensor in tensors if any(use.operation not in own for use in tensor.value.uses)}
    outputs |= {tensor.operands[0] for tensor in tensors if isinstance(tensor.primitive, p.Update)}
    fills = {tensor for tensor in outputs if scalar_value(tensor) is not None or 0 in tensor.shape}
    codes = set(_multiplied_codes(tensors)) if stores_codes else set()
    plans = plan_kernels(tensors, (outputs | codes) - fills)
    in_kernels = {member for plan in plans for member in plan.members}
    order = {tensor: number for number, tensor in enumerate(tensors)}
    contents = [_in_order(_with_producers(plan, in_kernels), order) for plan in plans]
    read = outputs | {o for inside in contents for t in inside for o in t.operands if o not in inside}

    results: dict[SSAValue, SSAValue] = {}
    for plan, inside in zip(plans, contents, strict=True):
        written = [member.value for member in plan.members if member in read]
        fused = _outline(inside, written, results)
        block.insert_op_before(fused, end)
        results.update(zip(written, fused.results, strict=True))
    for value, result in results.items():
        value.replace_all_uses_with(result)


def _multiplied_codes(tensors: Sequence[Tensor]) -> Iterator[Tensor]:
    for tensor in tensors:
        if isinstance(tensor.primitive, p.Contract) and estimate(tensor.shape[-1]) > NARROW_PRODUCT:
            left = tensor.operands[0].under_views
            if isinstance(left.primitive, p.Quantize):
                yield left


def _with_producers(plan: Plan, in_kernels: Collection[Tensor]) -> set[Tensor]:
    inside, pending = set(plan.members), list(plan.members)
    while pending:
        for operand in kernel_operands(pending.pop()):
            is_data = isinstance(operand.primitive, p.Literal | p.Constant) and operand.type.count != 1
            if operand.primitive and not is_data and operand not in in_kernels and operand not in inside:
                inside.add(operand)
                pending.append(operand)
    return inside


def _in_order(inside: set[Tensor], order: Mapping[Tensor, int]) -> list[Tensor]:
    """Constants go just before their first use, so that equal layers give equal groups."""
    listed: list[Tensor] = []
    for tensor in sorted(inside, key=order.__getitem__):
        if tensor.operands or len(inside) == 1:
            listed += [*(operand for operand in kernel_operands(tensor) if operand in inside), tensor]
    return list(dict.fromkeys(listed))


def _outline(inside: list[Tensor], written: list[SSAValue], results: dict[SSAValue, SSAValue]) -> FusedOp:
    body = Block()
    operands: list[SSAValue] = []
    mapping: dict[SSAValue, SSAValue] = {}

    def argument(value: SSAValue) -> SSAValue:
        operands.append(results.get(value, value))
        return body.insert_arg(value.type, len(body.args))

    for tensor in inside:
        op, read = tensor.op, [operand.value for operand in kernel_operands(tensor)]
        mapping |= {value: argument(value) for value in dict.fromkeys(read) if value not in mapping}
        base = [argument(op.operands[0])] if isinstance(op.record, p.Update) else []
        copy = op.of(op.record, base + [mapping[value] for value in read], op.result_types, op.nodes)
        body.add_op(copy)
        mapping[tensor.value] = copy.results[0]
    body.add_op(YieldOp.of(operands=[mapping[value] for value in written]))
    nodes = (node for tensor in inside if tensor.operands for node in tensor.op.nodes)
    fusion = Fusion(("pointwise", *stages_of(body, p.Anchor | p.Standalone))[-1], stages_of(body))
    return FusedOp.of(fusion, operands, [value.type for value in written], nodes, [Region(body)])
