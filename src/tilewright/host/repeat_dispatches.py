"""Issue every dispatch `count` times, with a barrier after each copy. For timing only.

It is for `opt`. `bench` repeats a compiled program, since a `.twm` holds no IR.
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from tilewright.ir.dialects import hal
from tilewright.runtime.repetition import check_count


@dataclass(frozen=True)
class RepeatDispatches(ModulePass):
    name = "hal-repeat-dispatches"

    count: int = 1

    def __post_init__(self) -> None:
        check_count(self.count)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for dispatch in [inner for inner in op.walk() if isinstance(inner, hal.DispatchOp)]:
            copies = [each for _ in range(self.count) for each in (dispatch.clone(), hal.BarrierOp.of())]
            Rewriter.replace_op(dispatch, copies, [])
