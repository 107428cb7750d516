"""The native function that runs host code: sizes, dispatches, branches and loops.

It allocates nothing and formats no message. For those it stops, and Python or C calls it again to go on.
"""

from collections.abc import Callable

from tilewright.runtime.drivers.cpu import native
from tilewright.runtime.drivers.cpu.builder import Builder, Operand, Word
from tilewright.runtime.drivers.cpu.host_code import Frame, Header, Job, Op, Stop
from tilewright.runtime.drivers.cpu.native import MAX_UNITS
from tilewright.system.native_calls import LINUX, NativeCalls

ENTRY_POINTS = ("tw_advance", "tw_worker", "tw_fill", "tw_copy")
SCRATCH_SPACING = 128
"""Two cache lines, which some cores fetch as a pair."""


def build_module(triple: str, system: NativeCalls = LINUX) -> str:
    """As LLVM IR, with the thread pool."""
    native.add_functions(code := Builder(triple, system))
    code.function("tw_advance", 5, lambda code: _Interpreter(code).write())
    return code.module.text()


class _Interpreter:
    """`given` starts a call, and null goes on with one. It gives 0 at the end, or else a `Stop`.

    It pauses whenever a new second has begun, so that the caller can answer a signal. `time` is the one
    clock that is cheap on every system.
    """

    def __init__(self, code: Builder) -> None:
        self.code = code
        self.pool, self.threads, self.words, self.frame, self.given = code.arguments

    def write(self) -> None:
        code, words, frame, given = self.code, self.words, self.frame, self.given
        code.enter_from_system()
        with code.when(given):
            frame[Frame.NEXT], frame[Frame.STATUS], symbols = Header.CODE, 0, words[Header.SYMBOLS]
            with code.loop(0, symbols) as number:
                frame[words[Header.FIRST_SYMBOL] + number] = given[number]
            with code.loop(0, words[Header.ADDRESSES]) as number:
                frame[number * 2 + Frame.SLOTS] = given[symbols + number]
        with code.when(frame[Frame.LOG]):
            self.log(0, code.call("tw_now"))
        self.second = code.call(code.system.seconds, 0)
        steps: dict[Op, Callable[[], object]] = {
            Op.PREPARE: self.prepare,
            Op.RUN: self.run,
            Op.ADD: lambda: self.checked("sadd"),
            Op.MULTIPLY: lambda: self.checked("smul"),
            Op.DIVIDE: lambda: self.set(self.divided()[0]),
            Op.MODULO: lambda: self.set(self.divided()[1]),
            Op.MINIMUM: lambda: self.set(code.minimum(self.value(1), self.value(2))),
            Op.MAXIMUM: lambda: self.set(code.maximum(self.value(1), self.value(2))),
            Op.SET: lambda: self.bind(self.value(1)),
            Op.LOAD: lambda: self.bind(self.address(1)[0]),
            Op.JUMP_UNLESS: self.jump_unless,
            Op.JUMP: self.jump,
            Op.CHECK: self.check,
            Op.RESERVE: self.reserve,
            Op.SWAP: self.swap,
            Op.PROVIDE: lambda: self.stop_if(self.words, Stop.NEEDS_OUTPUT),
            Op.END: code.give,
        }
        with code.forever():
            self.place = frame[Frame.NEXT]
            self.instruction = words.at(self.place)
            frame[Frame.NEXT] = self.place + self.instruction[1]
            for op in code.cases(self.instruction[0], steps):
                steps[op]()
        code.give()

    def operand(self, number: Operand) -> Word:
        return self.instruction[number + 2]

    def value(self, number: Operand) -> Word:
        return self.frame[self.operand(number)]

    def address(self, number: Operand) -> Word:
        return self.value(number) + self.value(number + 1)

    def set(self, value: Word) -> None:
        self.frame[self.operand(0)] = value

    def stop_if(self, condition: Word, reason: Stop) -> None:
        with self.code.when(condition):
            self.frame[Frame.PLACE] = self.place
            self.code.give(reason)

    def log(self, place: Operand, value: Word) -> None:
        entry = self.frame[Frame.LOG]
        entry[0], entry[1], self.frame[Frame.LOG] = place, value, entry.at(2)

    def note(self, value: Word | None = None) -> None:
        """Logs the instruction, with the time unless it has a value."""
        with self.code.when(self.frame[Frame.LOG]):
            self.log(self.place, value or self.code.call("tw_now"))
            self.stop_if(self.frame[Frame.LOG] >= self.frame[Frame.LOG_END], Stop.LOG_IS_FULL)

    def pause(self) -> None:
        self.stop_if(self.code.call(self.code.system.seconds, 0).differs(self.second), Stop.PAUSED)

    def checked(self, operation: str) -> None:
        result, overflowed = self.value(1).checked(operation, self.value(2))
        self.stop_if(overflowed, Stop.OVERFLOWED)
        self.set(result)

    def divided(self) -> tuple[Word, Word]:
        """Rounded down, and zeros for a divisor below 1. Below zero, the complement is divided."""
        code, left, right = self.code, self.value(1), self.value(2)
        sign = code.select(left < 0, -1, 0)
        quotient = ((left ^ sign) // code.maximum(right, 1)) ^ sign
        return code.select(right < 1, 0, quotient), code.select(right < 1, 0, left - quotient * right)

    def bind(self, value: Word) -> None:
        self.set(value)
        self.note(value)

    def jump_unless(self) -> None:
        with self.code.when(self.address(1).byte().equals(0)):
            self.frame[Frame.NEXT] = self.operand(0)

    def jump(self) -> None:
        self.frame[Frame.NEXT] = self.operand(0)
        self.pause()

    def check(self) -> None:
        self.stop_if((self.value(0) < self.value(1)) | (self.value(2) < self.value(0)), Stop.CHECK_FAILED)

    def need(self, slot: Operand, nbytes: Word) -> None:
        """The instruction runs again once the slot has that much."""
        frame = self.frame
        with self.code.when(frame[slot + 1] < nbytes):
            frame[Frame.SUBJECT], frame[Frame.BYTES], frame[Frame.NEXT] = slot, nbytes, self.place
            self.code.give(Stop.NEEDS_MEMORY)

    def reserve(self) -> None:
        self.need(self.operand(0), nbytes := self.code.maximum(self.value(1), 0))
        self.note(nbytes)

    def swap(self) -> None:
        first, second = self.frame.at(self.operand(0)), self.frame.at(self.operand(1))
        for word in range(2):
            first[word], second[word] = second[word], first[word]

    def prepare(self) -> None:
        code, job, workgroups, bindings = (
            self.code,
            self.frame.at(self.operand(0)),
            self.value(2),
            self.operand(4),
        )
        with code.when(workgroups >= 1):
            spaced = (code.minimum(self.value(3), 1 << 52) + (SCRATCH_SPACING - 1)) & -SCRATCH_SPACING
            self.need(Frame.SCRATCH, code.maximum(spaced, SCRATCH_SPACING) * self.threads)
        job[Job.KERNEL], job[Job.WORKGROUPS], job[Job.DIMS] = (
            self.value(1),
            workgroups,
            job.at(bindings + Job.OPERANDS),
        )
        job[Job.UNITS], job[Job.WORKGROUPS_PER_UNIT] = workgroups, 1
        with code.when(workgroups >= MAX_UNITS):
            grain = job[Job.WORKGROUPS_PER_UNIT] = (workgroups - 1) // MAX_UNITS + 1
            job[Job.UNITS] = (workgroups - 1) // grain + 1
        with code.loop(0, bindings) as number:
            job[number + Job.OPERANDS] = self.address(number * 2 + 5)
        with code.loop(bindings * 2 + 5, self.instruction[1] - 2) as number:
            job[number - bindings + (Job.OPERANDS - 5)] = self.value(number)
        self.pause()

    def run(self) -> None:
        code, frame, job = self.code, self.frame, self.frame.at(self.operand(0))
        scratch, status, units = frame[Frame.SCRATCH], frame.at(Frame.STATUS), job[Job.UNITS]
        with code.when(units.equals(1)):
            scratch[0] = 0
            code.call(job[Job.KERNEL], job.at(Job.OPERANDS), job[Job.DIMS], 0, scratch, status)
        with code.when(units >= 2):
            threads, shared = code.minimum(self.threads, units), code.variable(0)
            with code.when(threads >= 2):
                stride = (frame[Frame.SCRATCH + 1] // self.threads) & -SCRATCH_SPACING
                shared[0] = code.call("tw_share", self.pool, threads, job, scratch, stride, status)
            with code.when(shared[0].equals(0)):
                scratch[0] = 0
                code.call("tw_run", job, scratch, status, 0, units)
        self.stop_if(status[0], Stop.KERNEL_FAILED)
        self.note()
