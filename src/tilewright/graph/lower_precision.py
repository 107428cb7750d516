"""Give f32 contractions narrower operands. Their sums and results stay f32."""

from dataclasses import dataclass, replace

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tilewright.base.dtypes import Array, DType
from tilewright.base.errors import Error
from tilewright.base.signature import TensorType
from tilewright.graph.rewriting import rewrite
from tilewright.ir import primitives as p
from tilewright.ir.tensor import Tensor
from tilewright.ir.weights import Weight

PRECISIONS = ("tf32", "f16", "bf16", "w8")


@dataclass(frozen=True)
class LowerPrecision(ModulePass):
    name = "graph-lower-precision"

    precision: str

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise Error(f"unknown precision '{self.precision}'; use one of {', '.join(PRECISIONS)}")

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        narrow: dict[Tensor, Tensor] = {}

        def narrowed(tensor: Tensor) -> Tensor:
            """The cast goes before any views, where the kernel that makes the data can take it in."""
            if tensor not in narrow:
                if isinstance(tensor.primitive, p.View):
                    narrow[tensor] = tensor.builder.apply(tensor.primitive, *map(narrowed, tensor.operands))
                else:
                    narrow[tensor] = tensor.cast(DType[self.precision])
            return narrow[tensor]

        def rule(tensor: Tensor) -> Tensor | None:
            if not isinstance(product := tensor.primitive, p.Contract):
                return None
            left, right = tensor.operands
            if right.dtype is not DType.f32 or product.tf32:
                return None
            if self.precision == "w8":
                return _with_byte_weights(tensor, product)
            if self.precision == "tf32":
                return left.apply(replace(product, tf32=True), right)
            return (left if isinstance(product, p.Attend) else narrowed(left)).apply(product, narrowed(right))

        rewrite(op, rule)


def _with_byte_weights(result: Tensor, product: p.Contract) -> Tensor | None:
    """Each column is scaled to fill -127..127, and the epilogue scales its sums back."""
    left, right = result.operands
    if not isinstance(right.primitive, p.Constant) or right.rank > 2 or result.dtype is not DType.f32:
        return None
    weight, builder = right.primitive.weight, result.builder
    shape = (*[1] * (result.rank - 1), right.shape[-1])
    if not np.isfinite(largest := np.abs(weight.read()).max(axis=0)).all():
        return None
    steps = np.maximum(largest / 127, np.finfo(np.float32).tiny)

    def quantised(values: Array) -> Array:
        return np.asarray(np.rint(values / steps), np.int8)

    stored = builder.apply(
        p.Constant(TensorType(DType.i8, right.shape), Weight(weight.name, quantised, [weight]))
    )
    return left.apply(product, stored) * builder.constant(steps).reshape(shape)
