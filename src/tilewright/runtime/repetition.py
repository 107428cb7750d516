"""Issue each dispatch several times, to time it. One rule serves both the IR and a compiled program.

A dispatch that updates in place then gives other values, so the results are never to be used.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from tilewright.base.errors import Error
from tilewright.runtime.program import Barrier, Dispatch, If, Instruction, Program, While

MAX_COUNT = 1024
"""Every copy is a command in memory."""

AnyCommand = TypeVar("AnyCommand")


def check_count(count: int) -> None:
    if not 1 <= count <= MAX_COUNT:
        raise Error(
            f"the count of repeated dispatches must be at least 1 and at most {MAX_COUNT}, not {count}"
        )


def repetitions(
    dispatch: Callable[[], AnyCommand], barrier: Callable[[], AnyCommand], count: int
) -> list[AnyCommand]:
    """What replaces a dispatch. The barriers keep copies from overlapping, which would flatter the timing."""
    return [make() for _ in range(count) for make in (dispatch, barrier)]


def repeat_dispatches(program: Program, count: int) -> Program:
    """It leaves out the temporaries, whose step numbers would no longer hold."""
    check_count(count)

    def copies(each: Instruction) -> list[Instruction]:
        match each:
            case Dispatch():
                return repetitions(lambda: each, Barrier, count)
            case If(condition, then, otherwise):
                return [If(condition, repeated(then), repeated(otherwise))]
            case While(test, condition, body):
                return [While(repeated(test), condition, repeated(body))]
        return [each]

    def repeated(instructions: tuple[Instruction, ...]) -> tuple[Instruction, ...]:
        return tuple(copy for each in instructions for copy in copies(each))

    return replace(program, commands=repeated(program.commands), temporaries=())
