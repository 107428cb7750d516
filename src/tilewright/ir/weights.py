"""The data of constants, which stays outside the IR until it is needed."""

from __future__ import annotations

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

    def read(self) -> Array:
        values: dict[Weight, Array] = {}
        pending = [self]
        while pending:
            weight = pending[-1]
            if missing := [source for source in weight.sources if source not in values]:
                pending += missing
            elif pending.pop() not in values:
                values[weight] = weight.compute(*(values[source] for source in weight.sources))
        return values[self]
