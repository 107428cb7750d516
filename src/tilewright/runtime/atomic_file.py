"""Write a file so that a failure, or a kill, leaves the old one whole."""

import ctypes
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tilewright.base.errors import Error

_OPEN_FILES = "/proc/self/fd"
_PIECE = 256 << 10
"""Linux caches a larger write in huge pages. Those of 1 MiB were 8 times slower where `huge_pages` tells."""
_START_WRITEBACK = 2


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` if the block ends well. Symbolic links are followed."""
    target = Path(os.path.realpath(path))
    draft = target.parent / f".tilewright-{os.urandom(8).hex()}.tmp"
    try:
        if target.exists() and not target.is_file():
            raise Error(f"cannot write '{os.fspath(path)}': it is a folder or a device, not a file")
        nameless = _nameless_file(target.parent)
        with nameless or draft.open("xb") as file:
            if target.exists():
                os.fchmod(file.fileno(), stat.S_IMODE(target.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
            if nameless:
                # The descriptor is unused, but makes Python call linkat, which can follow the link.
                os.link(f"{_OPEN_FILES}/{file.fileno()}", draft, src_dir_fd=file.fileno())
        draft.replace(target)
    except OSError as failure:
        reason = failure.strerror if os.path.exists(target.parent) else "its folder does not exist"
        raise Error(f"cannot write '{os.fspath(path)}': {reason}") from None
    finally:
        with suppress(OSError):
            draft.unlink()


def write_behind(file: BinaryIO, data: memoryview) -> None:
    """The disk starts on it while the caller goes on, so that little is left for `fsync`."""
    file.writelines(data[start : start + _PIECE] for start in range(0, len(data), _PIECE))
    with suppress(AttributeError):  # Only Linux has it.
        ctypes.CDLL(None).sync_file_range(file.fileno(), *[ctypes.c_int64(0)] * 2, _START_WRITEBACK)


def _nameless_file(folder: Path) -> BinaryIO | None:
    """One that vanishes if the process is killed. Some file systems, such as NFS, have none."""
    if os.path.isdir(_OPEN_FILES):
        with suppress(OSError):
            return open(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None
