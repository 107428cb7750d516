"""Give 8-bit products with constant weights the types and the depth that a dot product takes."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tilewright.base.dtypes import DType
from tilewright.graph.rewriting import rewrite
from tilewright.ir import primitives as p
from tilewright.ir.tensor import Tensor, elementwise
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.cpu.instructions import INSTRUCTIONS


@dataclass(frozen=True)
class PrepareDots(ModulePass):
    name = "graph-prepare-dots"

    instruction: str = "vpdpbusd"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        dot = INSTRUCTIONS[self.instruction]

        def rule(tensor: Tensor) -> Tensor | None:
            if not isinstance(tensor.primitive, p.Contract):
                return None
            product = Contraction(tensor)
            left, right, contract = product.left, product.right, tensor.op.record
            if not product.is_quantised or not isinstance(right.primitive, p.Constant):
                return None
            batch, depth_axes = right.shape[:-2], range(left.rank - contract.depth_axes, left.rank)
            if spare := -product.depth_shape[-1] % dot.depth:
                left = left.pad((0,) * left.rank, (0,) * (left.rank - 1) + (spare,))
                right = right.reshape((*batch, *product.depth_shape, product.columns))
                right = right.pad((0,) * right.rank, (0,) * (right.rank - 2) + (spare, 0))
                depth = product.depth // product.depth_shape[-1] * left.shape[-1]
                return left.apply(contract, right.reshape((*batch, depth, product.columns)))
            if dot.right.size == 1 and right.dtype is not dot.right:
                sums = left.cast(DType.i32).reduce("add", depth_axes)
                sums = sums.reshape((*left.shape[: depth_axes[0]], 1))
                return left.apply(contract, _shifted(right)) + sums * _shift_of(right)
            if dot.left.size == 1 and left.dtype is not dot.left:
                sums = right.cast(DType.i32).reduce("add", [-2])
                sums = sums.reshape((*batch, *(1,) * len(product.row_shape), product.columns))
                return _shifted(left).apply(contract, right) + sums * _shift_of(left)
            return None

        rewrite(op, rule)


def _shifted(x: Tensor) -> Tensor:
    """The other 8-bit type. It goes before any views, so that a window does not repeat it."""
    if isinstance(x.primitive, p.View):
        return x.builder.apply(x.primitive, *map(_shifted, x.operands))
    other, top_bit = (DType.u8, -128) if x.dtype.is_signed else (DType.i8, 128)
    return elementwise("xor", x, top_bit).apply(p.Bitcast(other))


def _shift_of(x: Tensor) -> int:
    """`x - _shifted(x)`"""
    return -128 if x.dtype.is_signed else 128
