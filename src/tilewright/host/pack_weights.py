"""Lay out the constant operand of each contraction in the panels that the target's kernel streams."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tilewright.base.dtypes import Array
from tilewright.base.signature import TensorType
from tilewright.graph.rewriting import rewrite
from tilewright.ir import primitives as p
from tilewright.ir.folding import folded_weight
from tilewright.ir.tensor import Tensor
from tilewright.ir.weights import Weight
from tilewright.targets import find_target


@dataclass(frozen=True)
class PackWeights(ModulePass):
    name = "graph-pack-weights"

    target: str = "cpu"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = find_target(self.target)
        packed: dict[tuple[Tensor, tuple[int, int]], Tensor] = {}

        def rule(tensor: Tensor) -> Tensor | None:
            if not isinstance(tensor.primitive, p.Contract) or isinstance(tensor.primitive, p.Attend):
                return None
            left, right = tensor.operands
            if not isinstance(constant := right.primitive, p.Literal | p.Constant):
                return None
            if (packing := target.packing(tensor)) is None:
                return None
            if (right, packing) not in packed:
                packed[right, packing] = _pack(right, constant, *packing)
            return left.apply(tensor.primitive, packed[right, packing])

        rewrite(op, rule)


def _pack(right: Tensor, constant: p.Literal | p.Constant, width: int, interleave: int) -> Tensor:
    *batch, depth, columns = p.static(right.shape)
    source = folded_weight(p.Reshape(right.shape), [constant], right.type).weight
    type = TensorType(right.dtype, (*batch, -(-columns // width), depth // interleave, width * interleave))
    weight = Weight(source.name, partial(_panels, width, interleave), [source])
    return right.builder.apply(p.Constant(type, weight)).apply(p.Unpack(columns, interleave))


def _panels(width: int, interleave: int, matrix: Array) -> Array:
    *batch, depth, columns = matrix.shape
    if spare := -columns % width:
        matrix = np.concatenate([matrix, np.zeros((*batch, depth, spare), matrix.dtype)], axis=-1)
    panels = np.moveaxis(
        matrix.reshape(*batch, depth // interleave, interleave, -1, width), (-2, -3), (-4, -1)
    )
    return panels.reshape(*panels.shape[:-2], width * interleave)
