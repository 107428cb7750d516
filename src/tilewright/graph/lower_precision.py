"""Give f32 contractions narrower operands. Their sums and results stay f32."""

from dataclasses import dataclass, replace

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tilewright.base.dtypes import Array, DType
from tilewright.base.errors import Error
from tilewright.base.signature import TensorType
from tilewright.graph.lower_dequantize import on_codes
from tilewright.graph.rewriting import rewrite
from tilewright.ir import primitives as p
from tilewright.ir.formats import WEIGHT_PRECISIONS, Format
from tilewright.ir.tensor import Tensor
from tilewright.ir.weights import Weight

PRECISIONS = ("tf32", "f16", "bf16")


@dataclass(frozen=True)
class LowerPrecision(ModulePass):
    name = "graph-lower-precision"

    precision: str

    def __post_init__(self) -> None:
        if self.precision not in (known := (*PRECISIONS, *WEIGHT_PRECISIONS)):
            raise Error(f"unknown precision '{self.precision}'; use one of {', '.join(known)}")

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
            if not isinstance(product := tensor.primitive, p.Contract | p.Attend):
                return None
            left, right = tensor.operands
            if right.dtype is not DType.f32 or product.tf32:
                return None
            if form := WEIGHT_PRECISIONS.get(self.precision):
                weights = _quantised(right, form) if tensor.dtype is DType.f32 else None
                return weights and (on_codes(result := left.apply(product, weights)) or result)
            if self.precision == "tf32":
                return left.apply(replace(product, tf32=True), right)
            return (left if isinstance(product, p.Attend) else narrowed(left)).apply(product, narrowed(right))

        rewrite(op, rule)


def _quantised(matrix: Tensor, form: Format) -> Tensor | None:
    """Groups run along the depth. A matrix that they do not divide, or that is not finite, stays as it is."""
    if not isinstance(matrix.primitive, p.Constant) or matrix.rank > 2:
        return None
    (depth, columns), weight, builder = p.static(matrix.shape), matrix.primitive.weight, matrix.builder
    book, together = np.frombuffer(form.book, np.float32), form.code.bits // (form.bits or form.code.bits)
    grouped = (-1, (form.group or depth) // together, together, columns)
    if depth % (form.group or together):
        return None
    if not np.isfinite(largest := np.abs(weight.read()).reshape(grouped).max((1, 2), keepdims=True)).all():
        return None
    reach = np.abs(book).max() if form.book else 2 ** (form.code.bits // together - 1) - 1
    kind, shifts = form.scale[0].numpy, np.arange(together, dtype=form.code.numpy)[:, None] * form.bits
    scales = np.maximum(largest / reach, np.finfo(kind).tiny).astype(kind)

    def encoded(values: Array) -> Array:
        steps = values.reshape(grouped) / scales
        nearest = (
            np.searchsorted((book[1:] + book[:-1]) / 2, steps)
            if form.book
            else np.rint(steps).clip(-reach, reach)
        )
        codes = nearest.astype(form.code.numpy)
        return (
            np.bitwise_or.reduce((codes & (1 << form.bits) - 1) << shifts, 2, keepdims=True)
            if form.bits
            else codes
        )

    type = TensorType(form.code, (len(scales), grouped[1], 1, columns))
    codes = builder.apply(p.Constant(type, Weight(weight.name, encoded, [weight])))
    others = [*[shifts.reshape(1, 1, -1, 1)] * bool(form.bits), scales]
    return codes.apply(p.Dequantize(form), *map(builder.constant, others)).reshape(matrix.shape)
