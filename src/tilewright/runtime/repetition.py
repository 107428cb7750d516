"""Issue each dispatch several times, to time it.

Barriers keep the copies from overlapping, which would flatter the timing. A dispatch that updates in place
then gives other values, so the results are never to be used.
"""

from dataclasses import replace

from tilewright.base.errors import Error
from tilewright.runtime.program import Barrier, Dispatch, If, Instruction, Program, While

MAX_COUNT = 1024
"""Every copy is a command in memory."""


def check_count(count: int) -> None:
    if not 1 <= count <= MAX_COUNT:
        raise Error(
            f"the count of repeated dispatches must be at least 1 and at most {MAX_COUNT}, not {count}"
        )


def repeat_dispatches(program: Program, count: int) -> Program:
    """It leaves out the temporaries, whose step numbers would no longer hold."""
    check_count(count)

    def copies(each: Instruction) -> list[Instruction]:
        match each:
            case Dispatch():
                return [each, Barrier()] * count
            case If(condition, then, otherwise):
                return [If(condition, repeated(then), repeated(otherwise))]
            case While(test, condition, body):
                return [While(repeated(test), condition, repeated(body))]
        return [each]

    def repeated(instructions: tuple[Instruction, ...]) -> tuple[Instruction, ...]:
        return tuple(copy for each in instructions for copy in copies(each))

    return replace(program, commands=repeated(program.commands), temporaries=())
