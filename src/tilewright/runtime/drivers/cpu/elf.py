"""Link relocatable ELF objects into one block of memory.

LLVM's linker writes code and then makes it executable, and aborts the process where that is forbidden.
"""

import mmap
import struct
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from tilewright.runtime.drivers.cpu.relocations import ARCHITECTURES, JUMP_OFFSET, SLOT_BYTES

MAX_BYTES = 1 << 31
"""As far as x86-64 code reaches."""

_MAGIC = b"\x7fELF\x02\x01"
_SYMBOL_TABLE, _RELOCATIONS, _ZEROS = 2, 4, 8
_WRITABLE, _ALLOCATED = 1, 2
_UNDEFINED = _LOCAL = 0


class Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class Symbol(NamedTuple):
    name: str
    is_local: bool
    section: int
    offset: int


class Object:
    def __init__(self, image: bytes) -> None:
        if image[: len(_MAGIC)] != _MAGIC:
            raise ValueError("they are not ELF objects")
        self._image = image
        machine, table, count = struct.unpack_from("<18xH20xQ12xH", image)
        self.architecture = ARCHITECTURES[machine]
        self.sections = [
            Section(*struct.unpack_from("<2I4Q2I2Q", image, table + 64 * n)) for n in range(count)
        ]
        self.symbols = [each for s in self.sections if s.type == _SYMBOL_TABLE for each in self._symbols(s)]
        self.places: dict[int, int] = {}
        """Where in the block each section that is loaded starts."""

    def data(self, section: Section) -> bytes:
        if section.type == _ZEROS:
            return bytes(section.size)
        if section.offset + section.size > len(self._image):
            raise ValueError("an object is truncated")
        return self._image[section.offset : section.offset + section.size]

    def _symbols(self, table: Section) -> Iterator[Symbol]:
        names = self.data(self.sections[table.link])
        for start, info, section, offset in struct.iter_unpack("<IBxHQ8x", self.data(table)):
            yield Symbol(names[start : names.index(0, start)].decode(), info >> 4 == _LOCAL, section, offset)

    def relocations(self) -> Iterator[tuple[int, int, Symbol, int]]:
        """The place in the block, the type, the symbol and the addend of each."""
        for section in self.sections:
            if section.type == _RELOCATIONS and section.info in self.places:
                for offset, type, symbol, addend in struct.iter_unpack("<QIIq", self.data(section)):
                    yield self.places[section.info] + offset, type, self.symbols[symbol], addend


class Block:
    """Slots, code and constants in the first `code_bytes`, and then writable data.

    Damaged objects give a `ValueError`, a `LookupError` or a `struct.error`.
    """

    def __init__(self, images: Iterable[bytes]) -> None:
        self._objects = list(map(Object, images))
        self.nbytes = SLOT_BYTES * sum(len(each.symbols) for each in self._objects)
        self._place(_ALLOCATED)
        self.nbytes = self.code_bytes = self.nbytes + -self.nbytes % mmap.PAGESIZE
        self._place(_ALLOCATED | _WRITABLE)
        if self.nbytes > MAX_BYTES:
            raise ValueError("they are over 2 GiB")
        self.exports = {
            symbol.name: each.places[symbol.section] + symbol.offset
            for each in self._objects
            for symbol in each.symbols
            if not symbol.is_local and symbol.section != _UNDEFINED
        }

    def _place(self, flags: int) -> None:
        for each in self._objects:
            for number, section in enumerate(each.sections):
                if section.flags & (_ALLOCATED | _WRITABLE) == flags:
                    each.places[number] = self.nbytes + -self.nbytes % max(section.alignment, 1)
                    self.nbytes = each.places[number] + section.size

    def linked(self, base: int, find: Callable[[str], int]) -> bytes:
        """The contents for that address. `find` gives the address of a symbol that no object defines."""
        contents, slots = bytearray(self.nbytes), dict[int, int]()
        for each in self._objects:
            for number, start in each.places.items():
                contents[start : start + each.sections[number].size] = each.data(each.sections[number])
            for place, type, symbol, addend in each.relocations():
                if (relocation := each.architecture.relocations.get(type)) is None:
                    raise ValueError(f"relocations of type {type} are not supported")
                is_ours = symbol.section != _UNDEFINED or symbol.name in self.exports
                if symbol.section != _UNDEFINED:
                    target = base + each.places[symbol.section] + symbol.offset
                else:
                    target = base + self.exports[symbol.name] if is_ours else find(symbol.name)
                if relocation.target == "slot" or (relocation.target == "jump" and not is_ours):
                    slot = slots.setdefault(target, SLOT_BYTES * len(slots))
                    struct.pack_into("<Q8s", contents, slot, target, each.architecture.jump)
                    target = base + slot + (JUMP_OFFSET if relocation.target == "jump" else 0)
                relocation.apply(contents, place, target + addend, base + place)
        return bytes(contents)
