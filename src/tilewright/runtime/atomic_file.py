"""Write a file so that a failure, or a kill, leaves the old one whole."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tilewright.base.errors import Error


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` if the block ends well. Symbolic links are followed."""
    target = Path(os.path.realpath(path))
    draft = target.parent / f".tilewright-{os.urandom(8).hex()}.tmp"
    try:
        if target.exists() and not target.is_file():
            raise Error(f"cannot write '{os.fspath(path)}': it is a folder or a device, not a file")
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as failure:
        reason = failure.strerror if os.path.exists(target.parent) else "its folder does not exist"
        raise Error(f"cannot write '{os.fspath(path)}': {reason}") from None
    finally:
        with suppress(OSError):
            draft.unlink()
