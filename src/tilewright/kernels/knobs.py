"""The choices that make a schedule. The code that picks a default also states the alternatives."""

from collections.abc import Callable, Iterable, Mapping, Sequence

Pick = Callable[[Sequence[int], int], int]
"""Given the options and the default, makes a choice that was left open."""


class Knobs:
    """A value that is given but not among the options is ignored, so any mapping gives a legal schedule."""

    def __init__(self, given: Mapping[str, int] | None = None, pick: Pick | None = None) -> None:
        self.given, self.pick = given or {}, pick
        self.chosen: dict[str, int] = {}
        self.options: dict[str, list[int]] = {}

    def choose(self, name: str, default: int, options: Iterable[int]) -> int:
        allowed = self.options[name] = sorted({default, *options})
        value = self.given.get(name)
        if value not in allowed:
            value = self.pick(allowed, default) if self.pick else default
        self.chosen[name] = value = int(value or 0)
        return value

    def switch(self, name: str, default: bool, possible: bool = True) -> bool:
        return bool(self.choose(name, int(default), (0, 1) if possible else ()))
