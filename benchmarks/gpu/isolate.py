"""Run jobs in processes of their own, so that a crash, a GPU fault or a hang costs only one.

A job is a generator of dicts, which are merged into its record. Jobs prepare side by side, since compiling
takes most of the time, and are timed one at a time while all the others wait.
"""

import contextlib
import multiprocessing
import os
import signal
import time
import traceback
from multiprocessing.connection import wait

ALONE, TOGETHER = "alone", "together"
"""A job yields these by turns, around work that nothing may disturb."""
FIRST_SHARE, LATER_SHARE = 0.5, 0.8
"""Of the time that is left, what preparing may take. The rest is for the turns of those that did not hang."""


class Worker:
    """It is forked, so the caller must not have used CUDA or PyTorch's threads."""

    def __init__(self, job, log, note):
        context = multiprocessing.get_context("fork")
        self.pipe, theirs = context.Pipe()
        self.note, self.is_alive = note, True
        self.process = context.Process(target=_serve, args=(job, theirs, log))
        self.process.start()
        theirs.close()

    def resume(self):
        with contextlib.suppress(OSError):  # Reading will tell that it has died.
            self.pipe.send(None)

    def receive(self):
        """Whether it is still in its step."""
        try:
            message = self.pipe.recv()
        except (EOFError, OSError):
            self.process.join(1)
            self.note({"failure": f"the process died with status {self.process.exitcode}"})
            message = None
        if message is None:
            self.stop()
        elif isinstance(message, dict):
            self.note(message)
        return isinstance(message, dict)

    def stop(self):
        if self.is_alive:
            self.is_alive = False
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.kill()
            self.process.join(5)


def run_jobs(jobs, seconds, log, note):
    """`note(name, fields)` hears of each job's fields as they arrive. What jobs print goes to `log`."""
    end, share, workers = time.monotonic() + seconds, FIRST_SHARE, []
    try:
        for name, job in jobs.items():
            workers.append(Worker(job, log, lambda fields, name=name: note(name, fields)))
        while workers := [worker for worker in workers if worker.is_alive]:
            _step(workers, share * (end - time.monotonic()))
            waiting, share = [worker for worker in workers if worker.is_alive], LATER_SHARE
            for number, worker in enumerate(waiting):
                _step([worker], (end - time.monotonic()) / min(len(waiting) - number, 4))
    finally:
        for worker in workers:
            worker.stop()


def _step(workers, seconds):
    end, busy = time.monotonic() + seconds, {worker.pipe: worker for worker in workers}
    for worker in workers:
        worker.resume()
    while busy and (left := end - time.monotonic()) > 0:
        for pipe in wait(busy, left):
            if not busy[pipe].receive():
                del busy[pipe]
    for worker in busy.values():
        worker.note({"failure": f"stopped, after a step of {max(seconds, 0):.0f} s did not end"})
        worker.stop()


def _serve(job, pipe, log):
    os.setpgid(0, 0)  # The job's own children, such as compile workers, end with it.
    with open(log, "ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    pipe.recv()
    try:
        for message in job():
            pipe.send(message)
            if not isinstance(message, dict):
                pipe.recv()
    except Exception as error:
        pipe.send({"failure": first_line(error), "traceback": traceback.format_exc()})
    pipe.send(None)


def first_line(error):
    return f"{type(error).__name__}: {error}".splitlines()[0]
