"""For x86-64 before AVX2: the instructions that it lacks are written out, where LLVM would call a library."""

from tilewright.base.dtypes import DType
from tilewright.targets.llvm.cpu_emitter import CpuEmitter
from tilewright.targets.llvm.emitter import Operand, type_suffix, typed

F16, F32, F64, U16, U32, U64 = DType.f16, DType.f32, DType.f64, DType.u16, DType.u32, DType.u64
_HALF_SHIFT = 13
"""An f32 has so many more bits after the point than an f16."""
_HALF_REBIAS = 112 << 23
_INFINITY = 0x7F800000


class OldX86Emitter(CpuEmitter):
    def compute(self, kind: str, operands: list[Operand], dtype: DType, lanes: int) -> str:
        match kind, operands:
            case "multiply_add", [a, b, c]:
                return self._apply("add", self._apply("mul", a, b), c).name
            case "fma", [a, b, c]:
                return (self._double_fma if dtype is F64 else self._single_fma)(a, b, c).name
            case "round" | "floor" | "ceil", [x] if "sse4.1" not in self.features:
                return self._whole(kind, x).name
            case "convert", [x] if (x.dtype is F16) != (dtype is F16):
                result = self._to_half(self._as(x, F32)) if dtype is F16 else self._from_half(x)
                return self._as(result, dtype).name
        return super().compute(kind, operands, dtype, lanes)

    def _apply(self, kind: str, *operands: Operand | float) -> Operand:
        """Numbers take the type of the last value."""
        like = [each for each in operands if isinstance(each, Operand)][-1]
        values = [
            each
            if isinstance(each, Operand)
            else typed(self.constant(str(each), like.dtype, like.lanes), like.dtype, like.lanes)
            for each in operands
        ]
        dtype = DType.bool if kind in ("less", "equal") else like.dtype
        return typed(self.compute(kind, values, dtype, like.lanes), dtype, like.lanes)

    def _as(self, x: Operand, dtype: DType, kind: str = "convert") -> Operand:
        return typed(self.compute(kind, [x], dtype, x.lanes), dtype, x.lanes)

    def _bits(self, x: Operand, dtype: DType) -> Operand:
        return self._as(x, dtype, "bitcast")

    def _single_fma(self, a: Operand, b: Operand, c: Operand) -> Operand:
        """The product is exact in f64, and the sum has 29 bits to spare."""
        product = self._apply("mul", self._as(a, F64), self._as(b, F64))
        return self._as(self._apply("add", product, self._as(c, F64)), a.dtype)

    def _double_fma(self, a: Operand, b: Operand, c: Operand) -> Operand:
        """Dekker's error of the product and Knuth's of the sum are added last, if they are finite."""
        do = self._apply
        product = do("mul", a, b)
        error = do("neg", product)
        b_halves = self._halves(b)
        for left in self._halves(a):
            for right in b_halves:
                error = do("add", error, do("mul", left, right))
        total = do("add", product, c)
        of_c = do("sub", total, product)
        error = do("add", error, do("add", do("sub", product, do("sub", total, of_c)), do("sub", c, of_c)))
        size = do("abs", error)
        counts = do("and", do("less", 0.0, size), do("less", size, float("inf")))
        return do("select", counts, do("add", total, error), total)

    def _halves(self, x: Operand) -> tuple[Operand, Operand]:
        high = self._bits(self._apply("and", self._bits(x, U64), -1 << 27), F64)
        return high, self._apply("sub", x, high)

    def _whole(self, kind: str, x: Operand) -> Operand:
        """Adding a large number rounds. From that number on, all are whole."""
        do, large = self._apply, 2.0 ** (52 if x.dtype is F64 else 23)

        def signed(size: Operand) -> Operand:
            name = self.intrinsic(f"llvm.copysign.{type_suffix(x.dtype, x.lanes)}", x.type, size, x)
            return typed(name, x.dtype, x.lanes)

        size = do("abs", x)
        near = signed(do("select", do("less", size, large), do("sub", do("add", size, large), large), size))
        if kind == "round":
            return near
        overshot, step = (do("less", x, near), -1.0) if kind == "floor" else (do("less", near, x), 1.0)
        return signed(do("select", overshot, do("add", near, step), near))

    def _from_half(self, x: Operand) -> Operand:
        do, code = self._apply, self._as(self._bits(x, U16), U32)
        size = do("and", code, 0x7FFF)
        moved = do("shift_left", size, _HALF_SHIFT)
        bits = do(
            "select", do("less", size, 0x7C00), do("add", moved, _HALF_REBIAS), do("or", moved, _INFINITY)
        )
        subnormal = self._bits(do("mul", self._as(self._bits(size, DType.i32), F32), 2.0**-24), U32)
        bits = do("select", do("less", size, 0x400), subnormal, bits)
        return self._bits(do("or", bits, do("shift_left", do("and", code, 0x8000), 16)), F32)

    def _to_half(self, x: Operand) -> Operand:
        """To the nearest, or the even one. Adding 0.5 does that for a subnormal result."""
        do, bits = self._apply, self._bits(x, U32)
        size = do("and", bits, 0x7FFFFFFF)
        is_odd = do("and", do("shift_right", size, _HALF_SHIFT), 1)
        normal = do("shift_right", do("add", do("add", size, 0xFFF - _HALF_REBIAS), is_odd), _HALF_SHIFT)
        subnormal = do("and", self._bits(do("add", do("abs", x), 0.5), U32), 0x7FF)
        code = do("select", do("less", do("abs", x), 2.0**-14), subnormal, do("min", normal, 0x7C00))
        code = do("select", do("less", _INFINITY, size), 0x7E00, code)
        return self._bits(self._as(do("or", code, do("and", do("shift_right", bits, 16), 0x8000)), U16), F16)
