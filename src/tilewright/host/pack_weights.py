"""Lay out the constant operand of each contraction in the panels that the target's kernel streams."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tilewright.base.dtypes import Array
from tilewright.base.signature import TensorType
from tilewright.graph.rewriting import rewrite
from tilewright.ir import primitives as p
from tilewright.ir.folding import as_weight
from tilewright.ir.tensor import Tensor
from tilewright.ir.weights import Weight
from tilewright.targets import find_target


@dataclass(frozen=True)
class PackWeights(ModulePass):
    name = "graph-pack-weights"

    target: str = "cpu"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = find_target(self.target)
        packed: dict[p.Primitive, dict[tuple[int, int], p.Constant]] = defaultdict(dict)

        @cache
        def unpacked(right: Tensor, packing: tuple[int, int]) -> Tensor:
            panels = right.builder.apply(packed[right.op.record][packing])
            return panels.apply(p.Unpack(p.static(right.shape)[-1], packing[1]))

        def rule(tensor: Tensor) -> Tensor | None:
            if not isinstance(tensor.primitive, p.Contract) or isinstance(tensor.primitive, p.Attend):
                return None
            left, right, *others = tensor.operands
            if not isinstance(constant := right.primitive, p.Literal | p.Constant):
                return None
            if (packing := target.packing(tensor)) is None:
                return None
            if packing not in packed[constant]:
                packed[constant][packing] = _pack(constant, *packing)
            return left.apply(tensor.primitive, unpacked(right, packing), *others)

        def table_rule(tensor: Tensor) -> Tensor | None:
            """A table that is also a packed operand is read where it is packed."""
            if not isinstance(tensor.primitive, p.Gather):
                return None
            table, *indices = tensor.operands
            if not isinstance(table.primitive, p.Constant) or not (forms := packed[table.primitive]):
                return None
            return unpacked(table, next(iter(forms))).apply(tensor.primitive, *indices)

        rewrite(op, rule)
        rewrite(op, table_rule)


def _pack(constant: p.Literal | p.Constant, width: int, interleave: int) -> p.Constant:
    *batch, depth, columns = p.static(constant.type.shape)
    source = as_weight(constant).weight
    shape = (*batch, -(-columns // width), depth // interleave, width * interleave)
    weight = Weight(source.name, partial(_panels, width, interleave), [source])
    return p.Constant(TensorType(constant.type.dtype, shape), weight)


def _panels(width: int, interleave: int, matrix: Array) -> Array:
    *batch, depth, columns = matrix.shape
    if spare := -columns % width:
        matrix = np.concatenate([matrix, np.zeros((*batch, depth, spare), matrix.dtype)], axis=-1)
    panels = np.moveaxis(
        matrix.reshape(*batch, depth // interleave, interleave, -1, width), (-2, -3), (-4, -1)
    )
    return panels.reshape(*panels.shape[:-2], width * interleave)
