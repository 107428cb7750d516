"""A software pipeline as plain data. The compiler emits code from it, and the pictures are drawn from it."""

from dataclasses import dataclass

DYNAMIC = -1


@dataclass(frozen=True)
class PipelineUse:
    """Iteration `k` keeps this array in version `base + k % period`, out of `versions`."""

    name: str
    base: int = 0
    period: int = 1
    versions: int = 1


@dataclass(frozen=True)
class PipelineEvent:
    """One thing that a step does. A loop of `n` iterations needs it in steps `first <= t < n + last`."""

    kind: str
    """`run`, `barrier`, `commit`, `wait` or `rotate`; between roles, `acquire` and `release`.

    A run is of iteration `t - first`.
    """
    first: int = 0
    last: int = 0
    number: int = 0
    """For a run, which of the loop's statements it belongs to; for a wait, how many groups may stay."""
    name: str = ""
    inner: tuple[int, ...] = ()
    """The iterations of the inner pipelines."""
    reads: tuple[PipelineUse, ...] = ()
    writes: tuple[PipelineUse, ...] = ()


@dataclass(frozen=True)
class PipelineStatement:
    name: str
    stage: int
    order: int
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    inner: int = -1
    """Which inner pipeline this is a part of, if any."""


@dataclass(frozen=True)
class PipelineArray:
    name: str
    shared: bool
    versions: int


@dataclass(frozen=True)
class PipelinedLoop:
    name: str
    count: int
    """The number of iterations, or `DYNAMIC`."""
    statements: tuple[PipelineStatement, ...]
    """As they were written."""
    step: tuple[PipelineEvent, ...] = ()
    end: tuple[PipelineEvent, ...] = ()
    """What follows the last step."""
    arrays: tuple[PipelineArray, ...] = ()
    inner: tuple["PipelinedLoop", ...] = ()
    """These have no steps of their own: they are unrolled into this loop's."""

    @property
    def depth(self) -> int:
        return max((statement.stage for statement in self.statements), default=0)
