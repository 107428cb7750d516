"""How x86-64 and AArch64 objects refer to addresses, in position-independent code of the small model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

SLOT_BYTES = 16
"""A symbol's slot holds its address, and then a jump to it, since the C library is too far for a branch."""
JUMP_OFFSET = 8


@dataclass(frozen=True)
class Relocation:
    value: Callable[[int, int], int]
    """From the target with its addend, and the place that is patched."""
    fields: tuple[tuple[int, int], ...]
    """The first bit and the width of each field that takes the value's next bits, lowest first."""
    target: Literal["symbol", "slot", "jump"] = "symbol"
    may_wrap: bool = False

    def apply(self, contents: bytearray, offset: int, target: int, place: int) -> None:
        value, nbytes = self.value(target, place), 8 if self.fields == _64_BITS else 4
        half = 1 << sum(width for _, width in self.fields) - 1
        if not (self.may_wrap or -half <= value < half):
            raise ValueError("an address is out of reach")
        word = int.from_bytes(contents[offset : offset + nbytes], "little")
        for first, width in self.fields:
            mask = (1 << width) - 1
            word, value = word & ~(mask << first) | (value & mask) << first, value >> width
        memoryview(contents)[offset : offset + nbytes] = word.to_bytes(nbytes, "little")


@dataclass(frozen=True)
class Architecture:
    jump: bytes
    """To the address in the eight bytes before it."""
    relocations: Mapping[int, Relocation]


def _distance(target: int, place: int) -> int:
    return target - place


def _instructions(target: int, place: int) -> int:
    return target - place >> 2


def _pages(target: int, place: int) -> int:
    return (target >> 12) - (place >> 12)


def _in_page(shift: int, target: Literal["symbol", "slot"] = "symbol") -> Relocation:
    return Relocation(lambda address, _: address % 4096 >> shift, ((10, 12),), target, may_wrap=True)


_32_BITS, _64_BITS, _ADRP = ((0, 32),), ((0, 64),), ((29, 2), (5, 19))
_ABSOLUTE = Relocation(lambda address, _: address, _64_BITS, may_wrap=True)

_X86_64 = Architecture(
    bytes.fromhex("ff25 f2ffffff"),  # jmp [rip - 14]
    {
        1: _ABSOLUTE,  # 64
        2: Relocation(_distance, _32_BITS),  # PC32
        4: Relocation(_distance, _32_BITS, "jump"),  # PLT32
        9: Relocation(_distance, _32_BITS, "slot"),  # GOTPCREL
        24: Relocation(_distance, _64_BITS),  # PC64
        41: Relocation(_distance, _32_BITS, "slot"),  # GOTPCRELX
        42: Relocation(_distance, _32_BITS, "slot"),  # REX_GOTPCRELX
    },
)
_AARCH64 = Architecture(
    bytes.fromhex("d0ffff58 00021fd6"),  # ldr x16, . - 8; br x16
    {
        257: _ABSOLUTE,  # ABS64
        260: Relocation(_distance, _64_BITS),  # PREL64
        261: Relocation(_distance, _32_BITS),  # PREL32
        275: Relocation(_pages, _ADRP),  # ADR_PREL_PG_HI21
        277: _in_page(0),  # ADD_ABS_LO12_NC
        278: _in_page(0),  # LDST8_ABS_LO12_NC
        282: Relocation(_instructions, ((0, 26),), "jump"),  # JUMP26
        283: Relocation(_instructions, ((0, 26),), "jump"),  # CALL26
        284: _in_page(1),  # LDST16_ABS_LO12_NC
        285: _in_page(2),  # LDST32_ABS_LO12_NC
        286: _in_page(3),  # LDST64_ABS_LO12_NC
        299: _in_page(4),  # LDST128_ABS_LO12_NC
        311: Relocation(_pages, _ADRP, "slot"),  # ADR_GOT_PAGE
        312: _in_page(3, "slot"),  # LD64_GOT_LO12_NC
    },
)
ARCHITECTURES = {62: _X86_64, 183: _AARCH64}
"""By ELF's number for the machine."""
