"""What emission for GPUs shares: address spaces, guarded accesses and exchanges between threads."""

from collections.abc import Sequence

from xdsl.ir import Operation

from tilewright.base.dtypes import DType
from tilewright.ir.dialects import tile
from tilewright.targets.llvm.emitter import Emitter, Operand, Result, typed

SHARED = "ptr addrspace(3)"


class GpuEmitter(Emitter):
    pointer = "ptr addrspace(1)"
    convention: str

    def attributes(self, kernel: tile.KernelOp) -> str:
        raise NotImplementedError

    def special(self, name: str) -> Operand:
        """`thread` or `workgroup`, as an i32."""
        raise NotImplementedError

    def exchange(self, word: Operand, mask: int) -> str:
        raise NotImplementedError

    def multiply(self, instruction: str, a: Operand, b: Operand, c: Operand) -> Operand:
        raise NotImplementedError

    def add(self, op: tile.KernelOp) -> None:
        head = f"{self.convention} void @{op.record.name}"
        self.function(head, op.body, self.last_parameters(op.record), self.attributes(op))

    def last_parameters(self, launch: tile.Launch) -> list[str]:
        return [f"{self.pointer} %status"]

    def operation(self, op: Operation, operands: list[Operand]) -> Result:
        match op:
            case tile.SpecialOp(record=tile.Named("status")):
                return "%status"
            case tile.SpecialOp():
                return self.compute(
                    "convert", [self.special(op.record.name)], *tile.elements_of(op.results[0].type)
                )
            case tile.SharedOp():
                self.declarations["shared"] = "@shared = external addrspace(3) global [0 x i8], align 1024"
                name = self.assign(f"getelementptr i8, {SHARED} @shared, i32 {op.record.offset}")
                return Operand(name, SHARED, tile.elements_of(op.results[0].type)[0])
            case tile.ExchangeOp():
                return self.each_lane(lambda value: self.exchange_any(value, op.record.count), *operands)
            case tile.MultiplyOp(record=tile.Named("fma")):
                return self.outer_products(*operands)
            case tile.MultiplyOp():
                return self.multiply(op.record.name, *operands)
        return super().operation(op, operands)

    def recast(self, value: Operand, dtype: DType, kind: str = "bitcast") -> Operand:
        lanes = value.lanes * value.dtype.size // dtype.size if kind == "bitcast" else value.lanes
        return typed(self.compute(kind, [value], dtype, lanes), dtype, lanes)

    def exchange_any(self, value: Operand, mask: int) -> Operand:
        if value.dtype is DType.bool:
            word = self.exchange(self.recast(value, DType.u32, "convert"), mask)
            return typed(self.assign(f"trunc i32 {word} to i1"), DType.bool)
        kind = "convert" if value.dtype.size < 4 else "bitcast"
        words = self.each_lane(
            lambda w: typed(self.exchange(w, mask), DType.u32), self.recast(value, DType.u32, kind)
        )
        return self.recast(words, value.dtype, kind)

    def outer_products(self, a: Operand, b: Operand, c: Operand) -> Operand:
        """Row-major 4x4 matrices."""
        for depth in range(4):
            left = typed(self.shuffle([n // 4 * 4 + depth for n in range(16)], a), c.dtype, 16)
            right = typed(self.shuffle([depth * 4 + n % 4 for n in range(16)], b), c.dtype, 16)
            if c.dtype.is_float:
                c = typed(self.compute("fma", [left, right, c], c.dtype, 16), c.dtype, 16)
            else:
                c = typed(self.assign(f"add {c}, {self.assign(f'mul {left}, {right.name}')}"), c.dtype, 16)
        return c

    def _lanes(
        self, address: Operand, mask: Operand | None, lanes: int
    ) -> Sequence[tuple[Operand, Operand | None]]:
        return [
            (
                self.element(address, lane)
                if address.lanes > 1
                else self.address(address, typed(str(lane), DType.i32)),
                mask and self.element(mask, lane),
            )
            for lane in range(lanes)
        ]

    def _is_whole(self, value: Operand, address: Operand, mask: Operand | None, aligned: bool) -> bool:
        return value.lanes == 1 or (aligned and (mask is None or mask.lanes == 1))

    def load(self, result: Operand, aligned: bool, address: Operand, mask: Operand | None = None) -> str:
        if not self._is_whole(result, address, mask, aligned):
            scalar = typed("", result.dtype)
            places = self._lanes(address, mask, result.lanes)
            return self.vector(
                [typed(self.load(scalar, True, *place), result.dtype) for place in places]
            ).name
        instruction = f"load {result.type}, {address}, align {min(result.dtype.size * result.lanes, 16)}"
        if mask is None:
            return self.assign(instruction)
        before = self.label
        with self.when(mask):
            loaded, inside = self.assign(instruction), self.label
        return self.assign(f"phi {result.type} [{loaded}, %{inside}], [zeroinitializer, %{before}]")

    def store(self, aligned: bool, value: Operand, address: Operand, mask: Operand | None = None) -> None:
        if not self._is_whole(value, address, mask, aligned):
            for lane, place in enumerate(self._lanes(address, mask, value.lanes)):
                self.store(True, self.element(value, lane), *place)
            return
        with self.when(mask):
            self.lines.append(f"store {value}, {address}, align {min(value.dtype.size * value.lanes, 16)}")
