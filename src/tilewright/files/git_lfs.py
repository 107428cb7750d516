"""A clone made without Git LFS has a few lines of text in the place of each large file."""

from pathlib import Path

from tilewright.base.errors import Error

POINTER = b"version https://git-lfs"


def refuse_lfs_pointer(path: Path) -> None:
    """Whatever else is wrong with the file is left to its reader. A pipe is not touched."""
    try:
        if not path.is_file():
            return
        with path.open("rb") as file:
            start = file.read(len(POINTER))
    except OSError:
        return
    if start == POINTER:
        raise Error(f"'{path}' is a Git LFS pointer, not the file itself: fetch it with `git lfs pull`")
