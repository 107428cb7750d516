"""Structured control flow and operators for LLVM IR whose only type is the word.

A word is 64 bits, and serves as a signed integer, an address or a truth value.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TypeAlias, TypeVar

from tilewright.base.llvm_text import LlvmText
from tilewright.system.native_calls import NativeCalls

STACK_PAGE = 4096
_PAIR = "{i64, i1}"
Operand: TypeAlias = "Word | int"
Case = TypeVar("Case", bound=int)


def _arithmetic(instruction: str) -> Callable[[Word, Operand], Word]:
    def apply(left: Word, right: Operand) -> Word:
        return left.code.word(f"{instruction} i64 {left}, {_value(right)}")

    return apply


def _comparison(predicate: str) -> Callable[[Word, Operand], Word]:
    def apply(left: Word, right: Operand) -> Word:
        return left.code.widen(f"icmp {predicate} i64 {left}, {_value(right)}")

    return apply


def _value(operand: Operand) -> str:
    return operand.name if isinstance(operand, Word) else str(int(operand))


class Word:
    """`word[i]` is the i-th word in memory at that address."""

    def __init__(self, code: Builder, name: str) -> None:
        self.code, self.name = code, name

    def __str__(self) -> str:
        return self.name

    __add__, __sub__, __mul__ = _arithmetic("add"), _arithmetic("sub"), _arithmetic("mul")
    __floordiv__, __mod__ = _arithmetic("udiv"), _arithmetic("urem")
    __and__, __or__ = _arithmetic("and"), _arithmetic("or")
    __xor__ = _arithmetic("xor")
    __lshift__, __rshift__ = _arithmetic("shl"), _arithmetic("lshr")
    __lt__, __ge__ = _comparison("slt"), _comparison("sge")
    equals, differs = _comparison("eq"), _comparison("ne")

    def at(self, index: Operand) -> Word:
        """The address of `self[index]`."""
        return self + index * 8

    def __getitem__(self, index: Operand) -> Word:
        return self.code.word(f"load i64, {self.at(index).pointer()}, align 8")

    def __setitem__(self, index: Operand, value: Operand) -> None:
        self.code.do(f"store i64 {_value(value)}, {self.at(index).pointer()}, align 8")

    def byte(self) -> Word:
        """At this address."""
        return self.code.widen(f"load i8, {self.pointer()}", "i8")

    def checked(self, operation: str, other: Word) -> tuple[Word, Word]:
        """The result of `sadd` or `smul`, and whether it overflowed."""
        both = self.code.foreign(f"llvm.{operation}.with.overflow.i64", _PAIR, self, other)
        return self.code.word(f"extractvalue {_PAIR} {both}, 0"), self.code.flag(both)

    def load(self, ordering: str) -> Word:
        return self.code.word(f"load atomic i64, {self.pointer()} {ordering}, align 8")

    def store(self, value: Operand, ordering: str) -> None:
        self.code.do(f"store atomic i64 {_value(value)}, {self.pointer()} {ordering}, align 8")

    def subtract(self, value: Operand, ordering: str) -> None:
        self.code.word(f"atomicrmw sub {self.pointer()}, i64 {_value(value)} {ordering}")

    def replace(self, old: Operand, new: Operand) -> Word:
        """Compare and swap, with acquire ordering. True if the swap was made."""
        swap = f"cmpxchg {self.pointer()}, i64 {_value(old)}, i64 {_value(new)} acquire monotonic"
        return self.code.flag(self.code.module.assign(swap))

    def store_repeated(self, value: Word, count: int) -> None:
        """Write `count` copies of a word as one vector, at any alignment."""
        type, vector = f"<{count} x i64>", "zeroinitializer"
        for lane in range(count):
            vector = self.code.module.assign(f"insertelement {type} {vector}, i64 {value}, i64 {lane}")
        self.code.do(f"store {type} {vector}, {self.pointer()}, align 1")

    def pointer(self) -> str:
        return f"ptr {self.code.module.assign(f'inttoptr i64 {self} to ptr')}"


class Builder:
    """Writes functions from words to a word. On 64-bit targets, C passes pointers the same way."""

    def __init__(self, triple: str, system: NativeCalls) -> None:
        self.module, self.triple, self.system = LlvmText(), triple, system
        self.module.declarations["triple"] = f'target triple = "{triple}"'
        self._defined: set[str] = set()
        self._exits: list[str] = []

    def function(self, name: str, arity: int, write: Callable[[Builder], None]) -> None:
        self.arguments, self._convention = [Word(self, f"%argument{n}") for n in range(arity)], ""
        write(self)
        parameters = ", ".join(f"i64 {each}" for each in self.arguments)
        self.module.define(f"{self._convention} i64 @{name}({parameters}) nounwind", "unreachable")
        self._defined.add(name)

    def enter_from_system(self) -> None:
        """Begins a function that the system calls, and that goes on to call kernels."""
        self._convention = self.system.entry_convention
        if pages := self.system.stack_to_touch // STACK_PAGE:
            here = self.stack(1)
            with self.loop(1, pages + 1) as page:
                (here - page * STACK_PAGE).load("seq_cst")

    def do(self, instruction: str) -> None:
        """After a return or a branch, LLVM puts it in a block that nothing reaches."""
        self.module.lines.append(instruction)

    def word(self, instruction: str) -> Word:
        return Word(self, self.module.assign(instruction))

    def widen(self, instruction: str, type: str = "i1") -> Word:
        return self.word(f"zext {type} {self.module.assign(instruction)} to i64")

    def flag(self, pair: str) -> Word:
        return self.widen(f"extractvalue {_PAIR} {pair}, 1")

    def select(self, condition: Word, chosen: Operand, other: Operand) -> Word:
        return self.word(f"select {self._truth(condition)}, i64 {_value(chosen)}, i64 {_value(other)}")

    def minimum(self, left: Word, right: Operand) -> Word:
        return self.select(left < right, left, right)

    def maximum(self, left: Word, right: Operand) -> Word:
        return self.select(left < right, right, left)

    def stack(self, words: int) -> Word:
        """The address of new words on the stack."""
        name = f"%local{next(self.module.numbers)}"
        self.module.locals += [
            f"{name}.at = alloca i64, i32 {words}",
            f"{name} = ptrtoint ptr {name}.at to i64",
        ]
        return Word(self, name)

    def variable(self, initial: Operand) -> Word:
        """The address of a word on the stack: read and write it as `variable[0]`."""
        address = self.stack(1)
        address[0] = initial
        return address

    def call(self, callee: str | Word, *arguments: Operand) -> Word:
        """Call an address, a function that was defined earlier, or one of the C library."""
        if isinstance(callee, Word):
            return Word(self, self._call(f"i64 {callee.pointer().removeprefix('ptr ')}", arguments))
        if callee in self._defined:
            return Word(self, self._call(f"i64 @{callee}", arguments))
        return Word(self, self.foreign(callee, "i64", *arguments))

    def foreign(self, name: str, result: str, *arguments: Operand) -> str:
        self.module.declare(name, result, ["i64"] * len(arguments))
        return self._call(f"{result} @{name}", arguments)

    def pause(self) -> None:
        """Tell the core that this is a spin loop."""
        if self.triple.startswith("x86_64"):
            self.module.declare("llvm.x86.sse2.pause", "void", [])
            self.do("call void @llvm.x86.sse2.pause()")
        elif self.triple.startswith(("aarch64", "arm64")):  # `yield` takes no time on most cores.
            self.module.declare("llvm.aarch64.isb", "void", ["i32"])
            self.do("call void @llvm.aarch64.isb(i32 15)")

    def fence(self) -> None:
        self.do("fence seq_cst")

    def give(self, result: Operand = 0) -> None:
        self.do(f"ret i64 {_value(result)}")

    def when(self, condition: Word) -> AbstractContextManager[None]:
        return self.module.when(self._truth(condition))

    @contextmanager
    def forever(self) -> Iterator[None]:
        number = next(self.module.numbers)
        self.do(f"br label %loop{number}")
        self.module.start(f"loop{number}")
        self._exits.append(f"end{number}")
        yield
        self.do(f"br label %loop{number}")
        self.module.start(self._exits.pop())

    def cases(self, word: Word, values: Collection[Case]) -> Iterator[Case]:
        """Use as `for value in code.cases(word, values)`: the body is written for each."""
        end = f"end{next(self.module.numbers)}"
        table = " ".join(f"i64 {int(value)}, label %{end}.{int(value)}" for value in values)
        self.do(f"switch i64 {word}, label %{end} [{table}]")
        for value in values:
            self.module.start(f"{end}.{int(value)}")
            yield value
            self.do(f"br label %{end}")
        self.module.start(end)

    def leave_if(self, condition: Word) -> None:
        """Break out of the innermost loop."""
        with self.when(condition):
            self.do(f"br label %{self._exits[-1]}")

    @contextmanager
    def loop(self, start: Operand, stop: Operand) -> Iterator[Word]:
        counter = self.variable(start)
        with self.forever():
            index = counter[0]
            self.leave_if(index >= stop)
            yield index
            counter[0] = index + 1

    def _truth(self, condition: Word) -> str:
        return f"i1 {self.module.assign(f'icmp ne i64 {condition}, 0')}"

    def _call(self, callee: str, arguments: Sequence[Operand]) -> str:
        return self.module.assign(f"call {callee}({', '.join(f'i64 {_value(each)}' for each in arguments)})")
