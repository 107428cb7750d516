"""What a broadcast makes of dynamic sizes, any of which may turn out to be 1.

Where two sizes may each be the 1, their result is a new size, a join. Later ops often show which of the two
it must be. The graph is then built again with that knowledge, so that the main path of a model keeps its own
sizes and its fusions, and only such things as masks are stretched.
"""

from functools import reduce
from itertools import product as combinations

from tilewright.base.symbolic import Dim, Expr, at_most, complexity, maximum, minimum, substitute, variables

MAX_REBUILDS = 8
PROBES = (*range(10), *(size + more for size in (16, 32, 64, 128, 256, 512) for more in (0, 1)))
"""The values at which two formulas of the same symbols are compared."""


class RebuildError(Exception):
    """Build the graph again, with the same `Stretching`."""


class Stretching:
    """To miss that a size can be 1 is safe: a run in which it is fails a requirement."""

    def __init__(self) -> None:
        self.joins: dict[Dim, frozenset[Dim]] = {}
        self._settled: dict[frozenset[Dim], Dim] = {}
        self._rebuilds = 0
        self._joins_sizes = True

    def covers(self, size: Dim, other: Dim) -> bool:
        """Whether `other` is already known to be 1 or that size."""
        return self._parts(other) <= self._parts(size)

    def result(self, first: Dim, second: Dim) -> Dim:
        for size, other in ((first, second), (second, first)):
            if self.covers(size, other):
                return size
        stretch = can_stretch(first, second), can_stretch(second, first)
        if stretch[0] != stretch[1]:
            return second if stretch[0] else first
        if not (stretch[0] and self._joins_sizes):
            return simpler(first, second)
        parts = self._parts(first) | self._parts(second)
        if parts in self._settled:
            return first if self.covers(first, self._settled[parts]) else second
        most, least = (reduce(pick, sorted(parts, key=str)) for pick in (maximum, minimum))
        join = minimum(most, most * least)  # 0 and 1 give 0.
        if join not in parts:
            self.joins[join] = parts
        return join

    def learn(self, left: Dim, right: Dim) -> None:
        """From two sizes that have to be equal."""
        for join, parts in self.joins.items() if self._rebuilds < MAX_REBUILDS else ():
            for part in sorted(parts, key=str):
                if isinstance(join, Expr) and substitute(left - right, {str(join): part}) == 0:
                    self._settled[parts] = part
                    self._rebuild()

    def give_up_joins(self) -> None:
        """For a graph that cannot be built, perhaps because an op needs to know which size a join is."""
        if self.joins:
            self._joins_sizes = False
            self._rebuild()

    def _rebuild(self) -> None:
        self.joins, self._rebuilds = {}, self._rebuilds + 1
        raise RebuildError

    def _parts(self, size: Dim) -> frozenset[Dim]:
        return self.joins.get(size, frozenset([size]))


def simpler(first: Dim, second: Dim) -> Dim:
    return min(first, second, key=lambda size: (complexity(size), str(size)))


def can_stretch(size: Dim, other: Dim) -> bool:
    """Whether it can be 1 while the other is not."""
    if at_most(2, size) or at_most(size, 0):
        return False
    symbols = sorted(variables(size))
    if set(symbols) != variables(other) or len(symbols) > 2:
        return True
    probes = PROBES if len(symbols) == 1 else PROBES[:4]
    choices = [
        {max(int(each.low), 0) + n for n in probes if each.low + n <= each.high or not n} for each in symbols
    ]
    points = (
        dict(zip((each.name for each in symbols), values, strict=True)) for values in combinations(*choices)
    )
    return any(substitute(size, point) == 1 != substitute(other, point) for point in points)
