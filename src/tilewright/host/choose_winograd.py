"""Turn stride-1 3x3 convolutions with constant filters into Winograd's form, where the target gains by it."""

from dataclasses import dataclass
from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tilewright.base.dtypes import DType
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import round_up
from tilewright.graph.rewriting import rewrite
from tilewright.ir import primitives as p
from tilewright.ir.tensor import Tensor
from tilewright.ir.weights import Weight
from tilewright.ir.winograd import channel_weights, transform_filters
from tilewright.kernels.contraction import Contraction
from tilewright.targets import find_target


@dataclass(frozen=True)
class ChooseWinograd(ModulePass):
    name = "graph-choose-winograd"

    target: str = "cpu"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = find_target(self.target)

        def rule(tensor: Tensor) -> Tensor | None:
            if tensor.primitive.__class__ is not p.Contract:
                return None
            size = target.winograd_size(Contraction(tensor))
            return _transformed(tensor, size) if size else None

        rewrite(op, rule)


def _transformed(result: Tensor, size: int) -> Tensor:
    filters = result.operands[1].op.record.weight
    (x,), (_, height, width, count) = result.operands[0].operands, result.shape
    extra = [
        round_up(wanted, size) + 2 - have for wanted, have in zip((height, width), x.shape[1:3], strict=True)
    ]
    type = TensorType(DType.f32, (((size + 2) ** 2 + 9) * x.shape[-1], count))
    weight = Weight(filters.name, partial(transform_filters, size), [filters])
    primitive = p.Winograd(1, DType.f32, knobs=result.op.record.knobs, size=size, height=height, width=width)
    channels = p.Constant(
        TensorType(DType.f32, x.shape[-1:]), Weight(filters.name, channel_weights, [filters])
    )
    constants = map(x.builder.apply, (p.Constant(type, weight), channels))
    return x.pad((0,) * 4, (0, *extra, 0)).apply(primitive, *constants)
