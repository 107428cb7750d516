"""The instructions that a CPU's tiles are made of. A new one is a row."""

from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.base.dtypes import DType
from tilewright.ir.dialects import tile
from tilewright.kernels.arithmetic import from_stored
from tilewright.kernels.values import Value

LEAST_NORMAL = 2.0**-126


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
    rows: int = 1
    """With 2, a vector of totals is two rows of half as many columns. With 16, its operands are matrices."""
    pairs: str = ""
    """An intrinsic that goes first, and sums pairs of products in 16 bits, which they must fit."""

    def __repr__(self) -> str:
        return self.name

    @property
    def is_matrix(self) -> bool:
        return self.rows > 2

    @property
    def speed(self) -> int:
        """Roughly, in multiples of the plain multiply-add's."""
        return self.depth * min(self.rows, 4) // (1 + bool(self.pairs))

    def takes(self, left: DType, right: DType, small_pairs: bool = False) -> bool:
        if self.pairs and not small_pairs:
            return False
        is_widened = self.left is DType.i16 and {left, right} <= {DType.i8, DType.u8}
        return is_widened or (left, right) == (self.left, self.right)

    def apply(self, left: Sequence[Value], right: Value, total: Value) -> Value:
        """`left` has the elements of each of its rows, which all columns share. Both come as stored."""
        if not self.intrinsic:
            return self._plainly(left, right, total)
        if len(left) == 1:
            words = left[0].bitcast(DType.i32).spread(total.lanes).bitcast(self.left)
        else:
            words = left[0].shuffle(range(2 * self.depth), left[1])
        if self.pairs:
            words = total.builder.pure(
                tile.IntrinsicOp, tile.Named(self.pairs), [words, right], DType.i16, 2 * total.lanes
            )
            right = total.builder.constant(1, DType.i16, words.lanes)
        if self.rows == 1 and self.left is self.right is DType.i8:  # `sdot` picks a lane only of its last.
            words, right = right, words
        name = tile.Named(self.intrinsic.format(total.lanes * total.dtype.bits))
        operands = [total, words, right] if self.accumulates else [words, right]
        result = total.builder.pure(tile.IntrinsicOp, name, operands, total.dtype, total.lanes)
        return result if self.accumulates else total + result

    def _plainly(self, left: Sequence[Value], right: Value, total: Value) -> Value:
        if self.depth == 1:
            return left[0].convert(total.dtype).multiply_add(right.convert(total.dtype), total)
        columns = total.lanes // len(left)
        for step in range(self.depth):
            a = left[0].shuffle([n // columns * self.depth + step for n in range(total.lanes)], *left[1:])
            b = right.shuffle([n % columns * self.depth + step for n in range(total.lanes)])
            a, b = (_flushed(from_stored(x, x.dtype).convert(total.dtype)) for x in (a, b))
            total = _flushed(a.multiply_add(b, total))
        return total


def _flushed(x: Value) -> Value:
    """Every instruction on bf16 takes subnormal numbers for 0."""
    return (abs(x) < LEAST_NORMAL).select(0, x) if x.dtype.is_float else x


def multiply_add(dtype: DType) -> Instruction:
    return Instruction("fma", dtype, dtype)


INSTRUCTIONS = {
    each.name: each
    for each in [
        Instruction("pmaddwd128", DType.i16, DType.i16, 2, "x86.sse2.pmadd.wd", accumulates=False),
        Instruction("pmaddwd256", DType.i16, DType.i16, 2, "x86.avx2.pmadd.wd", accumulates=False),
        Instruction("pmaddwd512", DType.i16, DType.i16, 2, "x86.avx512.pmaddw.d.512", accumulates=False),
        Instruction(
            "pmaddubsw256",
            DType.u8,
            DType.i8,
            4,
            "x86.avx2.pmadd.wd",
            accumulates=False,
            pairs="x86.avx2.pmadd.ub.sw",
        ),
        Instruction(
            "pmaddubsw512",
            DType.u8,
            DType.i8,
            4,
            "x86.avx512.pmaddw.d.512",
            accumulates=False,
            pairs="x86.avx512.pmaddubs.w.512",
        ),
        Instruction("vpdpbusd", DType.u8, DType.i8, 4, "x86.avx512.vpdpbusd.{}"),
        Instruction("vdpbf16ps", DType.bf16, DType.bf16, 2, "x86.avx512bf16.dpbf16ps.{}"),
        Instruction("tdpbusd", DType.u8, DType.i8, 4, "x86.tdpbusd", rows=16),
        Instruction("tdpbf16ps", DType.bf16, DType.bf16, 2, "x86.tdpbf16ps", rows=16),
        Instruction("sdot", DType.i8, DType.i8, 4, "aarch64.neon.sdot.v4i32.v16i8"),
        Instruction("smmla", DType.i8, DType.i8, 8, "aarch64.neon.smmla.v4i32.v16i8", rows=2),
        Instruction("bfmmla", DType.bf16, DType.bf16, 4, "aarch64.neon.bfmmla", rows=2),
    ]
}
"""Those on integers are exact."""
