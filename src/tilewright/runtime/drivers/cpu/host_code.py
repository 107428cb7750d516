"""Encode a program's instructions as the words that `interpreter.py` runs, for Python and C alike.

Code is never written. All that changes is in a frame of registers, one frame for each call in flight: the
symbols, each slot's address and capacity, the constants, the kernels' addresses, and the sizes that the code
works out. Every operand is a register's number.
"""

from collections.abc import Iterable, Sequence
from enum import IntEnum, auto
from functools import reduce

from tilewright.base.errors import Error
from tilewright.base.late_sizes import variable_of
from tilewright.base.signature import Requirement, TensorType
from tilewright.base.symbolic import Atom, Compound, Dim, Variable, ceil_div, terms, variables
from tilewright.runtime import program as rt

TRANSFER_BYTES = 64 << 10
"""What one workgroup of a fill or a copy writes."""
LARGEST = 2**63 - 1
TOO_LARGE = "a size does not fit in 64 bits: use smaller inputs"


class Op(IntEnum):
    """An instruction is its op, its length in words, and the operands named here."""

    PREPARE = auto()
    """The first register of a `Job`, which it fills from: kernel, workgroups, scratch bytes, the number of
    bindings, a slot and an offset for each, and the dims."""
    RUN = auto()
    """The first register of a job."""
    ADD = auto()
    """Result, left and right, as for the next five."""
    MULTIPLY = auto()
    DIVIDE = auto()
    MODULO = auto()
    MINIMUM = auto()
    MAXIMUM = auto()
    SET = auto()
    """Symbol, value."""
    LOAD = auto()
    """Symbol, slot, offset."""
    JUMP_UNLESS = auto()
    """Place in the code, and the slot and offset of a byte."""
    JUMP = auto()
    CHECK = auto()
    """Value, least, most."""
    RESERVE = auto()
    """Slot, bytes. A slot keeps its memory from call to call."""
    SWAP = auto()
    """Two slots."""
    PROVIDE = auto()
    """Slot, the output's number, and its sizes."""
    END = auto()


class Stop(IntEnum):
    """Why the interpreter came back. After the first four, it can be called again to go on."""

    PAUSED = auto()
    NEEDS_MEMORY = auto()
    """The slot in `Frame.SUBJECT` needs the bytes in `Frame.BYTES`."""
    NEEDS_OUTPUT = auto()
    LOG_IS_FULL = auto()
    KERNEL_FAILED = auto()
    CHECK_FAILED = auto()
    OVERFLOWED = auto()


class Frame(IntEnum):
    """The first registers."""

    PLACE = 0
    """Of the instruction that stopped."""
    NEXT = 1
    SUBJECT = 2
    BYTES = 3
    LOG = 4
    """In a timed run, where to write the next pair: an instruction's place, and the time or its value."""
    LOG_END = 5
    STATUS = 6
    SCRATCH = 8
    """A slot, like those that follow it: an address, and then a capacity."""
    SLOTS = 10


class Header(IntEnum):
    """The first words of the code. A call is given the values of the symbols, and then addresses."""

    SYMBOLS = 0
    FIRST_SYMBOL = 1
    ADDRESSES = 2
    CODE = 3


class Job(IntEnum):
    """Word offsets in a command whose sizes are worked out. The operands are addresses, and then dims."""

    KERNEL = 0
    WORKGROUPS = 1
    UNITS = 2
    WORKGROUPS_PER_UNIT = 3
    DIMS = 4
    OPERANDS = 5


_OPS = {"//": Op.DIVIDE, "%": Op.MODULO, "min": Op.MINIMUM, "max": Op.MAXIMUM}


def slot_register(slot: int) -> int:
    return Frame.SLOTS + 2 * slot


