"""What the generators need to know about a CPU."""

from dataclasses import dataclass

from tilewright.base.dtypes import DType
from tilewright.kernels.cpu.instructions import Instruction
from tilewright.kernels.knobs import Knobs


@dataclass(frozen=True)
class CpuMachine:
    vector_bytes: int
    registers: int
    l2_bytes: int
    cores: int
    """Work is cut finely enough for this many threads. Any other number gives the same results."""
    instructions: tuple[Instruction, ...] = ()
    """Beside the plain multiply-add of each type."""
    permutes: bool = False
    """Whether one instruction picks each of 16 lanes by an index."""
    fuses: bool = True
    """Whether it has a fused multiply-add. Without one, each product needs a register."""
    by_element: bool = False
    """Whether a multiply-add takes any one lane of a register as a factor, so that it needs no broadcast."""

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // max(dtype.computed_as.size, 4)

    def choose_lanes(self, dtype: DType, knobs: Knobs) -> int:
        lanes = self.lanes(dtype)
        return knobs.choose("lanes", lanes, [lanes // 2] if self.vector_bytes > 16 else [])
