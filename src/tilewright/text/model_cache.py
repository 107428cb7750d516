"""Compiled language models kept on disk, beside the kernels and by their rules. No failure is an error."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import llvmlite.binding as llvm

from tilewright.base.errors import Error
from tilewright.files.cache_folder import (
    PREFIX,
    cache_folder,
    compiler_version,
    evict,
    make_private,
)
from tilewright.processes.cores import usable_cores
from tilewright.runtime import twm
from tilewright.runtime.drivers.cpu.processor import host_features
from tilewright.runtime.program import Program
from tilewright.system import HOST

MOST_BYTES = 16 << 30


def cached(
    files: Sequence[Path], options: Sequence[object], threads: int | None, make: Callable[[], Program]
) -> Program:
    """`options` holds, as JSON can, all that decides the program beside the files and this machine."""
    if (path := _place(files, options)) is None:
        return make()
    with suppress(OSError, Error):
        if path.is_file() and HOST.is_private(path, path.lstat()):
            with suppress(OSError):
                os.utime(path)
            return twm.load(path, threads)
    program = make()
    with suppress(OSError, Error):
        if path == _place(files, options):  # Or a file changed while it was read.
            _store(program, path)
    return program


def _place(files: Sequence[Path], options: Sequence[object]) -> Path | None:
    if (folder := cache_folder()) is None or not make_private(folder, shelf := folder / "models" / "text"):
        return None
    machine = [llvm.get_host_cpu_name(), sorted(host_features()), usable_cores()]
    key = json.dumps([compiler_version(), machine, options, list(map(_identity, files))], default=repr)
    return shelf / f"{PREFIX}{hashlib.sha256(key.encode()).hexdigest()}.twm"


def _identity(file: Path) -> object:
    """A copy can set the time of the last write, but not that of the last change."""
    try:
        status = file.stat()
    except OSError:
        return None
    return os.path.realpath(file), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _store(program: Program, path: Path) -> None:
    """It takes at most half of the disk's free space. Saving streams the weights, and copies none."""
    size = program.weights.nbytes
    if size > MOST_BYTES:
        return
    path.unlink(missing_ok=True)
    evict(path.parent, MOST_BYTES - size)
    if 2 * size <= shutil.disk_usage(path.parent).free:
        twm.save(program, path)
        path.chmod(0o600)
        evict(path.parent, MOST_BYTES)
