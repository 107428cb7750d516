"""A program's branches, loops and late sizes as an outline, around the numbers of its steps."""

from collections.abc import Iterator, Sequence
from itertools import count, groupby

from tilewright.base.late_sizes import variable_of
from tilewright.base.signature import Requirement
from tilewright.runtime import program as rt


def control_lines(instructions: Sequence[rt.Instruction]) -> list[str]:
    """Empty for a program that is one straight run."""
    is_straight = all(isinstance(each, rt.Command) for each in instructions)
    return [] if is_straight else list(_outline(instructions, count()))


def _outline(instructions: Sequence[rt.Instruction], numbers: Iterator[int]) -> Iterator[str]:
    def nested(title: str, inner: Sequence[rt.Instruction]) -> list[str]:
        return [title, *(f"  {line}" for line in _outline(inner, numbers))]

    for is_command, run in groupby(instructions, lambda each: isinstance(each, rt.Command)):
        if is_command:
            steps = [next(numbers) for each in run if not isinstance(each, rt.Barrier)]
            yield from [f"steps {steps[0]}-{steps[-1]}"] if len(steps) > 1 else [f"step {n}" for n in steps]
            continue
        for each in run:
            match each:
                case rt.If(_, then, otherwise):
                    yield from nested("if", then) + nested("else", otherwise)
                case rt.While(test, _, body):
                    yield from nested("while", test) + nested("do", body)
                case rt.Measure(symbol, _, nodes):
                    yield f"read {variable_of(symbol).name}" + "".join(f" for {node}" for node in nodes)
                case rt.Bind(symbols, values):
                    pairs = zip(symbols, values, strict=True)
                    yield "set " + ", ".join(f"{variable_of(s).name} = {value}" for s, value in pairs)
                case rt.Allocate(_, size):
                    yield f"allocate {size} bytes"
                case Requirement(left, right, _, ones):
                    yield " or ".join([f"check {left} == {right}", *(f"{size} == 1" for size in ones)])
