"""The data of constants, which stays outside the IR until it is needed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tilewright.base.dtypes import Array


@dataclass(frozen=True, eq=False)
class Weight:
    """A named array, computed from `sources` whenever it is read and never kept.

    So folding and packing a model's weights holds one of them in memory at a time.
    """

    name: str
    compute: Callable[..., Array] = field(repr=False)
    sources: Sequence[Weight] = field(default=(), repr=False)
    source_counts: Sequence[int] = field(default=(), repr=False)
    """The elements of each source, where this is a folded primitive."""

    def read(self) -> Array:
        """Each step is dropped after its last use, so a long chain needs no more memory than a short one."""
        order = self._sources_first()
        uses = Counter(source for weight in order for source in weight.sources)
        values: dict[Weight, Array] = {}
        for weight in order:
            values[weight] = weight.compute(*(values[source] for source in weight.sources))
            for source in weight.sources:
                uses[source] -= 1
                if not uses[source]:
                    del values[source]
        return values[self]

    def is_made_of(self, elements: int) -> bool:
        """Whether the distinct constants that were folded into it have at least so many together."""
        seen, pending = set(), [self]
        while pending and elements > 0:
            weight = pending.pop()
            for source, count in zip(weight.sources, weight.source_counts, strict=True):
                if source not in seen:
                    seen.add(source)
                    if source.source_counts:
                        pending.append(source)
                    else:
                        elements -= count
        return elements <= 0

    def _sources_first(self) -> dict[Weight, None]:
        order: dict[Weight, None] = {}
        pending = [self]
        while pending:
            if missing := [source for source in pending[-1].sources if source not in order]:
                pending += reversed(missing)
            else:
                order[pending.pop()] = None
        return order
