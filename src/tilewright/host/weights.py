"""Where each constant of a program lies in its one block of weights."""

import numpy as np

from tilewright.base.dtypes import Array
from tilewright.base.symbolic import evaluate, round_up
from tilewright.ir import hal
from tilewright.ir.primitives import Constant, static
from tilewright.runtime.memory import allocate
from tilewright.runtime.program import ALIGNMENT


class WeightLayout:
    def __init__(self, program: hal.ProgramOp) -> None:
        self.offsets: dict[Constant, int] = {}
        self.bytes = 0
        read = (op.record for op in program.walk() if isinstance(op, hal.WeightOp))
        for constant in dict.fromkeys([*read, *(each.value for each in program.record.interface.defaults)]):
            self.offsets[constant] = self.bytes
            self.bytes += evaluate(round_up(constant.type.bytes, ALIGNMENT), {})

    def packed(self) -> Array:
        memory = allocate(self.bytes)
        for constant, offset in self.offsets.items():
            type = constant.type
            np.ndarray(static(type.shape), type.dtype.numpy, memory, offset)[...] = constant.weight.read()
        return memory
