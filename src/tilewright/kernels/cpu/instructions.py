"""The instructions that a CPU's register tiles are made of. A new one is a row."""

from dataclasses import dataclass

from tilewright.base.dtypes import DType
from tilewright.ir import tile
from tilewright.kernels.values import Value


@dataclass(frozen=True, repr=False)
class Instruction:
    """Each lane of the totals gains the products of `depth` neighbouring elements of both operands."""

    name: str
    left: DType
    right: DType
    depth: int = 1
    intrinsic: str = ""
    """LLVM's, where `{}` is the bits of a vector. Without one it is written in plain arithmetic."""
    accumulates: bool = True
    """If not, an addition follows it."""

    def __repr__(self) -> str:
        return self.name

    def takes(self, left: DType, right: DType) -> bool:
        return self.left.size > 1 or (left, right) == (self.left, self.right)

    def apply(self, left: Value, right: Value, total: Value) -> Value:
        """`left` is one lane's elements, which all lanes share."""
        if not self.intrinsic:
            for step in range(self.depth):
                a = left.shuffle([step]) if self.depth > 1 else left
                b = right.shuffle(range(step, right.lanes, self.depth))
                total = a.convert(total.dtype).fma(b.convert(total.dtype), total)
            return total
        words = left.bitcast(DType.i32).spread(total.lanes).bitcast(left.dtype)
        name = tile.Named(self.intrinsic.format(total.lanes * total.dtype.bits))
        operands = [total, words, right] if self.accumulates else [words, right]
        result = total.builder.pure(tile.IntrinsicOp, name, operands, total.dtype, total.lanes)
        return result if self.accumulates else total + result


def multiply_add(dtype: DType) -> Instruction:
    return Instruction("fma", dtype, dtype)


INSTRUCTIONS = {
    each.name: each
    for each in [
        Instruction("pmaddwd256", DType.i16, DType.i16, 2, "x86.avx2.pmadd.wd", accumulates=False),
        Instruction("pmaddwd512", DType.i16, DType.i16, 2, "x86.avx512.pmaddw.d.512", accumulates=False),
        Instruction("vpdpbusd", DType.u8, DType.i8, 4, "x86.avx512.vpdpbusd.{}"),
        Instruction("sdot", DType.i8, DType.i8, 4, "aarch64.neon.sdot.v4i32.v16i8"),
    ]
}
"""Those that multiply narrow integers exactly."""
