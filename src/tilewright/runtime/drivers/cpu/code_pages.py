"""Memory for machine code. No page is ever writable and executable at once."""

import ctypes
import weakref

from tilewright.base.errors import Error
from tilewright.system import HOST


class CodePages:
    """The address is known before the contents, which depend on it. The pages are unmapped with this."""

    def __init__(self, nbytes: int) -> None:
        try:
            self.address = HOST.map_code(nbytes)
        except OSError:
            raise Error(
                f"cannot allocate {nbytes:,} bytes for the model's kernels: free some memory"
            ) from None
        self._unmap = weakref.finalize(self, HOST.unmap_code, self.address, nbytes)
        self._unmap.atexit = False

    def fill(self, contents: bytes, code_bytes: int) -> None:
        """The first `code_bytes`, which are whole pages, become executable. The rest stays writable."""
        ctypes.memmove(self.address, contents, len(contents))
        try:
            HOST.make_executable(self.address, code_bytes)
        except OSError as failure:
            raise not_executable(failure) from None

    def keep_forever(self) -> None:
        self._unmap.detach()


def not_executable(failure: OSError) -> Error:
    return Error(
        f"this process may not map executable memory ({failure.strerror}), so it cannot run CPU kernels: "
        "allow it to (on Linux, memfd_create and PROT_EXEC), or link the model in with `tilewright export`"
    )
