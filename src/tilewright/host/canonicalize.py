"""Fold casts into fills and copies, drop waits that order nothing, and remove dead code."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import memref
from xdsl.dialects.builtin import MemRefType, ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, PatternRewriteWalker, RewritePattern
from xdsl.transforms.dead_code_elimination import is_trivially_dead

from tilewright.ir.dialects import gpu


@dataclass(frozen=True)
class Canonicalize(ModulePass):
    name = "canonicalize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        PatternRewriteWalker(_Simplify()).rewrite_module(op)


class _Simplify(RewritePattern):
    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if is_trivially_dead(op):
            rewriter.erase(op)
        elif isinstance(op, gpu.MemsetOp | gpu.MemcpyOp):
            _fold_casts(op, rewriter)
        elif isinstance(op, gpu.WaitOp):
            _simplify_wait(op, rewriter)


def _fold_casts(op: gpu.HostOp, rewriter: PatternRewriter) -> None:
    operands = [_before_cast(operand) for operand in op.operands]
    types = [operand.type for operand in operands if isinstance(operand.type, MemRefType)]
    if operands != list(op.operands) and gpu.shapes_agree(types[0], types[-1]):
        op.operands = operands
        rewriter.notify_op_modified(op)


def _before_cast(value: SSAValue) -> SSAValue:
    """An unranked memref is no operand of a `gpu` op, so its cast stays."""
    cast = value.owner
    if isinstance(cast, memref.CastOp) and isinstance(cast.source.type, MemRefType):
        return cast.source
    return value


def _simplify_wait(op: gpu.WaitOp, rewriter: PatternRewriter) -> None:
    pending = [t for t in op.dependencies if not isinstance(t.owner, gpu.WaitOp) or t.owner.operands]
    if len(pending) < len(op.operands):
        op.operands = pending
        rewriter.notify_op_modified(op)
    elif not (op.token.uses if op.token else pending):
        rewriter.erase(op)
    elif op.token and len(pending) == 1:
        rewriter.replace(op, [], pending)
