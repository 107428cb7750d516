"""Windows on x86-64. Kernels keep the System V convention here, and reach the system through bridges."""

import ctypes
import errno
import mmap
import msvcrt
import os
import struct
import sys
import sysconfig
import time
from collections.abc import Callable
from contextlib import suppress
from ctypes import byref
from pathlib import Path
from typing import Any, BinaryIO

import psutil

from tilewright.system import native_calls, windows_access
from tilewright.system.interface import System
from tilewright.system.windows_api import Word, call, library

assert sys.platform == "win32"

REPLACE_SECONDS = 2.0
"""How long to wait for a reader, or a virus scanner, to close a file."""

_CALLS = native_calls.WINDOWS
_MATH = "ceil floor fma fmax fmin fmod nearbyint rint round sqrt trunc".split()  # noqa: SIM905
_HOMES = {
    **dict.fromkeys([_CALLS.lock, _CALLS.unlock, _CALLS.wait, _CALLS.wake, _CALLS.yield_core], "kernel32"),
    **dict.fromkeys(["QueryPerformanceCounter", "QueryPerformanceFrequency"], "kernel32"),
    **dict.fromkeys([_CALLS.seconds, "memcpy", "memmove", "memset"], "ucrtbase"),
    **dict.fromkeys([name + suffix for name in _MATH for suffix in ("", "f")], "ucrtbase"),
}
"""A bridge serves only functions of up to four arguments, which are all words or all floats."""
_BEFORE_ADDRESS = bytes.fromhex(
    "4989c9 4989d0 4889f2 4889f9"  # mov r9, rcx; mov r8, rdx; mov rdx, rsi; mov rcx, rdi
    "4883ec28 48b8"  # sub rsp, 40 (the callee's four words, and alignment); mov rax, ...
)
_AFTER_ADDRESS = bytes.fromhex("ffd0 4883c428 c3")  # call rax; add rsp, 40; ret

_COMMIT_AND_RESERVE, _RELEASE = 0x3000, 0x8000
_READ_WRITE, _EXECUTE_READ = 0x04, 0x20
_OWN_PROCESS = -1
_END_OF_FILE = 38
_PROCESSOR_RECORD, _CACHE_RELATION = struct.Struct("<8xI4xB3xI8x"), 2
"""Of a `SYSTEM_LOGICAL_PROCESSOR_INFORMATION`: its relation, and a cache's level and size."""


class Windows(System):
    native_calls = _CALLS
    stream_encoding = "utf-8"  # For a pipe or a file, Python would take a code page that lacks most letters.

    def __init__(self) -> None:
        self._bridges: dict[str, int] = {}

    def usable_features(self, detected: frozenset[str]) -> frozenset[str]:
        """AMX is left out: whether a thread may use its registers has not been tried."""
        return frozenset(name for name in detected if not name.startswith("amx"))

    def usable_cores(self) -> int:
        """A process whose threads span groups of 64 processors has no mask."""
        return len(psutil.Process().cpu_affinity()) or os.cpu_count() or 1

    def level2_bytes(self) -> int | None:
        records, size = ctypes.create_string_buffer(1 << 16), ctypes.c_uint32(1 << 16)
        if not call("kernel32.GetLogicalProcessorInformation", records, byref(size), zero_fails=False):
            return None
        found = _PROCESSOR_RECORD.iter_unpack(records.raw[: size.value])
        return next(
            (size for relation, level, size in found if (relation, level) == (_CACHE_RELATION, 2)), None
        )

    def memory_bytes(self) -> int:
        return psutil.virtual_memory().total

    def peak_memory_bytes(self) -> int:
        return psutil.Process().memory_info().peak_wset

    def zeroed_pages(self, nbytes: int) -> Any:
        """Python's anonymous `mmap` is a section of the paging file, whose faults cost more."""
        import numpy as np

        return np.zeros(nbytes, np.uint8)

    def map_code(self, nbytes: int) -> int:
        return call("kernel32.VirtualAlloc", None, nbytes, _COMMIT_AND_RESERVE, _READ_WRITE, result=Word)

    lasting_memory = map_code

    def make_executable(self, address: int, nbytes: int) -> None:
        if sysconfig.get_platform() != "win-amd64":
            raise OSError(errno.ENOEXEC, "on Windows, only a Python for x86-64 is supported")
        call("kernel32.VirtualProtect", address, nbytes, _EXECUTE_READ, byref(Word()))
        call("kernel32.FlushInstructionCache", _OWN_PROCESS, address, nbytes)

    def unmap_code(self, address: int, nbytes: int) -> None:
        call("kernel32.VirtualFree", address, 0, _RELEASE)

    def find_function(self, name: str) -> int | None:
        """Windows preserves every register that System V does, so a bridge only moves the arguments."""
        if name in _HOMES and name not in self._bridges:
            code = _BEFORE_ADDRESS + bytes(ctypes.cast(library(_HOMES[name])[name], ctypes.c_void_p))
            code += _AFTER_ADDRESS
            ctypes.memmove(address := self.map_code(mmap.PAGESIZE), code, len(code))
            self.make_executable(address, mmap.PAGESIZE)
            self._bridges[name] = address
        return self._bridges.get(name)

    def start_thread(self, function: int, argument: int, lock: int, condition: int) -> None:
        """Zeros are a free lock, and a condition that nobody waits for."""
        thread = call("kernel32.CreateThread", None, 0, function, argument, 0, None, result=Word)
        call("kernel32.CloseHandle", thread)

    def at_fork(self, **hooks: Callable[[], object]) -> None:
        """Nothing forks here."""

    def is_private(self, path: Path, status: os.stat_result) -> bool:
        return not status.st_reparse_tag and windows_access.is_private(path)

    def open_plainly(self, path: str, flags: int) -> int:
        """A new file takes its folder's permissions, and a folder holds no pipes."""
        if os.path.islink(path):
            raise OSError(errno.ELOOP, "it is a link", path)
        return os.open(path, flags)

    def read_at(self, file: BinaryIO, part: memoryview, offset: int) -> int:
        handle, count = msvcrt.get_osfhandle(file.fileno()), ctypes.c_uint32()
        start, overlapped = byref(ctypes.c_char.from_buffer(part)), (Word * 4)(0, 0, offset, 0)
        try:
            call("kernel32.ReadFile", handle, start, min(len(part), 1 << 30), byref(count), overlapped)
        except OSError as failure:
            if failure.winerror != _END_OF_FILE:
                raise
        return count.value

    def keep_permissions(self, file: BinaryIO, original: Path) -> None:
        """A new file takes its folder's."""

    def replace(self, draft: Path, target: Path) -> None:
        """Windows refuses while any program has the target open."""
        deadline = time.monotonic() + REPLACE_SECONDS
        while time.monotonic() < deadline:
            with suppress(PermissionError):
                draft.replace(target)
                return
            time.sleep(0.02)
        raise PermissionError(errno.EACCES, "it is read-only, or a program has it open")
