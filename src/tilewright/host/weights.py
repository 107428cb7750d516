"""Where each constant of a program lies in its one block of weights."""

from tilewright.base.dtypes import Array
from tilewright.base.panels import Panels
from tilewright.base.symbolic import evaluate, round_up
from tilewright.ir.dialects import hal
from tilewright.ir.primitives import Constant
from tilewright.processes.cores import map_on_cores
from tilewright.runtime.memory import allocate
from tilewright.runtime.program import ALIGNMENT, Part
from tilewright.system.huge_pages import populate

THREADS = 4
"""That pack. Each holds the temporaries of one weight."""


class WeightLayout:
    def __init__(self, program: hal.ProgramOp) -> None:
        self.offsets: dict[Constant, int] = {}
        self.bytes = 0
        read = (op.record for op in program.walk() if isinstance(op, hal.WeightOp))
        for constant in dict.fromkeys([*read, *(each.value for each in program.record.interface.defaults)]):
            self.offsets[constant] = self.bytes
            self.bytes += evaluate(round_up(constant.type.bytes, ALIGNMENT), {})

    def parts(self) -> list[Part]:
        return [
            Part(offset, evaluate(each.type.bytes, {}), made if isinstance(made, Panels) else None)
            for each, offset in self.offsets.items()
            for made in [each.weight.compute]
        ]

    def packed(self) -> Array:
        """The largest go first, so that their temporaries are gone before the block is all resident."""
        memory = allocate(self.bytes)

        def place(constant: Constant) -> None:
            values = constant.weight.read()
            part = memory[self.offsets[constant] :][: evaluate(constant.type.bytes, {})]
            populate(part)
            part.view(values.dtype).reshape(values.shape)[...] = values

        map_on_cores(place, sorted(self.offsets, key=lambda each: -evaluate(each.type.bytes, {})), THREADS)
        return memory
