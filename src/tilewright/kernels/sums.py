"""Long sums whose error does not grow with their length.

Terms are added to a part, which is moved into a base at intervals. What the base cannot take in stays in
the part, so the only error is that of the short chains between two moves.
"""

import math

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, at_most
from tilewright.kernels.builder import KernelBuilder, Register
from tilewright.kernels.values import Value

LONGEST_CHAIN = 256
"""Additions. So many equal terms, which is the worst case, are off by up to 4e-6 in f32."""


def is_long_sum(kind: str, dtype: DType, steps: Dim) -> bool:
    return kind == "add" and dtype.is_float and not at_most(steps, LONGEST_CHAIN)


def settled(base: Value, part: Value) -> tuple[Value, Value]:
    """The same sum, with the part as small as it can be."""
    total = base + part
    rest = part - (total - base)
    return total, (abs(rest) < math.inf).select(rest, 0)


class Totals:
    """Registers that each combine `steps` terms. Terms go into `parts`, and `step` follows each round."""

    def __init__(self, kernel: KernelBuilder, kind: str, identity: Value, count: int, steps: Dim) -> None:
        self.kernel, self.is_long = kernel, is_long_sum(kind, identity.dtype, steps)
        self.parts = [Register(kernel, identity) for _ in range(count)]
        if self.is_long:
            self._bases = [Register(kernel, identity) for _ in range(count)]
            self._steps = Register(kernel, kernel.constant(0, DType.i32))

    def step(self) -> None:
        if self.is_long:
            self._steps.value += 1
            with self.kernel.when(self._steps.value.equals(LONGEST_CHAIN)):
                self._steps.value = self.kernel.constant(0, DType.i32)
                for base, part in zip(self._bases, self.parts, strict=True):
                    base.value, part.value = settled(base.value, part.value)

    def values(self) -> list[Value]:
        if not self.is_long:
            return [part.value for part in self.parts]
        return [base.value + part.value for base, part in zip(self._bases, self.parts, strict=True)]
