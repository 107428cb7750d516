"""How the search gets candidates built and measured, on this machine or on others.

An implementation calls `Task.build` and `measuring.measure` in processes that it can afford to lose.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, TypeAlias

if TYPE_CHECKING:
    from tilewright.tune.tasks import Task

Knobs: TypeAlias = Mapping[str, int]

BUILD_SECONDS = 20.0
MEASURE_SECONDS = 30.0
"""Time-outs. A process's first measurement of a task includes the default's build and the reference."""


@dataclass(frozen=True)
class Job:
    """A task, and the conditions in which it is timed. It is picklable."""

    task: Task
    device: str | None = None
    threads: int | None = None
    precision: str | None = None
    model_bytes: int = 0
    """The weights of the whole model, which pass through the caches between two uses of the task's own."""
    rounds: int = 3
    """How often the candidate and the default alternate."""


@dataclass(frozen=True)
class Measurement:
    """The times of one run of a task, or else the reason that there are none."""

    seconds: float = 0.0
    default_seconds: float = 0.0
    """Taken in alternation with `seconds`, so their ratio holds when the machine's speed drifts."""
    failure: str | None = None

    @property
    def ratio(self) -> float:
        return self.seconds / self.default_seconds


class Workers(Protocol):
    @property
    def width(self) -> int:
        """How many candidates can be built at once."""

    def measure(
        self, job: Job, candidates: Sequence[Knobs], deadline: float
    ) -> Iterator[tuple[int, Measurement]]:
        """Each candidate's index and measurement, in any order, as soon as it is known.

        Empty knobs are the default: nothing is built, and `measuring.measure` is given no program. An
        exception, a crash or a time-out is that candidate's `failure`. Nothing is built on a machine while
        something is timed there. At `deadline`, a reading of `time.monotonic`, the iterator ends, and
        unfinished candidates are left out.
        """

    def close(self) -> None:
        """Ends the workers."""
