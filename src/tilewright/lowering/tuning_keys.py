"""Name fusions in a way that holds from model to model. Databases store these names, so they never change.

A product's epilogue is no part of its name.
"""

import hashlib

from tilewright.ir import primitives as p
from tilewright.ir.bodies import Body
from tilewright.ir.dialects.graph import FusedOp
from tilewright.ir.tensor import Tensor
from tilewright.kernels.group import anchors_of


def tuning_key(fused: FusedOp, target_identity: str) -> str:
    anchors = anchors_of(fused)
    if anchors and isinstance(product := anchors[-1].primitive, p.Contract | p.Attend):
        operands = anchors[0].operands + anchors[-1].operands[1:] * (len(anchors) - 1)
        parts: tuple[object, ...] = product.name, str(anchors[-1].type), product.tf32, *map(_layout, operands)
    else:
        body = Body.of(fused)
        ops = [(step.primitive, *step.operands) for step in body.steps if step.primitive]
        parts = ((*body.arguments, *ops, (None, *body.results)),)
    return hashlib.sha256(repr((target_identity, *parts)).encode()).hexdigest()[:32]


def _layout(operand: Tensor) -> tuple[object, ...]:
    """Narrow codes are named as they are stored, and a session's state as the concatenation that it was."""
    if isinstance(operand.primitive, p.Dequantize) and len(operand.operands) == 1:
        (operand,) = operand.operands
    views: list[object] = [str(operand.type)]
    while isinstance(view := (operand := operand.origin).primitive, p.View):
        source = operand.operands[0].origin
        if isinstance(insert := source.primitive, p.Insert) and not source.operands[0].origin.primitive:
            return *views, p.Concat(next((axis for axis, n in enumerate(insert.starts) if n != 0), 0)), False
        views.append(view)
        operand = source
    return *views, operand.is_constant
