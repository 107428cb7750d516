"""The folder that keeps kernels and language models between compiles, and the rules that both follow.

What it holds is run, so a folder that another user could have written is not used.
"""

import hashlib
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm
import platformdirs

from tilewright.system import HOST

PREFIX = "tw-"
"""Of the files that may be evicted."""
BLOCK_BYTES = 4096
"""The least that a file takes of a disk."""


def cache_folder() -> Path | None:
    if chosen := os.environ.get("TILEWRIGHT_CACHE"):
        return None if chosen.strip().lower() == "off" else Path(os.path.expanduser(chosen))
    try:
        return platformdirs.user_cache_path("tilewright", appauthor=False)
    except RuntimeError:  # The user has no home folder.
        return None


@cache
def compiler_version() -> str:
    """A digest of the sources, since a tree under development keeps its version number."""
    digest = hashlib.sha256(f"{llvmlite.__version__} {llvm.llvm_version_info}".encode())
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        with suppress(OSError):  # An editor's lock file is a link to nowhere.
            digest.update(source.read_bytes())
    return digest.hexdigest()


def make_private(folder: Path, shard: Path) -> bool:
    """Whether both are private, once they exist. Only the folder, which the user chose, may be a link."""
    try:
        for level in (folder, shard.parent, shard):
            level.mkdir(0o700, parents=True, exist_ok=True)
            if level != shard.parent and not HOST.is_private(
                level, level.stat(follow_symlinks=level == folder)
            ):
                return False
    except OSError:
        return False
    return True


def evict(shard: Path, room: int) -> None:
    """Keep the most recently used files that fit."""
    files = []
    for path in shard.glob(f"{PREFIX}*"):
        with suppress(FileNotFoundError):
            status = path.stat()
            files.append((status.st_mtime_ns, max(status.st_size, BLOCK_BYTES), path))
    for _, size, path in sorted(files, reverse=True):
        room -= size
        if room < 0:
            path.unlink(missing_ok=True)
