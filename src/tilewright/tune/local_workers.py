"""Workers on this machine: a process for each core builds, and then another one measures."""

import pickle
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from typing import Any

from tilewright.processes.cores import usable_cores
from tilewright.processes.pool import Pool, WorkerError
from tilewright.tune import measuring
from tilewright.tune.workers import BUILD_SECONDS, MEASURE_SECONDS, Job, Knobs, Measurement

MOST_BUILDERS = 16
LONGEST_WAIT = 1.0
"""On Windows, Ctrl-C does not end a wait for a lock."""


def _build(job: Job, knobs: Knobs) -> bytes:
    """As bytes, which this process passes on unread."""
    return pickle.dumps(job.task.build(knobs), pickle.HIGHEST_PROTOCOL)


def _measure(job: Job, built: bytes | None) -> Measurement:
    return measuring.measure(job, None if built is None else pickle.loads(built))


class LocalWorkers:
    """They start at once, and import the compiler while the caller goes on."""

    def __init__(
        self, build_seconds: float = BUILD_SECONDS, measure_seconds: float = MEASURE_SECONDS
    ) -> None:
        modules = [__name__, "tilewright.tune.tasks"]
        self.width = min(usable_cores(), MOST_BUILDERS)
        self._builders, self._runner = Pool(modules, compiles=True), Pool(modules, compiles=False)
        self._build_seconds, self._measure_seconds = build_seconds, measure_seconds
        self._builders.start(self.width)
        self._runner.start(1)

    def measure(
        self, job: Job, candidates: Sequence[Knobs], deadline: float
    ) -> Iterator[tuple[int, Measurement]]:
        runs = {n: partial(_measure, job, None) for n, knobs in enumerate(candidates) if not knobs}
        builds = {n: partial(_build, job, knobs) for n, knobs in enumerate(candidates) if knobs}
        for index, answer in _answers(self._builders, self.width, builds, self._build_seconds, deadline):
            if isinstance(answer, Measurement):
                yield index, answer
            else:
                runs[index] = partial(_measure, job, answer)
        yield from _answers(self._runner, 1, runs, self._measure_seconds, deadline)

    def close(self) -> None:
        self._builders.stop()
        self._runner.stop()


def _answers(
    pool: Pool, width: int, calls: Mapping[int, Callable[[], Any]], seconds: float, deadline: float
) -> Iterator[tuple[int, Any]]:
    """No worker is left busy, and a lone worker is idle while the caller handles its answer."""
    waiting, busy = deque(calls), dict[Future[Any], int]()
    try:
        while (waiting or busy) and (left := deadline - time.monotonic()) > 0:
            pool.start(width)
            while waiting and len(busy) < width:
                index = waiting.popleft()
                busy[pool.submit(calls[index], seconds)] = index
            for future in wait(busy, min(left, LONGEST_WAIT), FIRST_COMPLETED).done:
                try:
                    answer = future.result()
                except WorkerError as failure:
                    answer = Measurement(failure=str(failure))
                yield busy.pop(future), answer
    finally:
        if busy:
            pool.stop()
