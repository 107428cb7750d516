"""Processes that help with a compile. Nothing waits for one to start, and none is needed.

The caller takes each job that no worker has, and does again any that a worker failed at. So an error is
raised where it would be without them.
"""

from collections.abc import Callable, Sequence
from typing import Self

from tilewright.processes.cores import usable_cores
from tilewright.processes.pool import Pool

MOST_WORKERS = 7


class Workers:
    def __init__(self) -> None:
        self._pool = Pool(["tilewright.lowering.build_kernels", "tilewright.targets.cpu"], compiles=True)

    def start(self, count: int = MOST_WORKERS) -> None:
        self._pool.start(count and min(count, MOST_WORKERS, usable_cores() - 1))

    def run(self, calls: Sequence[Callable[[], bytes]]) -> list[bytes]:
        jobs = {self._pool.submit(call): call for call in calls}
        mine = {job: call() for job, call in jobs.items() if job.cancel()}
        return [
            mine[job] if job in mine else call() if job.exception() else job.result()
            for job, call in jobs.items()
        ]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.stop()
