"""One instruction as its decoder sees it, and the table of decoders."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from tilewright.base.dtypes import Array
from tilewright.simulator.batch import Batch
from tilewright.simulator.operands import DTYPES, UNDEFINED, Scope, Unsupported, literal
from tilewright.simulator.syntax import generation

Step = Callable[[Batch], None]
Decoder = Callable[["Instruction"], Step]
Function = Callable[..., Array]

INTEGERS = tuple(f"{kind}{bits}" for kind in "bus" for bits in (8, 16, 32, 64))
FLOATS = ("f16", "f16x2", "bf16", "bf16x2", "f32", "f64")
DECODERS: dict[tuple[str, str], Decoder] = {}
INSTRUCTION = re.compile(r"(?:@(!?[\w%$]+)\s+)?([\w.:]+)\s*(.*)", re.DOTALL)
BULK_COPY = "cp.async.bulk"
OPERAND = re.compile(r"\{[^}]*\}|\[[^\]]*\]|[^,\s]+")


def decodes(*names: str, types: Sequence[str] = ("",)) -> Callable[[Decoder], Decoder]:
    """Registers a decoder for these instructions when their last type is one of `types`."""

    def register(decoder: Decoder) -> Decoder:
        DECODERS.update({(name, type): decoder for name in names for type in types})
        return decoder

    return register


@lru_cache(maxsize=1024)
def split_opcode(opcode: str) -> tuple[str, tuple[str, ...], tuple[str, ...]]:
    name = BULK_COPY if opcode.startswith(BULK_COPY) else opcode.partition(".")[0]
    rest = opcode[len(name) :].split(".")[1:]
    return name, tuple(p for p in rest if p in DTYPES), tuple(p for p in rest if p not in DTYPES)


class Instruction:
    """A decoder takes the modifiers that it understands, and any left over refuse the instruction."""

    def __init__(self, text: str, scope: Scope) -> None:
        match = INSTRUCTION.fullmatch(text)
        if not match:
            raise Unsupported("not an instruction")
        self.guard: str | None = match[1]
        self.name, self.types, modifiers = split_opcode(match[2])
        self.modifiers = list(modifiers)
        self.type = self.types[-1] if self.types else ""
        self.operands: list[str] = OPERAND.findall(match[3])
        self.scope = scope
        self.reads: list[int] = []
        self.writes: list[int] = []
        self.blocks = False
        """Whether its step may raise `Blocked`."""

    def decode(self) -> Step:
        decoder = DECODERS.get((self.name, self.type))
        if decoder is None:
            raise Unsupported("unknown instruction")
        if self._is_after_turing():
            self.needs("sm_80")
        step = decoder(self)
        if self.modifiers:
            raise Unsupported(f"unknown modifier .{self.modifiers[0]}")
        return step

    def _is_after_turing(self) -> bool:
        return (
            self.name in ("cp", "mbarrier")
            or not {"bf16", "bf16x2", "tf32", "NaN", "L2::256B"}.isdisjoint([*self.types, *self.modifiers])
            or (self.name in ("min", "max") and self.type.startswith("f16"))
            or (self.name == "cvt" and "f16x2" in self.types)
        )

    def take(self, *choices: str) -> str:
        """Whichever of these modifiers is there, or the empty string."""
        for modifier in self.modifiers:
            if modifier in choices:
                self.modifiers.remove(modifier)
                return modifier
        return ""

    def require(self, *choices: str) -> str:
        if modifier := self.take(*choices):
            return modifier
        raise Unsupported(f"unknown instruction without .{' or .'.join(choices)}")

    def needs(self, target: str) -> None:
        """That or a later one, but with the suffix `a` only that."""
        own = self.scope.target
        if own != target and (target.endswith("a") or generation(own) < generation(target)):
            raise Unsupported(f"the instruction needs .target {target}")

    def expect(self, count: int) -> list[str]:
        if len(self.operands) != count:
            raise Unsupported(f"expected {count} operands")
        return self.operands

    def width(self, operand: str, type: str) -> int:
        """The bytes of a register, which for ld, st and cvt may be more than those of the type."""
        slot = self.scope.register(operand)
        return max(DTYPES[type].itemsize, 0 if slot is None else self.scope.initial[slot].itemsize)

    def source(self, operand: str, type: str) -> int:
        slot = self.scope.register(operand)
        if slot is None:
            slot = self.scope.constant(operand, type)
        else:
            self.reads.append(slot)
        return self._sized(slot, operand, type)

    def target(self, operand: str, type: str) -> int:
        if operand == "_":
            slot: int | None = self.scope.new_slot(UNDEFINED[DTYPES[type].itemsize])
        else:
            slot = self.scope.register(operand)
        if slot is None:
            raise Unsupported(f"'{operand}' is not a declared register")
        self.writes.append(slot)
        return self._sized(slot, operand, type)

    def _sized(self, slot: int, operand: str, type: str) -> int:
        if self.scope.initial[slot].itemsize != DTYPES[type].itemsize:
            raise Unsupported(f"'{operand}' does not have the size of .{type}")
        return slot

    def predicate(self, operand: str) -> Callable[[Batch], Array]:
        slot, dtype = self.source(operand.lstrip("!"), "pred"), DTYPES["pred"]
        if operand[0] == "!":
            return lambda batch: ~batch.registers[slot].view(dtype)
        return lambda batch: batch.registers[slot].view(dtype)


def integer(operand: str) -> int:
    return int(literal(operand, "s64")[0, 0])


def elements(operand: str, count: int | None = None) -> list[str]:
    """The members of `{a, b}`, or a lone operand."""
    members = operand.strip("{}").replace(",", " ").split()
    if count not in (None, len(members)):
        raise Unsupported(f"expected {count} registers in {operand}")
    return members


def elementwise(instruction: Instruction, function: Function, result: str, *types: str) -> Step:
    """The step of `name d, a, b, ...`, where d is a function of the same thread's a, b, ..."""
    target, *operands = instruction.expect(len(types) + 1)
    sources = [
        (instruction.source(text, type), DTYPES[type]) for text, type in zip(operands, types, strict=True)
    ]
    d = instruction.target(target, result)
    if len(sources) == 2:
        (a, a_type), (b, b_type) = sources

        def binary(batch: Batch) -> None:
            registers = batch.registers
            batch.write(d, function(registers[a].view(a_type), registers[b].view(b_type)))

        return binary

    def step(batch: Batch) -> None:
        registers = batch.registers
        batch.write(d, function(*[registers[slot].view(dtype) for slot, dtype in sources]))

    return step
