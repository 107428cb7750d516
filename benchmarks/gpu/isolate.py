"""Run a job in a process of its own, so that a crash, a GPU fault or a hang costs only that job."""

import contextlib
import multiprocessing
import os
import signal
import time
import traceback


def collect(job, seconds):
    """Merge the dicts that `job()` yields, with "failure" or "out_of_time" if it does not finish.

    The process is forked, so the caller must not have used CUDA or PyTorch's threads.
    """
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    process = context.Process(target=_serve, args=(job, writer))
    record, end = {}, time.monotonic() + seconds
    process.start()
    writer.close()
    try:
        while reader.poll(max(0, end - time.monotonic())):
            if (fields := reader.recv()) is None:
                return record
            record |= fields
        return record | {"out_of_time": True}
    except EOFError:
        process.join(1)
        return record | {"failure": f"the process died with status {process.exitcode}"}
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.join()


def _serve(job, writer):
    os.setsid()  # The job's own children, such as compile workers, end with it.
    os.dup2(2, 1)  # Standard output holds only the report.
    try:
        for fields in job():
            writer.send(fields)
    except Exception as error:
        traceback.print_exc()
        writer.send({"failure": f"{type(error).__name__}: {error}".splitlines()[0]})
    writer.send(None)
