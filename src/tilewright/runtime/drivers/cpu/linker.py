"""Link machine code into this process."""

import struct
from collections.abc import Iterable

from tilewright.base.errors import Error
from tilewright.runtime.drivers.cpu.code_pages import CodePages, not_executable
from tilewright.runtime.drivers.cpu.elf import Block
from tilewright.runtime.hal import Executable
from tilewright.system import HOST


class Library(Executable):
    """Objects that are linked with each other and the C library. Its addresses die with it."""

    def __init__(self, images: Iterable[bytes], symbols: Iterable[str]) -> None:
        self.addresses: dict[str, int] = {}
        names = set(symbols)
        if not names:
            return
        try:
            block = Block(images)
            if missing := names - block.exports.keys():
                raise ValueError(f"{min(missing)!r} is not defined")
            self._pages = CodePages(block.nbytes)
            contents = block.linked(self._pages.address, _find_in_process)
        except (ValueError, LookupError, struct.error) as failure:
            reason = failure if isinstance(failure, ValueError) else "they are damaged"
            raise Error(f"cannot link the model's kernels: {reason}") from None
        self._pages.fill(contents, block.code_bytes)
        self.addresses = {name: self._pages.address + block.exports[name] for name in names}

    def keep_forever(self) -> None:
        """For code that threads may still be running while the interpreter shuts down."""
        self._pages.keep_forever()


def _find_in_process(name: str) -> int:
    try:
        address = HOST.find_function(name)
    except OSError as failure:
        raise not_executable(failure) from None
    if address is None:
        raise ValueError(f"{name!r} is not defined")
    return address
