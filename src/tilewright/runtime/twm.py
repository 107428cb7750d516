"""The `.twm` file: a header, the manifest, code and mappable weights. See docs/file-format.md."""

import hashlib
import mmap
import os
import struct

import numpy as np

from tilewright.base.errors import Error
from tilewright.runtime import manifest, memory
from tilewright.runtime.atomic_file import replacing
from tilewright.runtime.program import Program

MAGIC = b"\x89TWM\r\n\x1a\n"
VERSION = 1
PAGE = 4096
_LAYOUT = struct.Struct("<8s5Q")
"""Magic, version, manifest bytes, code bytes, weights offset, weights bytes."""
_CHECKSUMS = struct.Struct("32s32s")
HEADER_BYTES = _LAYOUT.size + _CHECKSUMS.size


def save(program: Program, path: str | os.PathLike[str]) -> None:
    text, code = manifest.encode(program)
    weights = program.weights
    end = HEADER_BYTES + len(text) + len(code)
    padding = -end % (memory.HUGE_PAGE if weights.nbytes >= 8 * memory.HUGE_PAGE else PAGE)
    layout = _LAYOUT.pack(MAGIC, VERSION, len(text), len(code), end + padding, weights.nbytes)
    checksums = _CHECKSUMS.pack(_checksum(layout + text), _checksum(code))
    with replacing(path) as file:
        file.write(layout + checksums + text + code + bytes(padding))
        file.write(weights.data)


def load(path: str | os.PathLike[str]) -> Program:
    """Read a program. Its weights are mapped, not read, and stay valid if the file is saved over."""
    try:
        with open(path, "rb") as file:
            _check_header(file.read(HEADER_BYTES))
            return _read(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except OSError as failure:
        raise Error(f"cannot load '{os.fspath(path)}': {failure.strerror}") from None
    except Error as reason:
        raise Error(f"cannot load '{os.fspath(path)}': {reason}") from None


def _checksum(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def _check_header(header: bytes) -> None:
    if not header:
        raise Error("the file is empty")
    if header.startswith(b"version https://git-lfs"):
        raise Error("it is a Git LFS pointer, not the model: run `git lfs pull`")
    if not MAGIC.startswith(header[: len(MAGIC)]):
        raise Error("it is not a .twm file: make one with `tilewright compile`")
    if len(header) < HEADER_BYTES:
        raise Error("it is truncated within its header: copy or compile it again")
    version = _LAYOUT.unpack_from(header)[1]
    if version > VERSION:
        raise Error(
            f"it has the newer format {version}, and this version reads {VERSION}: upgrade Tilewright"
        )


def _damaged(reason: str) -> Error:
    return Error(f"it is damaged ({reason}): copy or compile it again")


def _read(data: mmap.mmap) -> Program:
    _, _, text_bytes, code_bytes, weights_start, weights_bytes = _LAYOUT.unpack_from(data)
    text_checksum, code_checksum = _CHECKSUMS.unpack_from(data, _LAYOUT.size)
    if len(data) < (size := weights_start + weights_bytes):
        raise Error(f"it is truncated, with {len(data):,} of {size:,} bytes: copy or compile it again")
    code_start = HEADER_BYTES + text_bytes
    text, code = data[HEADER_BYTES:code_start], data[code_start : code_start + code_bytes]
    if _checksum(data[: _LAYOUT.size] + text) != text_checksum:
        raise _damaged("the manifest's checksum is wrong")
    if _checksum(code) != code_checksum:
        raise _damaged("the code's checksum is wrong")
    if len(data) > size:
        raise _damaged("more bytes follow its end")
    memory.prefer_huge_pages(data)
    try:
        return manifest.decode(text, code, np.frombuffer(data, np.uint8)[weights_start:])
    except manifest.UnknownContent as content:
        raise Error(f"it uses {content}, from a newer version: upgrade Tilewright") from None
    except (KeyError, RecursionError, TypeError, ValueError) as failure:
        raise _damaged(f"the manifest is malformed: {failure}") from None
