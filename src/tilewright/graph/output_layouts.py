"""Leave outputs in the layout that they are computed in, for a caller that takes any."""

from collections.abc import Sequence

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from tilewright.graph.simplify import Simplify
from tilewright.graph.sink_transposes import SinkTransposes
from tilewright.ir import primitives as p
from tilewright.ir.dialects.graph import ModelOp, ops_of
from tilewright.ir.tensor import GraphBuilder, Tensor


def free_output_layouts(module: ModuleOp, outputs: Sequence[int]) -> list[tuple[int, ...]]:
    """Drops the transposes that lead to those outputs, and gives the order that each one's axes then have."""
    for stage in (Simplify(), SinkTransposes()):
        stage.apply(Context(), module)
    (model,) = ops_of(module, ModelOp)
    end, orders = model.body.last_op, []
    assert end is not None
    for number in outputs:
        result = Tensor(end.operands[number], GraphBuilder(model.body))
        if isinstance(result.primitive, p.Transpose):
            orders.append(result.primitive.inverse)
            end.operands[number] = result.operands[0].value
        else:
            orders.append(tuple(range(result.rank)))
    return orders