class HostCode:
    """A call gives the first `given_slots` and the `symbols`. The outputs are the last of those slots."""

    def __init__(
        self,
        instructions: Sequence[rt.Instruction],
        symbols: Sequence[str],
        given_slots: int,
        outputs: Sequence[TensorType] = (),
    ) -> None:
        self.symbols, self.given_slots, self._outputs = symbols, given_slots, outputs
        self.slots = rt.slot_count(instructions, given_slots)
        self.registers = [0] * Frame.SCRATCH + [0, -1] * (1 + self.slots)
        """What a frame starts as, but for the kernels."""
        self.words = [len(symbols), len(self.registers), given_slots]
        self.symbol_registers = {name: self._register() for name in symbols}
        self.kernels: dict[str, int] = {}
        self.origins: dict[int, rt.Instruction] = {}
        """By place, of the instructions that can stop or be logged."""
        self._constants: dict[int, int] = {}
        self._known: dict[Dim, int] = {}
        self._jobs: dict[int, int] = {}
        """By the identity of each command or allocation that was prepared ahead of its loop."""
        self._shared_jobs: dict[int, int] = {}
        self._block(instructions)
        self._emit(Op.END)

    def _register(self, value: int = 0) -> int:
        self.registers.append(value)
        return len(self.registers) - 1

    def _emit(self, op: Op, *operands: int, origin: rt.Instruction | None = None) -> int:
        place = len(self.words)
        self.words += [int(op), 2 + len(operands), *operands]
        if origin:
            self.origins[place] = origin
        return place

    def _size(self, size: Dim) -> int:
        if isinstance(size, int):
            if not -LARGEST - 1 <= size <= LARGEST:
                self._apply(Op.ADD, self._size(LARGEST), self._size(1))  # It fails the runs that come here.
                return self._size(0)
            if size not in self._constants:
                self._constants[size] = self._register(size)
            return self._constants[size]
        if size not in self._known:
            if size.atom:
                self._known[size] = self._atom(size.atom)
            else:
                factors: Iterable[list[Dim]] = (
                    [*(a.expr for a in atoms), *[n] * (n != 1 or not atoms)]
                    for atoms, n in terms(size).items()
                )
                products = [self._fold(Op.MULTIPLY, map(self._size, each)) for each in factors]
                self._known[size] = self._fold(Op.ADD, products)
        return self._known[size]

    def _atom(self, atom: Atom) -> int:
        if isinstance(atom, Compound):
            return self._apply(_OPS[atom.operator], self._size(atom.left), self._size(atom.right))
        assert isinstance(atom, Variable)
        return self.symbol_registers[atom.name]

    def _apply(self, op: Op, left: int, right: int) -> int:
        self._emit(op, result := self._register(), left, right)
        return result

    def _fold(self, op: Op, registers: Iterable[int]) -> int:
        return reduce(lambda left, right: self._apply(op, left, right), registers)

    def _place(self, reference: rt.Reference) -> tuple[int, int]:
        return slot_register(reference.slot), self._size(reference.offset)

    def _bound(self, symbol: Dim) -> int:
        """The register of a symbol that is about to change."""
        name = variable_of(symbol).name
        self._known = {
            size: n for size, n in self._known.items() if all(v.name != name for v in variables(size))
        }
        if name not in self.symbol_registers:
            self.symbol_registers[name] = self._register()
        return self.symbol_registers[name]

    def _block(self, instructions: Sequence[rt.Instruction]) -> None:
        for each in instructions:
            self._instruction(each)

    def _region(self, instructions: Sequence[rt.Instruction]) -> None:
        """It may not run, so nothing that it works out is known after it."""
        outer = dict(self._known)
        self._block(instructions)
        self._known = {size: n for size, n in outer.items() if self._known.get(size) == n}

    def _instruction(self, each: rt.Instruction) -> None:
        match each:
            case rt.Dispatch() | rt.Fill() | rt.Copy():
                self._emit(
                    Op.RUN, self._jobs.get(id(each)) or self._prepare(each, is_kept=False), origin=each
                )
            case rt.Allocate(slot, nbytes) if id(each) not in self._jobs:
                self._emit(Op.RESERVE, slot_register(slot), self._size(nbytes), origin=each)
            case rt.Move(sources, targets):
                self._move(list(sources), targets)
            case rt.Provide(number):
                slot, shape = self.given_slots - len(self._outputs) + number, self._outputs[number].shape
                self._emit(Op.PROVIDE, slot_register(slot), number, *map(self._size, shape), origin=each)
            case rt.Measure(symbol, source):
                variable, place = variable_of(symbol), self._place(source)
                limits: list[Dim] = [int(min(variable.high, LARGEST)), *variable.ceilings]
                highest = self._fold(Op.MINIMUM, map(self._size, limits))
                self._emit(Op.LOAD, register := self._bound(symbol), *place)
                self._emit(Op.CHECK, register, self._size(int(variable.low)), highest, origin=each)
            case rt.Bind(symbols, values):
                copies = [self._apply(Op.ADD, self._size(value), self._size(0)) for value in values]
                for symbol, copy in zip(symbols, copies, strict=True):
                    self._emit(Op.SET, self._bound(symbol), copy)
            case Requirement():
                left, wanted = self._size(each.left), self._size(each.wanted)
                self._emit(Op.CHECK, left, wanted, wanted, origin=each)
            case rt.If(condition, then, otherwise):
                skip = self._emit(Op.JUMP_UNLESS, 0, *self._place(condition))
                self._region(then)
                leave = self._emit(Op.JUMP, 0)
                self.words[skip + 2] = len(self.words)
                self._region(otherwise)
                self.words[leave + 2] = len(self.words)
            case rt.While(test, condition, body):
                for inner in rt.walk(test + body):
                    for symbol in _symbols_bound(inner):
                        self._bound(symbol)
                if all(isinstance(inner, rt.Command | rt.Allocate | rt.Free) for inner in test + body):
                    self._hoist(test + body)
                start = len(self.words)
                self._block(test)
                leave = self._emit(Op.JUMP_UNLESS, 0, *self._place(condition))
                self._region(body)
                self._emit(Op.JUMP, start)
                self._jobs = {}
                self.words[leave + 2] = len(self.words)

    def _hoist(self, instructions: Sequence[rt.Instruction]) -> None:
        """Where no size or address changes in a loop, a step costs little more than calling its kernels."""
        for each in instructions:
            if isinstance(each, rt.Allocate):
                self._instruction(each)
                self._jobs[id(each)] = 0
            elif isinstance(each, rt.Dispatch | rt.Fill | rt.Copy):
                self._jobs[id(each)] = self._prepare(each, is_kept=True)

    def _prepare(self, command: rt.Dispatch | rt.Fill | rt.Copy, is_kept: bool) -> int:
        call = _as_dispatch(command)
        if call.kernel not in self.kernels:
            self.kernels[call.kernel] = self._register()
        if any(not 0 <= binding.slot < self.slots for binding in call.bindings):
            raise Error(f"kernel {call.kernel!r} is given a buffer that the program does not have")
        words = Job.OPERANDS + len(call.bindings) + len(call.dims)
        if is_kept or not (job := self._shared_jobs.get(words)):
            job, *_ = (self._register() for _ in range(words))
        if not is_kept:
            self._shared_jobs[words] = job
        sizes = self._size(call.workgroups), self._size(call.scratch_bytes)
        places = [register for binding in call.bindings for register in self._place(binding)]
        dims = list(map(self._size, call.dims))
        self._emit(Op.PREPARE, job, self.kernels[call.kernel], *sizes, len(call.bindings), *places, *dims)
        return job

    def _move(self, sources: list[int], targets: Sequence[int]) -> None:
        """What a target held is dead, unless it moves too. So its memory may go to the source's slot."""
        for number, target in enumerate(targets):
            if (source := sources[number]) != target:
                self._emit(Op.SWAP, slot_register(source), slot_register(target))
                sources = [source if each == target else each for each in sources]


def _as_dispatch(command: rt.Dispatch | rt.Fill | rt.Copy) -> rt.Dispatch:
    match command:
        case rt.Fill(target, pattern, width, count):
            element = (pattern % (1 << 8 * width)).to_bytes(width, "little")
            dims = count * width, int.from_bytes(element * (8 // width), "little", signed=True)
            return rt.Dispatch("tw_fill", (target,), dims, ceil_div(dims[0], TRANSFER_BYTES))
        case rt.Copy(source, target, nbytes):
            return rt.Dispatch("tw_copy", (source, target), (nbytes,), ceil_div(nbytes, TRANSFER_BYTES))
    return command


def _symbols_bound(instruction: rt.Instruction) -> Sequence[Dim]:
    if isinstance(instruction, rt.Bind):
        return instruction.symbols
    return [instruction.symbol] if isinstance(instruction, rt.Measure) else []


def code_of(program: rt.Program) -> HostCode:
    outputs = [type for _, type in program.outputs]
    return HostCode(program.commands, program.given_symbols, program.given_slots, outputs)
