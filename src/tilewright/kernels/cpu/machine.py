"""What the generators need to know about a CPU."""

from dataclasses import dataclass

from tilewright.base.dtypes import DType
from tilewright.kernels.knobs import Knobs


@dataclass(frozen=True)
class Dot:
    """An instruction that multiplies narrow integers, and sums neighbours exactly into 32-bit lanes."""

    name: str
    left: DType
    right: DType
    accumulates: bool = True
    """If not, an addition follows it."""

    @property
    def depth(self) -> int:
        return 4 // self.left.size

    def takes(self, left: DType, right: DType) -> bool:
        return self.left.size > 1 or (left, right) == (self.left, self.right)


@dataclass(frozen=True)
class CpuMachine:
    vector_bytes: int
    registers: int
    l2_bytes: int
    cores: int
    """Work is cut finely enough for this many threads. Any other number gives the same results."""
    dot: Dot | None = None

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // max(dtype.computed_as.size, 4)

    def choose_lanes(self, dtype: DType, knobs: Knobs) -> int:
        lanes = self.lanes(dtype)
        return knobs.choose("lanes", lanes, [lanes // 2] if self.vector_bytes > 16 else [])
