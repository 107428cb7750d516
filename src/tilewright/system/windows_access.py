"""Who may change a file on Windows, where `stat` does not tell."""

import ctypes
import struct
import sys
from collections.abc import Iterator
from ctypes import byref
from functools import cache
from pathlib import Path

from tilewright.system.windows_api import Word, call

assert sys.platform == "win32"

_ALWAYS_TRUSTED = {"S-1-5-18", "S-1-5-32-544", "S-1-3-0", "S-1-3-4"}
"""The system, the administrators, and two names for the file's owner."""
_EVERYONE = "S-1-1-0"
_CHANGES = 0x2 | 0x4 | 0x40 | 0x10000 | 0x40000 | 0x80000 | 0x10000000 | 0x40000000
"""The rights to write, append, delete a child, delete, grant and take over, and two generic ones."""
_FILE, _OWNER_AND_ACCESS = 1, 1 | 4
_ALLOWS, _DENIES = 0, 1
_OWN_TOKEN, _TOKEN_USER = -4, 1


def is_private(path: Path) -> bool:
    owner, entries, descriptor = Word(), Word(), Word()
    answers = byref(owner), None, byref(entries), None, byref(descriptor)
    if call(
        "advapi32.GetNamedSecurityInfoW", str(path), _FILE, _OWNER_AND_ACCESS, *answers, zero_fails=False
    ):
        return False
    try:
        return {_name(owner.value), *_writers(entries.value)} <= {_user(), *_ALWAYS_TRUSTED}
    except OSError:
        return False
    finally:
        call("kernel32.LocalFree", descriptor, zero_fails=False)


def _writers(entries: int) -> Iterator[str]:
    """Without a list, as on FAT, anyone may write. An entry of an unknown kind may say so too."""
    if not entries:
        yield _EVERYONE
        return
    for number in range(ctypes.c_uint16.from_address(entries + 4).value):
        call("advapi32.GetAce", entries, number, byref(entry := Word()))
        kind, rights = struct.unpack("<B3xI", ctypes.string_at(entry.value, 8))
        if kind != _DENIES and rights & _CHANGES:
            yield _name(entry.value + 8) if kind == _ALLOWS else _EVERYONE


@cache
def _user() -> str:
    answer = (Word * 32)()
    call(
        "advapi32.GetTokenInformation", _OWN_TOKEN, _TOKEN_USER, answer, ctypes.sizeof(answer), byref(Word())
    )
    return _name(answer[0])


def _name(identifier: int) -> str:
    call("advapi32.ConvertSidToStringSidW", identifier, byref(text := Word()))
    try:
        return ctypes.wstring_at(text.value)
    finally:
        call("kernel32.LocalFree", text, zero_fails=False)
