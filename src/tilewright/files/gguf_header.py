"""Read the keys of a GGUF file, and where its tensors lie.

`gguf.GGUFReader` makes several arrays for each word of the vocabulary, which takes seconds.
"""

import mmap
import struct
from pathlib import Path
from typing import Any, NamedTuple

from tilewright.base.errors import Error
from tilewright.files.git_lfs import refuse_lfs_pointer

MAGIC, VERSIONS, ALIGNMENT = b"GGUF", (2, 3), 32
_STRING, _ARRAY = 8, 9
_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_LENGTH = struct.Struct("<Q")


class Entry(NamedTuple):
    name: str
    shape: tuple[int, ...]
    """Outermost first, which is the reverse of the file's order."""
    type: int
    offset: int
    """From the start of the file."""


class Header(NamedTuple):
    keys: dict[str, Any]
    """Numbers, strings and lists of them."""
    tensors: list[Entry]


def read_header(path: Path) -> Header:
    refuse_lfs_pointer(path)
    try:
        with path.open("rb") as file:
            if file.read(len(MAGIC)) != MAGIC:
                raise Error(f"'{path}' is not a GGUF file: it does not start with {MAGIC.decode()}")
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                return _Cursor(data).header(path)
    except OSError as error:
        raise Error(f"cannot read '{path}': {error.strerror}") from None
    except (struct.error, KeyError, OverflowError, RecursionError):
        raise Error(f"'{path}' is truncated or damaged: its GGUF header cannot be read") from None


class _Cursor:
    def __init__(self, data: mmap.mmap) -> None:
        self.data, self.place = data, len(MAGIC)

    def header(self, path: Path) -> Header:
        (version,) = self.numbers("I")
        if version not in VERSIONS:
            kind = f"of version {version}" if version & 0xFFFF else "big-endian"
            raise Error(f"'{path}' is {kind}: only little-endian GGUF files of versions 2 and 3 are read")
        tensor_count, key_count = self.numbers("QQ")
        keys = {self.string(): self.values(self.numbers("I")[0], 1)[0] for _ in range(key_count)}
        entries = [self.entry() for _ in range(tensor_count)]
        alignment = keys.get("general.alignment", ALIGNMENT)
        if not isinstance(alignment, int) or alignment < 1:
            raise Error(f"'{path}' is damaged: general.alignment is {alignment!r}")
        start = self.place + -self.place % alignment
        return Header(keys, [each._replace(offset=start + each.offset) for each in entries])

    def entry(self) -> Entry:
        name, (rank,) = self.string(), self.numbers("I")
        return Entry(name, self.numbers(f"{rank}Q")[::-1], *self.numbers("IQ"))

    def numbers(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from(f"<{layout}", self.data, self.place)
        self.place += struct.calcsize(f"<{layout}")
        return values

    def string(self) -> str:
        start = self.place + _LENGTH.size
        self.place = start + _LENGTH.unpack_from(self.data, self.place)[0]
        if self.place > len(self.data):
            raise OverflowError
        return self.data[start : self.place].decode(errors="replace")

    def values(self, type: int, count: int) -> list[Any]:
        if type == _STRING:
            return [self.string() for _ in range(count)]
        if type == _ARRAY:
            return [self.values(*self.numbers("IQ")) for _ in range(count)]
        return list(self.numbers(f"{count}{_NUMBERS[type]}"))
