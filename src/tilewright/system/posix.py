"""What Linux and macOS have in common."""

import ctypes
import mmap
import os
import stat
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

from tilewright.system.interface import System

RUNNABLE = mmap.PROT_READ | mmap.PROT_EXEC
_Address, _Size, _Int = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def checked(result: int) -> int:
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


class Posix(System):
    def __init__(self) -> None:
        self.libc = libc = ctypes.CDLL(None, use_errno=True)
        libc.mmap.argtypes, libc.mmap.restype = [_Address, _Size, _Int, _Int, _Int, _Size], ctypes.c_ssize_t
        libc.mprotect.argtypes = [_Address, _Size, _Int]
        libc.munmap.argtypes = [_Address, _Size]
        libc.calloc.argtypes, libc.calloc.restype = [_Size, _Size], _Size

    def memory_bytes(self) -> int:
        return os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE

    def zeroed_pages(self, nbytes: int) -> Any:
        return mmap.mmap(-1, nbytes, flags=mmap.MAP_PRIVATE)

    def map_code(self, nbytes: int) -> int:
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        return checked(self.libc.mmap(None, nbytes, mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, 0))

    def make_executable(self, address: int, nbytes: int) -> None:
        checked(self.libc.mprotect(address, nbytes, RUNNABLE))

    def unmap_code(self, address: int, nbytes: int) -> None:
        self.libc.munmap(address, nbytes)

    def find_function(self, name: str) -> int | None:
        try:
            return ctypes.addressof(ctypes.c_char.in_dll(self.libc, name))
        except ValueError:
            return None

    def lasting_memory(self, nbytes: int) -> int:
        return checked(self.libc.calloc(nbytes, 1) or -1)

    def start_thread(self, function: int, argument: int, lock: int, condition: int) -> None:
        self.libc.pthread_mutex_init(_Address(lock), None)
        self.libc.pthread_cond_init(_Address(condition), None)
        thread = ctypes.byref(_Address())
        if failure := self.libc.pthread_create(thread, None, _Address(function), _Address(argument)):
            raise OSError(failure, os.strerror(failure))

    def at_fork(self, **hooks: Callable[[], object]) -> None:
        os.register_at_fork(**hooks)

    def is_private(self, path: Path, status: os.stat_result) -> bool:
        is_open = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) or stat.S_ISLNK(status.st_mode)
        return status.st_uid in (os.geteuid(), 0) and not is_open

    def open_plainly(self, path: str, flags: int) -> int:
        return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)

    def read_at(self, file: BinaryIO, part: memoryview, offset: int) -> int:
        return os.preadv(file.fileno(), [part[: 1 << 30]], offset)  # macOS refuses 2 GiB at once.

    def keep_permissions(self, file: BinaryIO, original: Path) -> None:
        os.fchmod(file.fileno(), stat.S_IMODE(original.stat().st_mode))

    def replace(self, draft: Path, target: Path) -> None:
        draft.replace(target)
