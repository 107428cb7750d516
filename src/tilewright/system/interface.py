"""What Tilewright asks of an operating system. A refusal is an `OSError`."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

from tilewright.system.native_calls import NativeCalls


class System(ABC):
    native_calls: NativeCalls
    reserves_x18 = True
    """Whether the system may overwrite that register of an Arm processor."""
    stream_encoding: str | None = None
    """For the command line's input and output, where Python's own choice will not do."""

    # The processor

    def triple(self, process_triple: str) -> str:
        """Kernels are Linux's ELF objects everywhere, so that one file serves all systems."""
        return f"{process_triple.partition('-')[0].replace('arm64', 'aarch64')}-unknown-linux-gnu"

    def usable_features(self, detected: frozenset[str]) -> frozenset[str]:
        """From those that LLVM detects, and by its names."""
        return detected

    @abstractmethod
    def usable_cores(self) -> int: ...

    @abstractmethod
    def level2_bytes(self) -> int | None:
        """Of the cache that one core can count on."""

    # Memory

    @abstractmethod
    def memory_bytes(self) -> int:
        """The most that this process may use."""

    @abstractmethod
    def peak_memory_bytes(self) -> int: ...

    @abstractmethod
    def zeroed_pages(self, nbytes: int) -> Any:
        """A writable buffer, private to this process."""

    # Machine code

    @abstractmethod
    def map_code(self, nbytes: int) -> int:
        """The address of new writable pages."""

    @abstractmethod
    def make_executable(self, address: int, nbytes: int) -> None:
        """They cease to be writable, and the instruction cache sees what was written."""

    @abstractmethod
    def unmap_code(self, address: int, nbytes: int) -> None: ...

    @abstractmethod
    def find_function(self, name: str) -> int | None:
        """An address at which kernels can call that function of the C library."""

    # Threads and processes

    @abstractmethod
    def lasting_memory(self, nbytes: int) -> int:
        """The address of zeros that outlive Python."""

    @abstractmethod
    def start_thread(self, function: int, argument: int, lock: int, condition: int) -> None:
        """A native thread that is never joined. What it will sleep on is made first, in 128 zeros each."""

    @abstractmethod
    def at_fork(self, **hooks: Callable[[], object]) -> None:
        """As `os.register_at_fork`."""

    # Files

    @abstractmethod
    def is_private(self, path: Path, status: os.stat_result) -> bool:
        """Whether only this user and the administrator can change it."""

    @abstractmethod
    def open_plainly(self, path: str, flags: int) -> int:
        """An `opener` that follows no link, waits for no pipe, and makes a new file private."""

    @abstractmethod
    def read_at(self, file: BinaryIO, part: memoryview, offset: int) -> int:
        """The number of bytes read. Threads may do so at once."""

    def nameless_file(self, folder: Path) -> BinaryIO | None:
        """One that vanishes if the process is killed before `name_file`."""
        return None

    def name_file(self, file: BinaryIO, path: Path) -> None:
        raise OSError("this system has no nameless files")

    def start_writing(self, file: BinaryIO) -> None:
        """A hint that the disk may begin on what was written."""
        return

    @abstractmethod
    def keep_permissions(self, file: BinaryIO, original: Path) -> None: ...

    @abstractmethod
    def replace(self, draft: Path, target: Path) -> None:
        """In one step."""
