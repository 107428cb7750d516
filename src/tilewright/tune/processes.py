"""Workers on this machine: a process for each core builds, and then another one measures."""

import multiprocessing
import os
import pickle
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from tilewright.base.cores import usable_cores
from tilewright.system import HOST
from tilewright.tune import measuring
from tilewright.tune.workers import BUILD_SECONDS, MEASURE_SECONDS, Job, Knobs, Measurement

MOST_BUILDERS = 16


def _serve(connection: Connection) -> None:
    """Ctrl-C is the parent's to answer. A worker ends with its parent, even while a kernel hangs."""

    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow_parent, daemon=True).start()
    with suppress(EOFError, OSError):
        while True:
            function, arguments = connection.recv()
            try:
                answer = function(*arguments)
            except Exception as error:
                answer = Measurement(failure=f"{type(error).__name__}: {error}")
            connection.send(answer)


def _build(job: Job, knobs: Knobs) -> bytes:
    """As bytes, which the parent passes on unread."""
    return pickle.dumps(measuring.build(job, knobs), pickle.HIGHEST_PROTOCOL)


def _measure(job: Job, built: bytes | None) -> Measurement:
    return measuring.measure(job, None if built is None else pickle.loads(built))


class _Worker:
    """It is started when it is needed."""

    def __init__(self, context: Any) -> None:
        self._context = context
        self._process: BaseProcess | None = None
        self.is_busy = False

    def submit(self, seconds: float, function: Callable[..., Any], *arguments: Any) -> None:
        if self.is_busy or (self._process and not self._process.is_alive()):
            self.stop()
        if self._process is None:
            self.connection, theirs = self._context.Pipe()
            process = self._context.Process(target=_serve, args=(theirs,), daemon=True)
            process.start()
            self._process = process
            theirs.close()
        self.is_busy, self.due = True, time.monotonic() + seconds
        with suppress(OSError):  # `answer` reports the crash.
            self.connection.send((function, arguments))

    def answer(self) -> Any:
        """Call it when the connection is ready, or the answer is overdue."""
        try:
            if self.connection.poll():
                answer, self.is_busy = self.connection.recv(), False
                return answer
            failure = "timed out"
        except (EOFError, OSError):
            failure = "crashed"
        self.stop()
        return Measurement(failure=failure)

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.join()
            self.connection.close()
        self._process, self.is_busy = None, False


class LocalWorkers:
    def __init__(
        self, build_seconds: float = BUILD_SECONDS, measure_seconds: float = MEASURE_SECONDS
    ) -> None:
        context = HOST.worker_context([__name__, "tilewright.tune.tasks"])
        self.width = min(usable_cores(), MOST_BUILDERS)
        self._builders = [_Worker(context) for _ in range(self.width)]
        self._runner = _Worker(context)
        self._build_seconds, self._measure_seconds = build_seconds, measure_seconds

    def measure(
        self, job: Job, candidates: Sequence[Knobs], deadline: float
    ) -> Iterator[tuple[int, Measurement]]:
        built: dict[int, Any] = {index: None for index, knobs in enumerate(candidates) if not knobs}
        waiting = {index: knobs for index, knobs in enumerate(candidates) if knobs}
        for index, answer in _call(self._builders, _build, job, waiting, self._build_seconds, deadline):
            if isinstance(answer, Measurement):
                yield index, answer
            else:
                built[index] = answer
        yield from _call([self._runner], _measure, job, built, self._measure_seconds, deadline)

    def close(self) -> None:
        for worker in (*self._builders, self._runner):
            worker.stop()


def _call(
    workers: Sequence[_Worker],
    function: Callable[[Job, Any], Any],
    job: Job,
    arguments: dict[int, Any],
    seconds: float,
    deadline: float,
) -> Iterator[tuple[int, Any]]:
    """No worker is left busy, and a lone worker is idle while the caller handles its answer."""
    waiting, busy = deque(arguments.items()), dict[_Worker, int]()
    try:
        while (waiting or busy) and time.monotonic() < deadline:
            for worker in workers:
                if waiting and worker not in busy:
                    busy[worker], argument = waiting.popleft()
                    worker.submit(seconds, function, job, argument)
            until = min(deadline, *(worker.due for worker in busy))
            ready = wait([worker.connection for worker in busy], max(until - time.monotonic(), 0))
            for worker in [each for each in busy if each.connection in ready or each.due <= time.monotonic()]:
                yield busy.pop(worker), worker.answer()
    finally:
        for worker in busy:
            worker.stop()
