"""Machine code kept on disk between compiles. Whatever goes wrong with it, the code is just made again.

An entry is a checksum and then the code, under the hash of all that the code depends on. It appears by a
rename, so processes need no lock. Each shard is bounded by itself, so that a write lists only a few files.
The code is run, so a folder or an entry that another user could have written is not used.
"""

import hashlib
import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm

from tilewright.system import HOST

SHARDS = 64
SHARD_BYTES = 4 << 20
BLOCK_BYTES = 4096
"""The least that a file takes of a disk."""

PREFIX = "tw-"
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def stored(description: Sequence[object]) -> bytes | None:
    """`description` holds, as JSON can, everything beside the compiler itself that decides the code."""
    place = _place(description)
    return _read(*place) if place else None


def cached(description: Sequence[object], make: Callable[[], bytes]) -> bytes:
    place = _place(description)
    if (code := _read(*place) if place else None) is None:
        code = make()
        with suppress(OSError):
            if place:
                _write(place[0], _checksum(place[1], code) + code)
    return code


def _place(description: Sequence[object]) -> tuple[Path, bytes] | None:
    if (folder := cache_folder()) is None:
        return None
    key = hashlib.sha256(json.dumps([compiler_version(), *description]).encode()).digest()
    path = folder / "kernels" / f"{key[0] % SHARDS:02}" / f"{PREFIX}{key.hex()}"
    return (path, key) if make_private(folder, path.parent) else None


def cache_folder() -> Path | None:
    if chosen := os.environ.get("TILEWRIGHT_CACHE"):
        return None if chosen.strip().lower() == "off" else Path(os.path.expanduser(chosen))
    return HOST.cache_folder()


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


def _checksum(key: bytes, code: bytes) -> bytes:
    return hashlib.sha256(key + code).digest()


def _read(path: Path, key: bytes) -> bytes | None:
    try:
        with open(path, "rb", opener=HOST.open_plainly) as file:
            if not HOST.is_private(path, os.fstat(file.fileno())):
                return None
            entry = file.read()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)
    code = entry[_CHECKSUM_BYTES:]
    return code if entry[:_CHECKSUM_BYTES] == _checksum(key, code) else None


def _write(path: Path, entry: bytes) -> None:
    """A draft that a failed writer leaves is counted and evicted like an entry."""
    if len(entry) > SHARD_BYTES:
        return
    evict(path.parent, SHARD_BYTES - max(len(entry), BLOCK_BYTES))
    draft = path.with_name(f"{PREFIX}{os.urandom(8).hex()}")
    with open(draft, "xb", opener=HOST.open_plainly) as file:
        file.write(entry)
    draft.replace(path)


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
