"""Split-K: cut a deep product into a batch of shallower ones, and sum those in a fixed order."""

from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tilewright.graph.rewriting import rewrite
from tilewright.ir import primitives as p
from tilewright.ir.tensor import Tensor
from tilewright.kernels.contraction import Contraction
from tilewright.targets import find_target


@dataclass(frozen=True)
class SplitContractions(ModulePass):
    name = "graph-split-contractions"

    target: str = "cpu"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = find_target(self.target)

        def rule(tensor: Tensor) -> Tensor | None:
            if not isinstance(primitive := tensor.primitive, p.Contract) or isinstance(primitive, p.Attend):
                return None
            product = Contraction(tensor)
            if (splits := target.depth_splits(product)) == 1:
                return None
            depth = product.depth // splits
            left = product.left.reshape((*product.row_shape, splits, depth)).move_axis(-2, 0)
            right = product.right.reshape((splits, depth, product.columns))
            parts = left.apply(replace(primitive, depth_axes=1, dtype=product.dtype), right)
            return parts.reduce("add", [0]).reshape(tensor.shape).cast(tensor.dtype)

        rewrite(op, rule)
