"""The `.twm` file: a header, the manifest, code and weights. See docs/formats.md."""

import hashlib
import os
import struct
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import BinaryIO

import xxhash

from tilewright.base.dtypes import Array
from tilewright.base.errors import Error
from tilewright.files.atomic_file import replacing, write_behind
from tilewright.processes.cores import map_on_cores
from tilewright.runtime import manifest, memory
from tilewright.runtime.program import Program
from tilewright.runtime.variants import for_this_machine
from tilewright.system import HOST, huge_pages

MAGIC = b"\x89TWM\r\n\x1a\n"
VERSION = 2
PAGE = 4096
CHUNK = 2 << 20
"""The weights are hashed in chunks of this size. It is a huge page, so no two threads fault in the same."""
_LAYOUT = struct.Struct("<8s5Q")
"""Magic, version, manifest bytes, code bytes, weights offset, weights bytes."""
_CHECKSUM_BYTES = 32
HEADER_BYTES = _LAYOUT.size + 3 * _CHECKSUM_BYTES
"""The checksums are those of the manifest, the code and, from version 2, the weights."""
_CHANGED = "it was written to while it was read: load it again"


def save(program: Program, path: str | os.PathLike[str], *, consume: bool = False) -> None:
    """With `consume`, the program loses its weights: the file's cache takes over their memory."""
    text, code = manifest.encode(program)
    weights = program.weights
    end = HEADER_BYTES + len(text) + len(code)
    padding = -end % PAGE
    layout = _LAYOUT.pack(MAGIC, VERSION, len(text), len(code), end + padding, weights.nbytes)
    checksums = _checksum(layout + text) + _checksum(code) + _weights_checksum(weights)
    with replacing(path) as file:
        file.write(layout + checksums + text + code + bytes(padding))
        for start in range(0, weights.nbytes, CHUNK):
            write_behind(file, (chunk := weights[start : start + CHUNK]).data)
            if consume and chunk.nbytes == CHUNK:
                huge_pages.discard(chunk)


def load(path: str | os.PathLike[str], threads: int | None = None) -> Program:
    """Read a program into memory of its own, and check all of it. It needs the file no more."""
    try:
        with open(path, "rb") as file:
            return for_this_machine(_read(file, threads), threads)
    except OSError as failure:
        raise Error(f"cannot load '{os.fspath(path)}': {failure.strerror}") from None
    except Error as reason:
        raise Error(f"cannot load '{os.fspath(path)}': {reason}") from None


def is_compiled(path: Path) -> bool:
    """The name counts as well as the content, so that a damaged .twm is reported as one."""
    return path.suffix.lower() == ".twm" or has_magic(path)


def has_magic(path: Path) -> bool:
    """Whatever is wrong with the file is left to its reader. A pipe is not touched."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(len(MAGIC)) == MAGIC
    return False


def _checksum(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def _weights_checksum(
    weights: Array, threads: int | None = None, fill: Callable[[memoryview, int], None] | None = None
) -> bytes:
    """`fill` is given each chunk and its offset just before it is hashed, which finds it in the cache."""

    def digest(start: int) -> bytes:
        chunk = weights.data[start : start + CHUNK]
        if fill:
            fill(chunk, start)
        return xxhash.xxh3_128(chunk).digest()

    return _checksum(b"".join(map_on_cores(digest, range(0, weights.nbytes, CHUNK), threads)))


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


def _read(file: BinaryIO, threads: int | None) -> Program:
    before = os.fstat(file.fileno())
    _check_header(header := file.read(HEADER_BYTES))
    _, version, text_bytes, code_bytes, weights_start, weights_bytes = _LAYOUT.unpack_from(header)
    text_checksum, code_checksum, weights_checksum = struct.unpack_from("32s32s32s", header, _LAYOUT.size)
    if (found := os.lseek(file.fileno(), 0, os.SEEK_END)) < (size := weights_start + weights_bytes):
        raise Error(f"it is truncated, with {found:,} of {size:,} bytes: copy or compile it again")

    def fill(part: memoryview, offset: int) -> None:
        while part:
            if not (count := HOST.read_at(file, part, offset)):
                raise Error(_CHANGED)
            part, offset = part[count:], offset + count

    def section(offset: int, length: int) -> bytes:
        if offset + length > weights_start:
            raise _damaged("its sections overlap")
        fill(part := memoryview(bytearray(length)), offset)
        return bytes(part)

    text_start = HEADER_BYTES - _CHECKSUM_BYTES * (version == 1)
    text, code = section(text_start, text_bytes), section(text_start + text_bytes, code_bytes)
    if _checksum(header[: _LAYOUT.size] + text) != text_checksum:
        raise _damaged("the manifest's checksum is wrong")
    if _checksum(code) != code_checksum:
        raise _damaged("the code's checksum is wrong")
    if found > size:
        raise _damaged("more bytes follow its end")
    weights = memory.allocate(weights_bytes)
    program = _decoded(text, code, weights)
    # Decoding streams all weights for each token, about 8% faster from huge pages, so it waits for them.
    with nullcontext(lambda _: None) if program.state else huge_pages.while_quick(weights) as prepare:

        def fill_chunk(chunk: memoryview, start: int) -> None:
            prepare(start)
            fill(chunk, weights_start + start)

        checksum = _weights_checksum(weights, threads, fill_chunk)
    if version == 1 and os.fstat(file.fileno()).st_mtime_ns != before.st_mtime_ns:
        raise Error(_CHANGED)
    if version > 1 and checksum != weights_checksum:
        raise _damaged("the weights' checksum is wrong")
    weights.flags.writeable = False
    return program


def _decoded(text: bytes, code: bytes, weights: Array) -> Program:
    try:
        return manifest.decode(text, code, weights)
    except manifest.UnknownContent as content:
        raise Error(f"it uses {content}, from a newer version: upgrade Tilewright") from None
    except (KeyError, RecursionError, TypeError, ValueError) as failure:
        raise _damaged(f"the manifest is malformed: {failure}") from None
