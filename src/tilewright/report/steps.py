"""A program's dispatches, fills and copies in one form, for the reports that list them together."""

from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.base.symbolic import Dim
from tilewright.runtime.program import Copy, Dispatch, Fill, Instruction, walk


@dataclass(frozen=True)
class Step:
    command: int
    """Its place among the instructions, which include the barriers."""
    kind: str
    name: str
    nodes: tuple[str, ...]
    flops: Dim
    bytes_moved: Dim
    workgroups: Dim = 1


def steps_of(instructions: Sequence[Instruction]) -> list[Step]:
    steps = []
    for index, command in enumerate(walk(instructions)):
        match command:
            case Dispatch(kernel=kernel, nodes=nodes, flops=flops, bytes_moved=moved):
                steps.append(Step(index, "dispatch", kernel, nodes, flops, moved, command.workgroups))
            case Fill():
                steps.append(Step(index, "fill", "fill", (), 0, command.count * command.width))
            case Copy():
                steps.append(Step(index, "copy", "copy", (), 0, 2 * command.bytes))
    return steps
