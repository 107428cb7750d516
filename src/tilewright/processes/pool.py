"""Processes that run pickled calls, and that can be lost: to a crash, a time-out, or their owner's end.

Each is a new interpreter. So it inherits no threads, and a script needs no `__main__` guard.
"""

import gc
import os
import pickle
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from importlib import import_module
from queue import SimpleQueue
from subprocess import DEVNULL, PIPE, Popen
from typing import Any, TypeAlias

from tilewright.processes.collector import YOUNG_OBJECTS
from tilewright.processes.forking import free_at_fork

_Queue: TypeAlias = SimpleQueue[tuple[Future[Any], Callable[[], Any], float | None] | None]

_STARTING = free_at_fork(threading.RLock())
"""A child that is forked while a worker starts would hold its output open, and nobody would see it end."""


class WorkerError(Exception):
    """It reads "crashed", "timed out", or as the exception that the call raised."""


class Pool:
    """A worker imports `modules` before it takes a call. One that was lost is replaced for its next call.

    With `compiles`, its cycle collector seldom runs, and NumPy starts no threads.
    """

    def __init__(self, modules: Sequence[str], *, compiles: bool) -> None:
        self._setup = list(modules), compiles
        self._queue: _Queue = SimpleQueue()
        self._workers: list[_Worker] = []

    def start(self, count: int) -> None:
        """As many as are missing. It does not wait for them."""
        while len(self._workers) < count:
            self._workers.append(_Worker(self._queue, *self._setup))

    def submit(self, call: Callable[[], Any], seconds: float | None = None) -> Future[Any]:
        """The seconds count from when a worker takes the call. Until then it can be cancelled."""
        self._queue.put((future := Future[Any](), call, seconds))
        return future

    def stop(self) -> None:
        """Kills the workers, since native code would answer nothing else, and drops the calls that wait."""
        workers, self._workers, self._queue = self._workers, [], SimpleQueue()
        for worker in workers:
            worker.dismiss()
        for worker in workers:
            worker.thread.join()


class _Worker:
    """A process, and the thread that talks to it."""

    def __init__(self, queue: _Queue, modules: list[str], compiles: bool) -> None:
        program = (
            "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN)\n"  # That is the owner's.
            f"sys.path[:] = {list(map(str, sys.path))!r}\n"
            f"from {__name__} import serve; serve({modules!r}, {compiles})"
        )
        self._command = [sys.executable, "-P", "-c", program]
        self._environment = os.environ | ({"OPENBLAS_NUM_THREADS": "1"} if compiles else {})
        self._queue, self._is_dismissed = queue, False
        self.process: Any = None
        self._spawn()
        self.thread = threading.Thread(target=self._work, daemon=True)
        self.thread.start()

    def dismiss(self) -> None:
        with _STARTING:
            self._is_dismissed = True
            if process := self.process:
                process.kill()
        self._queue.put(None)

    def _work(self) -> None:
        self._receive()
        while (job := self._queue.get()) and not self._is_dismissed:
            future, call, seconds = job
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(self._run(call, seconds))
                except Exception as error:
                    future.set_exception(error)
        self._end()

    def _run(self, call: Callable[[], Any], seconds: float | None) -> Any:
        message = pickle.dumps(pickle.dumps(call))
        if not self.process or self.process.poll() is not None:
            self._end()
            self._spawn()
            self._receive()
        if not (process := self.process):
            raise WorkerError("could not start")
        is_late = threading.Event()

        def give_up() -> None:
            is_late.set()
            process.kill()

        if timer := None if seconds is None else threading.Timer(seconds, give_up):
            timer.daemon = True
            timer.start()
        with suppress(OSError):
            process.stdin.write(message)
            process.stdin.flush()
        answer = self._receive()
        if timer:
            timer.cancel()
            timer.join()
        if answer is None or is_late.is_set():
            self._end()
            raise WorkerError("timed out" if is_late.is_set() else "crashed")
        if isinstance(result := pickle.loads(answer), WorkerError):
            raise result
        return result

    def _spawn(self) -> None:
        with suppress(OSError), _STARTING:
            if not self._is_dismissed:
                self.process = Popen(
                    self._command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=self._environment
                )

    def _receive(self) -> bytes | None:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            return pickle.load(self.process.stdout) if self.process else None
        self._end()
        return None

    def _end(self) -> None:
        process, self.process = self.process, None
        if process:
            with suppress(OSError), process:
                process.kill()
            process.wait()


def serve(modules: Sequence[str], compiles: bool) -> None:
    """The pipes leave the standard streams: a library may print, or look at stdin as it loads."""
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    for stream in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    calls = SimpleQueue[bytes]()

    def listen() -> None:
        """The pipe closes when the owner ends. So does this process then, even while a kernel hangs."""
        try:
            while True:
                calls.put(pickle.load(requests))
        finally:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    try:
        if compiles:
            gc.set_threshold(YOUNG_OBJECTS)
        for module in modules:
            import_module(module)
        answer = b""
        while True:
            pickle.dump(answer, answers)
            answers.flush()
            try:
                answer = pickle.dumps(pickle.loads(calls.get())())
            except Exception as error:
                answer = pickle.dumps(WorkerError(f"{type(error).__name__}: {error}"))
    finally:
        os._exit(1)
