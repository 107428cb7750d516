"""Give 8-bit products the signs that a dot product takes."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tilewright.base.dtypes import DType
from tilewright.graph.rewriting import rewrite
from tilewright.ir import primitives as p
from tilewright.ir.composites.quantised import over_depth, with_other_sign
from tilewright.ir.tensor import Tensor
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.cpu.instructions import INSTRUCTIONS

MAX_MOVES = 64


@dataclass(frozen=True)
class PrepareDots(ModulePass):
    name = "graph-prepare-dots"

    instruction: str = "vpdpbusd"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        """Codes get the left operand's sign where they are made, so all their readers take them so."""
        dot = INSTRUCTIONS[self.instruction]
        wrong = DType.u8 if dot.left.is_signed else DType.i8

        def rule(tensor: Tensor) -> Tensor | None:
            match tensor.primitive, tensor.operands:
                case p.Dequantize(), (codes, zero, scale) if codes.dtype is wrong and _is_made_here(codes):
                    return _shifted(codes).apply(p.Dequantize(), _shifted(zero), scale)
                case p.Contract() as contract, (left, right) if Contraction(tensor).is_quantised:
                    if dot.pairs and not contract.small_pairs:
                        suits = right.dtype is dot.right and right.is_constant and _has_small_pairs(right)
                        return left.apply(replace(contract, small_pairs=True), right) if suits else None
                    if right.dtype is not dot.right:
                        sums = over_depth("add", left, contract.depth_axes, lambda x: x.cast(DType.i32))
                        sums = sums.reshape((*left.shape[: -contract.depth_axes], 1))
                        return left.apply(contract, _shifted(right)) + sums * _shift_of(right)
                    if left.dtype is not dot.left:
                        sums = right.cast(DType.i32).reduce("add", [-2])
                        ones = (1,) * (tensor.rank - right.rank + 1)
                        sums = sums.reshape((*right.shape[:-2], *ones, right.shape[-1]))
                        return _shifted(left).apply(contract, right) + sums * _shift_of(left)
                case p.Elementwise("add" | "sub" as kind), (sums, second) if tensor.dtype is DType.i32:
                    if second.is_constant and sums.primitive == p.Elementwise("add"):
                        raw, first = sums.operands
                        if first.is_constant and first.shape == second.shape:
                            return raw + (first + second if kind == "add" else first - second)
            return None

        rewrite(op, rule)


def _has_small_pairs(weights: Tensor) -> bool:
    """Two of opposite signs cannot add up."""
    values = weights.known
    assert values is not None
    sums = np.add(values[..., :-1:2, :], values[..., 1::2, :], dtype=np.int16)
    return bool(sums.min(initial=0) >= -128 and sums.max(initial=0) <= 128)


def _moves(x: Tensor) -> bool:
    compares = isinstance(x.primitive, p.Reduce | p.Elementwise) and x.primitive.kind in ("max", "min")
    return compares or isinstance(x.primitive, p.View)


def _is_made_here(codes: Tensor) -> bool:
    while _moves(codes):
        codes = codes.operands[0]
    return isinstance(codes.primitive, p.Quantize)


def _shifted(codes: Tensor) -> Tensor:
    """The other 8-bit type. It goes before any views, so that a window does not repeat it."""

    @cache
    def shifted(x: Tensor, moves: int) -> Tensor:
        if isinstance(x.primitive, p.Quantize):
            return x.operands[0].apply(x.primitive, with_other_sign(x.operands[1]))
        if x.primitive and moves and _moves(x):
            return x.builder.apply(x.primitive, *(shifted(each, moves - 1) for each in x.operands))
        return with_other_sign(x)

    return shifted(codes, MAX_MOVES)


def _shift_of(x: Tensor) -> int:
    """`x - _shifted(x)`"""
    return -128 if x.dtype.is_signed else 128
