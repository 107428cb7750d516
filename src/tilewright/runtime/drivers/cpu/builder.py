"""Structured control flow and operators over llvmlite's builder, for code whose only type is the word.

A word is 64 bits, and serves as a signed integer, an address or a truth value.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar

from llvmlite import ir

from tilewright.system.native_calls import NativeCalls

WORD = ir.IntType(64)
STACK_PAGE = 4096
Operand: TypeAlias = "Word | int"
Case = TypeVar("Case", bound=int)


def _arithmetic(instruction: str) -> Callable[[Word, Operand], Word]:
    def apply(left: Word, right: Operand) -> Word:
        return Word(left.code, getattr(left.code.builder, instruction)(left.value, _value(right)))

    return apply


def _comparison(predicate: str) -> Callable[[Word, Operand], Word]:
    def apply(left: Word, right: Operand) -> Word:
        return left.code.widen(left.code.builder.icmp_signed(predicate, left.value, _value(right)))

    return apply


def _value(operand: Operand) -> Any:
    return operand.value if isinstance(operand, Word) else WORD(int(operand))


class Word:
    """`word[i]` is the i-th word in memory at that address."""

    def __init__(self, code: Function, value: Any) -> None:
        self.code, self.value = code, value

    __add__, __sub__, __mul__ = _arithmetic("add"), _arithmetic("sub"), _arithmetic("mul")
    __floordiv__, __mod__ = _arithmetic("udiv"), _arithmetic("urem")
    __and__, __or__ = _arithmetic("and_"), _arithmetic("or_")
    __xor__ = _arithmetic("xor")
    __lshift__, __rshift__ = _arithmetic("shl"), _arithmetic("lshr")
    __lt__, __ge__ = _comparison("<"), _comparison(">=")
    equals, differs = _comparison("=="), _comparison("!=")

    def at(self, index: Operand) -> Word:
        """The address of `self[index]`."""
        return self + index * 8

    def __getitem__(self, index: Operand) -> Word:
        return Word(self.code, self.code.builder.load(self.at(index)._pointer(), align=8))

    def __setitem__(self, index: Operand, value: Operand) -> None:
        self.code.builder.store(_value(value), self.at(index)._pointer(), align=8)

    def byte(self) -> Word:
        """At this address."""
        builder = self.code.builder
        return self.code.widen(builder.load(builder.inttoptr(self.value, ir.IntType(8).as_pointer())))

    def checked(self, operation: str, other: Word) -> tuple[Word, Word]:
        """The result of `sadd` or `smul`, and whether it overflowed."""
        builder = self.code.builder
        both = getattr(builder, f"{operation}_with_overflow")(self.value, other.value)
        return Word(self.code, builder.extract_value(both, 0)), self.code.widen(
            builder.extract_value(both, 1)
        )

    def load(self, ordering: str) -> Word:
        return Word(self.code, self.code.builder.load_atomic(self._pointer(), ordering, 8))

    def store(self, value: Operand, ordering: str) -> None:
        self.code.builder.store_atomic(_value(value), self._pointer(), ordering, 8)

    def subtract(self, value: Operand, ordering: str) -> None:
        self.code.builder.atomic_rmw("sub", self._pointer(), _value(value), ordering)

    def replace(self, old: Operand, new: Operand) -> Word:
        """Compare and swap, with acquire ordering. True if the swap was made."""
        result = self.code.builder.cmpxchg(self._pointer(), _value(old), _value(new), "acquire", "monotonic")
        return self.code.widen(self.code.builder.extract_value(result, 1))

    def store_repeated(self, value: Word, count: int) -> None:
        """Write `count` copies of a word as one vector, at any alignment."""
        builder, vector = self.code.builder, ir.VectorType(WORD, count)(None)
        for lane in range(count):
            vector = builder.insert_element(vector, value.value, WORD(lane))
        builder.store(vector, builder.inttoptr(self.value, vector.type.as_pointer()), align=1)

    def _pointer(self) -> Any:
        return self.code.builder.inttoptr(self.value, WORD.as_pointer())


class Function:
    """A function from words to a word. On 64-bit targets, C passes pointers the same way."""

    def __init__(self, module: Any, name: str, arity: int, system: NativeCalls) -> None:
        function = ir.Function(module, ir.FunctionType(WORD, [WORD] * arity), name)
        function.attributes.add("nounwind")
        self.module, self.system = module, system
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.arguments = [Word(self, argument) for argument in function.args]
        self._exits: list[Any] = []

    def enter_from_system(self) -> None:
        """Begins a function that the system calls, and that goes on to call kernels."""
        self.builder.function.calling_convention = self.system.entry_convention
        if pages := self.system.stack_to_touch // STACK_PAGE:
            here = self.stack(1)
            with self.loop(1, pages + 1) as page:
                (here - page * STACK_PAGE).load("seq_cst")

    def widen(self, value: Any) -> Word:
        return Word(self, self.builder.zext(value, WORD))

    def select(self, condition: Word, chosen: Operand, other: Operand) -> Word:
        return Word(self, self.builder.select(self._truth(condition), _value(chosen), _value(other)))

    def minimum(self, left: Word, right: Operand) -> Word:
        return self.select(left < right, left, right)

    def maximum(self, left: Word, right: Operand) -> Word:
        return self.select(left < right, right, left)

    def stack(self, words: Operand) -> Word:
        """The address of new words on the stack. A variable number must be asked for outside loops."""
        if isinstance(words, Word):
            return Word(self, self.builder.ptrtoint(self.builder.alloca(WORD, words.value), WORD))
        with self.builder.goto_entry_block():
            return Word(self, self.builder.ptrtoint(self.builder.alloca(WORD, words), WORD))

    def variable(self, initial: Operand) -> Word:
        """The address of a word on the stack: read and write it as `variable[0]`."""
        address = self.stack(1)
        address[0] = initial
        return address

    def call(self, callee: str | Word, *arguments: Operand) -> Word:
        """Call an address, a function that was defined earlier, or one of the C library."""
        signature = ir.FunctionType(WORD, [WORD] * len(arguments))
        if isinstance(callee, Word):
            function = self.builder.inttoptr(callee.value, signature.as_pointer())
        else:
            function = self.module.globals.get(callee) or ir.Function(self.module, signature, callee)
        return Word(self, self.builder.call(function, [_value(argument) for argument in arguments]))

    def pause(self) -> None:
        """Tell the core that this is a spin loop."""
        if self.module.triple.startswith("x86_64"):
            self._intrinsic("llvm.x86.sse2.pause")
        elif self.module.triple.startswith(("aarch64", "arm64")):
            self._intrinsic("llvm.aarch64.isb", ir.IntType(32)(15))  # `yield` takes no time on most cores.

    def fence(self) -> None:
        self.builder.fence("seq_cst")

    def give(self, result: Operand = 0) -> None:
        self.builder.ret(_value(result))

    @contextmanager
    def when(self, condition: Word) -> Iterator[None]:
        with self.builder.if_then(self._truth(condition)):
            yield

    @contextmanager
    def forever(self) -> Iterator[None]:
        start, end = self.builder.append_basic_block(), self.builder.append_basic_block()
        self.builder.branch(start)
        self.builder.position_at_end(start)
        self._exits.append(end)
        yield
        self._exits.pop()
        self.builder.branch(start)
        self.builder.position_at_end(end)

    def cases(self, word: Word, values: Iterable[Case]) -> Iterator[Case]:
        """Use as `for value in code.cases(word, values)`: the body is written for each."""
        end = self.builder.append_basic_block()
        switch = self.builder.switch(word.value, end)
        for value in values:
            switch.add_case(int(value), block := self.builder.append_basic_block())
            self.builder.position_at_end(block)
            yield value
            if not self.builder.block.is_terminated:
                self.builder.branch(end)
        self.builder.position_at_end(end)

    def leave_if(self, condition: Word) -> None:
        """Break out of the innermost loop."""
        with self.when(condition):
            self.builder.branch(self._exits[-1])

    @contextmanager
    def loop(self, start: Operand, stop: Operand) -> Iterator[Word]:
        counter = self.variable(start)
        with self.forever():
            index = counter[0]
            self.leave_if(index >= stop)
            yield index
            counter[0] = index + 1

    def _truth(self, condition: Word) -> Any:
        return self.builder.icmp_signed("!=", condition.value, WORD(0))

    def _intrinsic(self, name: str, *arguments: Any) -> None:
        signature = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        self.builder.call(self.module.declare_intrinsic(name, fnty=signature), arguments)
