"""How an offset moves with a variable, which tells what kind of access it makes."""

from __future__ import annotations

from tilewright.base.symbolic import Atom, Dim, Variable, bounds, evaluate, split_linear, variables

MAX_PATTERN_VECTORS = 4


def probe(name: str, count: Dim) -> Atom:
    """A variable over `range(count)`, to try out an access before any code is written."""
    return Variable(f"%{name}", 0, count - 1)


def stride(offset: Dim, position: Atom) -> Dim | None:
    """How far an offset moves for each step of a variable, if that is always the same."""
    factor, rest = split_linear(offset, position)
    return None if position in variables(factor, rest) else factor


def is_plain(step: Dim | None) -> bool:
    return step is not None and bounds(step)[0] >= 0 and bounds(step)[1] <= 1


def pattern(offset: Dim, lanes: int) -> list[int]:
    """Each lane's offset, if those are numbers that lie within a few vectors."""
    if [each.name for each in variables(offset)] != ["%lane"]:
        return []
    picks = [evaluate(offset, {"%lane": lane}) for lane in range(lanes)]
    return picks if max(picks) - min(picks) < MAX_PATTERN_VECTORS * lanes else []
