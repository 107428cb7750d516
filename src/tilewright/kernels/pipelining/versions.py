"""How many versions each array needs, and which of them each iteration uses."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from tilewright.kernels.pipelining.loops import Array, Cell, Loop, Touch


@dataclass(frozen=True)
class Slot:
    """Successive iterations take turns in `period` versions, from `base` on."""

    base: int = 0
    period: int = 1


def assign_versions(
    loop: Loop, touches: Mapping[Cell, list[Touch]], length: int, roomy: Collection[Array] = ()
) -> dict[Cell, Slot]:
    """A version is taken from a cell's first use to its last. `length` is that of a step.

    A `roomy` array gets a version for each stage that it spans, which may be one more than it needs.
    Cells of an inner loop that are never live together share a version, the same in every outer iteration.
    """
    own = loop.own_arrays()
    slots: dict[Cell, Slot] = {}
    counts = dict.fromkeys(own, 0)
    taken: dict[Array, dict[int, set[int]]] = {array: {} for array in own}
    for cell, uses in touches.items():
        array = cell[0]
        if array not in counts:
            slots[cell] = Slot()
            continue
        first, last = min(use.time for use in uses), max(use.time for use in uses)
        period = (last // length - first // length if array in roomy else (last - first) // length) + 1
        base = counts[array]
        if period == 1:
            live = {time % length for time in range(first, last + 1)}
            base = next((version for version, busy in taken[array].items() if not busy & live), base)
            taken[array].setdefault(base, set()).update(live)
        slots[cell] = Slot(base, min(period, loop.count or period))
        counts[array] = max(counts[array], base + slots[cell].period)
    return slots
