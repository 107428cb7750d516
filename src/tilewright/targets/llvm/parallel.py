"""Compile LLVM IR in other processes, since llvmlite holds one lock around every call."""

import subprocess
import sys
import threading
from subprocess import PIPE

import llvmlite.binding as llvm

from tilewright.base.errors import Error
from tilewright.base.forking import free_at_fork
from tilewright.targets.llvm.backend import optimised, target_machine

Machine = tuple[str, str, str]
"""The triple, the processor and the features."""

_STARTING = free_at_fork(threading.RLock())
"""A child that is forked while a worker starts would hold its output open, and the compile would not end."""


def object_code(text: str, machine: Machine, unroll: bool) -> bytes:
    backend = target_machine(*machine)
    return bytes(backend.emit_object(optimised(text, backend, unroll, llvm.create_context())))


class Workers:
    """A process for each object. Threads may share it."""

    def __init__(self) -> None:
        self._processes: list[subprocess.Popen[bytes]] = []
        self._is_closed = False

    def object_code(self, text: str, machine: Machine, unroll: bool) -> bytes:
        """The worker finds its modules where this process does.

        It is told the text's length: a child that is forked meanwhile would hold the pipe open.
        """
        start = (
            f"import sys; sys.path[:] = {list(map(str, sys.path))!r}; from {__name__} import serve; serve()"
        )
        data = text.encode()
        command = [sys.executable, "-I", "-c", start, *machine, "unroll" * unroll, str(len(data))]
        with _STARTING:
            if self._is_closed:
                raise Error("the compile was stopped")
            try:
                process = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE)
            except OSError as failure:
                raise Error(f"cannot start a process to compile kernels: {failure}") from None
            self._processes.append(process)
        code, complaints = process.communicate(data)
        if process.returncode:
            reason = complaints.decode(errors="replace").strip().rpartition("\n")[2]
            raise Error(f"a process that compiles kernels ended with status {process.returncode}: {reason}")
        return code

    def close(self) -> None:
        """Ends those that still run. LLVM would not answer Ctrl-C before it has finished."""
        with _STARTING:
            self._is_closed = True
            for process in self._processes:
                process.kill()


def serve() -> None:
    triple, processor, features, unroll, length = sys.argv[1:]
    text = sys.stdin.buffer.read(int(length)).decode()
    sys.stdout.buffer.write(object_code(text, (triple, processor, features), bool(unroll)))
