"""Store an f32 weight in 16 bits where that loses nothing, as with a model that was trained in them."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tilewright.base.dtypes import Array, DType
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import at_most
from tilewright.graph.rewriting import rewrite
from tilewright.ir import primitives as p
from tilewright.ir.folding import folded_weight
from tilewright.ir.tensor import Tensor

LEAST_ELEMENTS = 1 << 14
"""A smaller weight is too little traffic to pay for widening it."""
ELEMENTS_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class NarrowWeights(ModulePass):
    name = "graph-narrow-weights"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        narrowed = cache(_narrowed)

        def narrow(operand: Tensor, user: Tensor) -> Tensor | None:
            constant = operand.primitive
            suits = isinstance(constant, p.Constant) and operand.dtype is DType.f32
            found = narrowed(constant) if suits and at_most(LEAST_ELEMENTS, operand.type.count) else None
            return user.builder.apply(found) if found else None

        def rule(tensor: Tensor) -> Tensor | None:
            primitive, operands = tensor.primitive, tensor.operands
            if isinstance(primitive, p.Gather) and (table := narrow(operands[0], tensor)):
                return table.apply(primitive, *operands[1:]).cast(DType.f32)
            if type(primitive) is p.Contract and (right := narrow(operands[1], tensor)):
                return operands[0].apply(primitive, right)
            return None

        rewrite(op, rule)


def _narrowed(constant: p.Constant) -> p.Constant | None:
    values = constant.weight.read()
    dtype = next((each for each in (DType.bf16, DType.f16) if _holds(each, values)), None)
    return dtype and folded_weight(p.Cast(dtype), [constant], TensorType(dtype, constant.type.shape))


def _holds(dtype: DType, values: Array) -> bool:
    """Most weights fail within the first piece, so little of them is read."""
    pieces = np.nditer(values, ["external_loop", "buffered"], buffersize=ELEMENTS_AT_ONCE)
    with np.errstate(all="ignore"):
        return all(
            np.array_equal(np.asarray(piece, dtype.numpy).astype(np.float32), piece) for piece in pieces
        )
