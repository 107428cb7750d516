"""Compile LLVM IR in another process, since llvmlite holds one lock around every call."""

import subprocess
import sys

from tilewright.base.errors import Error
from tilewright.targets.llvm.backend import optimised, target_machine

Machine = tuple[str, str, str]
"""The triple, the processor and the features."""


def object_code(text: str, machine: Machine, unroll: bool) -> bytes:
    backend = target_machine(*machine)
    return bytes(backend.emit_object(optimised(text, backend, unroll)))


def object_code_from_worker(text: str, machine: Machine, unroll: bool) -> bytes:
    """The worker finds its modules where this process does."""
    start = f"import sys; sys.path[:] = {list(map(str, sys.path))!r}; from {__name__} import serve; serve()"
    command = [sys.executable, "-I", "-c", start, *machine, "unroll" * unroll]
    result = subprocess.run(command, input=text.encode(), capture_output=True)
    if result.returncode:
        reason = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise Error(f"a process that compiles kernels ended with status {result.returncode}: {reason}")
    return result.stdout


def serve() -> None:
    triple, processor, features, unroll = sys.argv[1:]
    sys.stdout.buffer.write(object_code(sys.stdin.read(), (triple, processor, features), bool(unroll)))
