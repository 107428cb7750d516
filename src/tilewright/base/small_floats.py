"""The layouts of the floats of 8 bits and fewer."""

from typing import NamedTuple


class SmallFloat(NamedTuple):
    """Codes are given without their sign. Above `largest` come the infinity, if there is one, and NaNs."""

    exponent_bits: int
    mantissa_bits: int
    bias: int
    largest: int
    nan: int | None = None
    """Where this is the sign bit alone, there is no negative zero."""
    infinity: int | None = None

    @property
    def sign(self) -> int:
        return 1 << self.exponent_bits + self.mantissa_bits

    @property
    def least_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def highest(self) -> float:
        """The largest finite number."""
        exponent, mantissa = divmod(self.largest, 1 << self.mantissa_bits)
        return (1 + mantissa * 2.0**-self.mantissa_bits) * 2.0 ** (exponent - self.bias)


SMALL_FLOATS = {
    "f8e4m3fn": SmallFloat(4, 3, 7, 0x7E, nan=0x7F),
    "f8e4m3fnuz": SmallFloat(4, 3, 8, 0x7F, nan=0x80),
    "f8e5m2": SmallFloat(5, 2, 15, 0x7B, nan=0x7E, infinity=0x7C),
    "f8e5m2fnuz": SmallFloat(5, 2, 16, 0x7F, nan=0x80),
    "f6e2m3fn": SmallFloat(2, 3, 1, 0x1F),
    "f6e3m2fn": SmallFloat(3, 2, 3, 0x1F),
    "f4e2m1fn": SmallFloat(2, 1, 1, 0x7),
}
"""By the name of the `DType`. `f8e8m0fnu` is not of this kind: it is an f32's exponent and nothing else."""
