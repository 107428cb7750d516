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
from tilewright.kernels.contraction import Contraction
from tilewright.targets import find_target


@dataclass(frozen=True)
class PackWeights(ModulePass):
    name = "graph-pack-weights"

    target: str = "cpu"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = find_target(self.target)
        packed: dict[tuple[Tensor, int], Tensor] = {}

        def rule(tensor: Tensor) -> Tensor | None:
            if not isinstance(tensor.primitive, p.Contract) or isinstance(tensor.primitive, p.Attend):
                return None
            left, right = tensor.operands
            if not isinstance(constant := right.primitive, p.Literal | p.Constant):
                return None
            if (width := target.panel_width(Contraction(tensor))) is None:
                return None
            if (right, width) not in packed:
                packed[right, width] = _pack(right, constant, width)
            return left.apply(tensor.primitive, packed[right, width])

        rewrite(op, rule)


def _pack(right: Tensor, constant: p.Literal | p.Constant, width: int) -> Tensor:
    *batch, depth, columns = p.static(right.shape)
    source = folded_weight(p.Reshape(right.shape), [constant], right.type).weight
    type = TensorType(right.dtype, (*batch, -(-columns // width), depth, width))
    panels = right.builder.apply(p.Constant(type, Weight(source.name, partial(_panels, width), [source])))
    return panels.apply(p.Unpack(columns))


def _panels(width: int, matrix: Array) -> Array:
    if spare := -matrix.shape[-1] % width:
        matrix = np.concatenate([matrix, np.zeros((*matrix.shape[:-1], spare), matrix.dtype)], axis=-1)
    return matrix.reshape(*matrix.shape[:-1], -1, width).swapaxes(-3, -2)
