"""Memory for machine code. No page is ever writable and executable at once."""

import ctypes
import mmap
import os
import weakref

from tilewright.base.errors import Error

_MAP_FIXED = 0x10
_MFD_CLOEXEC = 1
_RUNNABLE = mmap.PROT_READ | mmap.PROT_EXEC
_Address, _Size, _Int = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.argtypes, _libc.mmap.restype = [_Address, _Size, _Int, _Int, _Int, _Size], ctypes.c_ssize_t
_libc.mprotect.argtypes = [_Address, _Size, _Int]
_libc.munmap.argtypes = [_Address, _Size]


class CodePages:
    """The address is known before the contents, which depend on it. The pages are unmapped with this."""

    def __init__(self, nbytes: int) -> None:
        self.address: int = _libc.mmap(
            None, nbytes, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0
        )
        if self.address == -1:
            raise Error(f"cannot allocate {nbytes:,} bytes for the model's kernels: free some memory")
        self._unmap = weakref.finalize(self, _libc.munmap, self.address, nbytes)
        self._unmap.atexit = False

    def fill(self, contents: bytes, code_bytes: int) -> None:
        """The first `code_bytes`, which are whole pages, become executable. The rest stays writable.

        On Arm, Linux synchronises the instruction cache when a page first becomes executable.
        """
        ctypes.memmove(self.address, contents, len(contents))
        if _libc.mprotect(self.address, code_bytes, _RUNNABLE) == 0:
            return
        try:
            self._map_from_file(contents[:code_bytes])
        except OSError as failure:
            raise Error(
                f"this process may not map executable memory ({failure.strerror}), so it cannot run CPU "
                "kernels: allow it memfd_create and PROT_EXEC, or link the model in with `tilewright export`"
            ) from None

    def _map_from_file(self, code: bytes) -> None:
        """`PR_SET_MDWE` forbids pages to become executable, but not to be so from the start."""
        with open(_checked(_libc.memfd_create(b"tilewright", _MFD_CLOEXEC)), "wb") as file:
            file.write(code)
            file.flush()
            flags = mmap.MAP_PRIVATE | _MAP_FIXED
            _checked(_libc.mmap(self.address, len(code), _RUNNABLE, flags, file.fileno(), 0))

    def keep_forever(self) -> None:
        self._unmap.detach()


def _checked(result: int) -> int:
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
