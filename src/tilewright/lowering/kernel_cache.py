"""Machine code kept on disk between compiles. Whatever goes wrong with it, the code is just made again.

An entry is a checksum and then the code, under the hash of all that the code depends on. It appears by a
rename, so processes need no lock. Each shard is bounded by itself, so that a write lists only a few files.
The code is run, so an entry that another user could have written is not used.
"""

import hashlib
import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from tilewright.files.cache_folder import (
    BLOCK_BYTES,
    PREFIX,
    cache_folder,
    compiler_version,
    evict,
    make_private,
)
from tilewright.system import HOST

SHARDS = 64
SHARD_BYTES = 4 << 20
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def stored(description: Sequence[object]) -> bytes | None:
    """`description` holds, as JSON can, everything beside the compiler itself that decides the code."""
    place = _place(description)
    return _read(*place) if place else None


def keep(description: Sequence[object], make: Callable[[], bytes]) -> bytes:
    """Makes the code, stores it and gives it."""
    code = make()
    with suppress(OSError):
        if place := _place(description):
            _write(place[0], _checksum(place[1], code) + code)
    return code


def _place(description: Sequence[object]) -> tuple[Path, bytes] | None:
    if (folder := cache_folder()) is None:
        return None
    key = hashlib.sha256(json.dumps([compiler_version(), *description]).encode()).digest()
    path = folder / "kernels" / f"{key[0] % SHARDS:02}" / f"{PREFIX}{key.hex()}"
    return (path, key) if make_private(folder, path.parent) else None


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
