"""Write a file so that a failure, or a kill, leaves the old one whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tilewright.base.errors import Error
from tilewright.system import HOST

_PIECE = 256 << 10
"""Linux caches a larger write in huge pages. Under Firecracker, pieces of 1 MiB were 8 times slower."""


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` if the block ends well. Symbolic links are followed."""
    target = Path(os.path.realpath(path))
    draft = target.parent / f".tilewright-{os.urandom(8).hex()}.tmp"
    try:
        if target.exists() and not target.is_file():
            raise Error(f"cannot write '{os.fspath(path)}': it is a folder or a device, not a file")
        nameless = HOST.nameless_file(target.parent)
        with nameless or draft.open("xb") as file:
            if target.exists():
                HOST.keep_permissions(file, target)
            yield file
            file.flush()
            os.fsync(file.fileno())
            if nameless:
                HOST.name_file(file, draft)
        HOST.replace(draft, target)
    except OSError as failure:
        reason = failure.strerror if os.path.exists(target.parent) else "its folder does not exist"
        raise Error(f"cannot write '{os.fspath(path)}': {reason}") from None
    finally:
        with suppress(OSError):
            draft.unlink()


def write_behind(file: BinaryIO, data: memoryview) -> None:
    """The disk starts on it while the caller goes on, so that little is left for `fsync`."""
    file.writelines(data[start : start + _PIECE] for start in range(0, len(data), _PIECE))
    HOST.start_writing(file)
