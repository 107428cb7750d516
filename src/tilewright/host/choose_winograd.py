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
from tilewright.ir.winograd import transform_filters
from tilewright.kernels.contraction import Contraction
from tilewright.targets import find_target


@dataclass(frozen=True)
class ChooseWinograd(ModulePass):
    name = "graph-choose-winograd"

    target: str = "cpu"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = find_target(self.target)

        def rule(tensor: Tensor) -> Tensor | None:
            match tensor.primitive, [operand.primitive for operand in tensor.operands]:
                case p.Contract(3, DType.f32), [
                    p.Window(1, (3, 3), (1, 1), (1, 1)),
                    p.Constant(type, weight),
                ] if type.dtype is DType.f32 and len(type.shape) == 2 and tensor.rank == 4:
                    size = target.winograd_size(Contraction(tensor))
                    return _transformed(tensor, weight, size) if size else None
            return None

        rewrite(op, rule)


def _transformed(result: Tensor, filters: Weight, size: int) -> Tensor:
    (x,), (_, height, width, count) = result.operands[0].operands, result.shape
    extra = [
        round_up(wanted, size) + 2 - have for wanted, have in zip((height, width), x.shape[1:3], strict=True)
    ]
    type = TensorType(DType.f32, ((size + 2) ** 2 * x.shape[-1], count))
    weight = Weight(filters.name, partial(transform_filters, size), [filters])
    primitive = p.Winograd(1, DType.f32, size=size, height=height, width=width)
    return x.pad((0,) * 4, (0, *extra, 0)).apply(primitive, x.builder.apply(p.Constant(type, weight)))
