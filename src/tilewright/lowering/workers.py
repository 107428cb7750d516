"""Processes that help with a compile. Nothing waits for one to start, and none is needed.

The caller takes jobs from the same queue, and does again any that a worker failed at. So an error is raised
where it would be without them.
"""

import gc
import os
import pickle
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from subprocess import DEVNULL, PIPE, Popen
from typing import Any, Self

from tilewright.base.cores import usable_cores
from tilewright.processes.forking import free_at_fork

MOST_WORKERS = 7

_STARTING = free_at_fork(threading.RLock())
"""A child that is forked while a worker starts would hold its output open, and the compile would not end."""


class _Job:
    def __init__(self, call: Callable[[], bytes]) -> None:
        self.call, self.ended = call, threading.Event()
        self.result: bytes | None = None


class Workers:
    def __init__(self) -> None:
        self._queue: SimpleQueue[_Job | None] = SimpleQueue()
        self._started: list[tuple[Popen[bytes], threading.Thread]] = []

    def start(self, count: int = MOST_WORKERS) -> None:
        """A worker finds its modules where this process does."""
        paths = list(map(str, sys.path))
        program = f"import sys; sys.path[:] = {paths!r}; from {__name__} import serve; serve()"
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        with suppress(OSError), _STARTING:
            while len(self._started) < min(count, MOST_WORKERS) and len(self._started) < usable_cores() - 1:
                command = [sys.executable, "-I", "-c", program]
                process = Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=environment)
                self._started.append(
                    (process, threading.Thread(target=self._feed, args=[process], daemon=True))
                )
                self._started[-1][1].start()

    def run(self, calls: Sequence[Callable[[], bytes]]) -> list[bytes]:
        jobs = list(map(_Job, calls))
        for job in jobs:
            self._queue.put(job)
        with suppress(Empty):
            while mine := self._queue.get_nowait():
                mine.result = mine.call()
                mine.ended.set()
        return [job.result if job.ended.wait() and job.result is not None else job.call() for job in jobs]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """LLVM would not answer Ctrl-C before it has finished."""
        for process, _feeder in self._started:
            process.kill()
            self._queue.put(None)
        while self._started:
            process, feeder = self._started.pop()
            with suppress(OSError), process:
                feeder.join()

    def _feed(self, process: Any) -> None:
        with suppress(OSError, EOFError, pickle.PickleError):
            pickle.load(process.stdout)
            while job := self._queue.get():
                try:
                    process.stdin.write(pickle.dumps(job.call))
                    process.stdin.flush()
                    job.result = pickle.load(process.stdout)
                finally:
                    job.ended.set()


def serve() -> None:
    gc.set_threshold(200_000)
    __import__("tilewright.lowering.build_kernels")
    __import__("tilewright.targets.cpu")
    result = b""
    while True:
        pickle.dump(result, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        result = pickle.load(sys.stdin.buffer)()
