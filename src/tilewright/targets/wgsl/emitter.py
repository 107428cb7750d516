"""A kernel as a WGSL module, with vectors written out lane by lane.

docs/formats.md gives the bindings, and the helpers that the driver adds.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count

from xdsl.dialects import scf
from xdsl.dialects.builtin import MemRefType
from xdsl.ir import Block, Operation, SSAValue

from tilewright.base.dtypes import DType
from tilewright.ir.dialects import tile
from tilewright.targets.wgsl import scalars
from tilewright.targets.wgsl.scalars import type_name


@dataclass(frozen=True)
class Memory:
    """An array, from element `start` on. A packed one is of words; any other has an item for each element."""

    array: str
    dtype: DType
    start: str = "0i"
    packed: bool = False
    atomic: bool = False
    """Threads may write different parts of one word."""


def emit(kernel: tile.KernelOp) -> str:
    return _Emitter(kernel).text()


def _is_written(buffer: SSAValue) -> bool:
    users = [use.operation for use in buffer.uses]
    views = [user.results[0] for user in users if isinstance(user, tile.ViewOp)]
    return any(isinstance(user, tile.StoreOp) for user in users) or any(map(_is_written, views))


def _dtype(value: SSAValue) -> DType:
    return tile.elements_of(value.type)[0]


class _Emitter:
    def __init__(self, kernel: tile.KernelOp) -> None:
        self.kernel, self.numbers = kernel, count()
        self.globals: dict[str, str] = {}
        self.locals: list[str] = []
        self.lines: list[str] = []
        self.lanes: dict[SSAValue, list[str]] = {}
        self.memories: dict[SSAValue, Memory] = {}

    def text(self) -> str:
        launch, arguments = self.kernel.record, self.kernel.body.args
        buffers = [argument for argument in arguments if isinstance(argument.type, MemRefType)]
        dims = [argument for argument in arguments if argument not in buffers]
        self.bind(0, "parameters", "read", "u32")
        self.bind(1, "status", "read_write", "u32")
        for number, dim in enumerate(dims):
            low, high = (f"u64(parameters[{3 + 2 * number + half}])" for half in (0, 1))
            self.lanes[dim] = [self.let(f"bitcast<i64>({low} | ({high} << 32u))")]
        for number, buffer in enumerate(buffers):
            dtype, word = _dtype(buffer), f"i32(parameters[{3 + 2 * len(dims) + number}])"
            atomic = dtype.size < 4 and _is_written(buffer)
            self.bind(2 + number, f"buffer{number}", "read_write", "atomic<u32>" if atomic else "u32")
            start = self.let(f"{word} / 2" if dtype.size == 8 else f"{word} * {4 // dtype.size}")
            self.memories[buffer] = Memory(f"buffer{number}", dtype, start, True, atomic)
        self.block(self.kernel.body)
        head = [
            f"const threads = {launch.threads};",
            "@compute @workgroup_size(threads)",
            f"fn {launch.name}(at: Invocation) {{",
            "let workgroup_number = at.place.y * at.grid.x + at.place.x;",
            "if workgroup_number >= parameters[0] { return; }",
            "zero = parameters[1];",
        ]
        return "\n".join([*self.globals.values(), *head, *self.locals, *self.lines, "}", ""])

    def bind(self, number: int, name: str, access: str, item: str) -> None:
        self.globals[name] = f"@group(0) @binding({number}) var<storage, {access}> {name}: array<{item}>;"

    def let(self, expression: str) -> str:
        name = f"v{next(self.numbers)}"
        self.lines.append(f"let {name} = {expression};")
        return name

    def block(self, block: Block) -> None:
        for op in block.ops:
            result = self.operation(op, [self.lanes.get(operand, []) for operand in op.operands])
            if isinstance(result, Memory):
                self.memories[op.results[0]] = result
            elif result is not None:
                self.lanes[op.results[0]] = result

    def operation(self, op: Operation, operands: list[list[str]]) -> list[str] | Memory | None:
        dtype, lanes = tile.elements_of(op.results[0].type) if op.results else (DType.u32, 1)
        match op:
            case tile.ComputeOp():
                return self.compute(op, operands, dtype, lanes)
            case tile.ConstantOp():
                return [self.let(scalars.constant(op.record.name, dtype))] * lanes
            case tile.ShuffleOp():
                joined = [lane for operand in operands for lane in operand]
                return [joined[lane] for lane in op.record.lanes]
            case tile.SpecialOp(record=tile.Named("status")):
                return Memory("status", dtype, "i32(parameters[2])", packed=True)
            case tile.SpecialOp():
                return [
                    self.let(f"{dtype}({'at.thread' if op.record.name == 'thread' else 'workgroup_number'})")
                ]
            case tile.LocalOp() | tile.SharedOp():
                return self.array(op, dtype, lanes)
            case tile.ViewOp():
                memory = self.memories[op.operands[0]]
                return replace(memory, start=self.let(f"{memory.start} + i32({operands[1][0]})"))
            case tile.LoadOp():
                memory = self.memories[op.operands[0]]
                return [
                    self.load(memory, dtype, *place) for place in self.places(memory, lanes, *operands[1:])
                ]
            case tile.StoreOp():
                memory, values = self.memories[op.operands[1]], operands[0]
                places = list(self.places(memory, len(values), *operands[2:]))
                is_whole = op.record.aligned and len({mask for _, mask in places}) == 1
                if is_whole and memory.atomic and len(values) * memory.dtype.size % 4 == 0:
                    self.store_words(memory, values, _dtype(op.operands[0]), places)
                    return None
                for value, place in zip(values, places, strict=True):
                    self.store(memory, value, _dtype(op.operands[0]), *place)
            case tile.ExchangeOp():
                return [self.exchange(value, dtype, op.record.count) for value in operands[0]]
            case tile.MultiplyOp():
                return self.outer_products(dtype, *operands)
            case tile.BarrierOp():
                self.lines.append("workgroupBarrier();")
            case scf.ForOp():
                (start,), (stop,), (step,) = operands
                (counter,) = self.lanes[op.body.block.args[0]] = [f"i{next(self.numbers)}_"]
                self.nested(
                    f"for (var {counter} = {start}; {counter} < {stop}; {counter} += {step})", op.body.block
                )
            case scf.IfOp():
                self.nested(f"if {operands[0][0]}", op.true_region.block)
            case scf.YieldOp():
                pass
            case _:
                raise NotImplementedError(op.name)
        return None

    def nested(self, head: str, body: Block) -> None:
        self.lines.append(head + " {")
        self.block(body)
        self.lines.append("}")

    def compute(self, op: tile.ComputeOp, operands: list[list[str]], dtype: DType, lanes: int) -> list[str]:
        kind = op.record.name
        if kind == "lane_numbers":
            return [f"{lane}i" for lane in range(lanes)]
        if kind == "splat":
            return operands[0] * lanes
        source = _dtype(op.operands[-1])
        assert len(operands[0]) == lanes, "a bitcast may not regroup lanes"
        if kind == "rem" and dtype.is_float:
            self.globals[f"remainder_{dtype}"] = scalars.remainder(dtype)
        columns = list(zip(*operands, strict=True))
        names = {
            each: self.let(scalars.compute(kind, list(each), source, dtype))
            for each in dict.fromkeys(columns)
        }
        return [names[each] for each in columns]

    def array(self, op: tile.LocalOp | tile.SharedOp, dtype: DType, size: int) -> Memory:
        if isinstance(op, tile.SharedOp) and dtype.size >= 4:
            words = self.kernel.record.scratch_bytes // 4
            self.globals["tiles"] = f"var<workgroup> tiles: array<u32, {words}>;"
            return Memory("tiles", dtype, f"{op.record.offset // dtype.size}i", packed=True)
        name = f"array{next(self.numbers)}"
        declaration = f"{name}: array<{type_name(DType.u8 if dtype is DType.bool else dtype)}, {size}>;"
        if isinstance(op, tile.SharedOp):
            self.globals[name] = f"var<workgroup> {declaration}"
        else:
            self.locals.append(f"var {declaration}")
        return Memory(name, dtype)

    def places(
        self, memory: Memory, lanes: int, offsets: Sequence[str], masks: Sequence[str] = ()
    ) -> Iterator[tuple[str, str | None]]:
        for lane in range(lanes):
            offset = f"i32({offsets[lane]})" if len(offsets) > 1 else f"i32({offsets[0]}) + {lane}i"
            yield self.let(f"{memory.start} + {offset}"), masks[lane % len(masks)] if masks else None

    def load(self, memory: Memory, dtype: DType, place: str, mask: str | None) -> str:
        place, array = self.let(f"select(0i, {place}, {mask})") if mask else place, memory.array
        if not memory.packed:
            value = f"{array}[{place}]"
        elif dtype.size == 8:
            value = scalars.from_bits(
                f"u64({array}[2 * {place}]) | (u64({array}[2 * {place} + 1]) << 32u)", dtype
            )
        elif dtype.size == 4:
            value = scalars.from_bits(f"{array}[{place}]", dtype)
        else:
            word, shift = self.within_word(memory, place)
            value = scalars.from_bits(
                f"{f'atomicLoad(&{word})' if memory.atomic else word} >> {shift}", dtype
            )
        return self.let(f"select({type_name(dtype)}(0), {value}, {mask})" if mask else value)

    def within_word(self, memory: Memory, place: str) -> tuple[str, str]:
        in_word = 4 // memory.dtype.size
        return f"{memory.array}[u32({place}) / {in_word}u]", self.let(
            f"u32({place}) % {in_word}u * {memory.dtype.bits}u"
        )

    def store(self, memory: Memory, value: str, dtype: DType, place: str, mask: str | None) -> None:
        array, bits = memory.array, scalars.to_bits(value, dtype)
        if not memory.packed:
            statement = f"{array}[{place}] = {value};"
        elif dtype.size == 8:
            statement = f"{array}[2 * {place}] = u32({bits}); {array}[2 * {place} + 1] = u32({bits} >> 32u);"
        elif dtype.size == 4:
            statement = f"{array}[{place}] = {bits};"
        else:
            word, shift = self.within_word(memory, place)
            others = f"~({(1 << dtype.bits) - 1}u << {shift})"
            statement = f"atomicAnd(&{word}, {others}); atomicOr(&{word}, {bits} << {shift});"
        self.lines.append(f"if {mask} {{ {statement} }}" if mask else statement)

    def store_words(
        self, memory: Memory, values: list[str], dtype: DType, places: list[tuple[str, str | None]]
    ) -> None:
        """Narrow elements that fill their words leave nothing to preserve."""
        in_word = 4 // dtype.size
        for first in range(0, len(values), in_word):
            (place, mask), parts = places[first], enumerate(values[first : first + in_word])
            bits = " | ".join(f"({scalars.to_bits(value, dtype)} << {n * dtype.bits}u)" for n, value in parts)
            statement = f"atomicStore(&{memory.array}[u32({place}) / {in_word}u], {bits});"
            self.lines.append(f"if {mask} {{ {statement} }}" if mask else statement)

    def exchange(self, value: str, dtype: DType, mask: int) -> str:
        def moved(word: str) -> str:
            return self.let(f"exchange({word}, {mask}u, at)")

        if dtype is DType.bool:
            return self.let(f"{moved(f'u32({value})')} != 0u")
        bits = scalars.to_bits(value, dtype)
        if dtype.size < 8:
            return self.let(scalars.from_bits(moved(bits), dtype))
        low, high = moved(f"u32({bits})"), moved(f"u32({bits} >> 32u)")
        return self.let(scalars.from_bits(f"u64({low}) | (u64({high}) << 32u)", dtype))

    def outer_products(self, dtype: DType, a: list[str], b: list[str], c: list[str]) -> list[str]:
        """Row-major 4x4 matrices."""
        results = []
        for number, total in enumerate(c):
            for depth in range(4):
                left, right = a[number // 4 * 4 + depth], b[depth * 4 + number % 4]
                total = (
                    f"fma({left}, {right}, {total})" if dtype.is_float else f"({left} * {right} + {total})"
                )
            results.append(self.let(total))
        return results
