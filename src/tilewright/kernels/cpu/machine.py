"""What the generators need to know about a CPU."""

from dataclasses import dataclass

from tilewright.base.dtypes import DType


@dataclass(frozen=True)
class CpuMachine:
    vector_bytes: int
    registers: int
    l2_bytes: int
    cores: int
    """Work is cut finely enough for this many threads. Any other number gives the same results."""

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // max(dtype.computed_as.size, 4)
