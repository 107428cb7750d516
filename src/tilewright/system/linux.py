"""Linux."""

import ctypes
import math
import mmap
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from tilewright.system import native_calls
from tilewright.system.control_groups import ROOT, cpu_limits, memory_limits
from tilewright.system.posix import RUNNABLE, Posix, checked

_OPEN_FILES = "/proc/self/fd"
_MAP_FIXED = 0x10
_MFD_CLOEXEC = 1
_START_WRITEBACK = 2
_ARM_FEATURES = {"dotprod": (16, 20), "i8mm": (26, 13), "bf16": (26, 14)}
"""Their bits in `AT_HWCAP` or `AT_HWCAP2`."""
_REQUEST_TILES = 158, 0x1023, 18
"""`arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA)`"""


class Linux(Posix):
    native_calls = native_calls.LINUX
    reserves_x18 = False

    def triple(self, process_triple: str) -> str:
        return process_triple

    def usable_features(self, detected: frozenset[str]) -> frozenset[str]:
        """Linux wants to be asked for AMX's registers, and may refuse. LLVM misses Arm's dot products."""
        if "neon" in detected:
            found = (
                name for name, (word, bit) in _ARM_FEATURES.items() if self.libc.getauxval(word) >> bit & 1
            )
            return detected.union(found)
        if "amx-tile" in detected and self.libc.syscall(*map(ctypes.c_long, _REQUEST_TILES)):
            return frozenset(name for name in detected if not name.startswith("amx"))
        return detected

    def usable_cores(self, root: Path = ROOT) -> int:
        """The CPUs of the affinity mask, or fewer if a control group grants less time than that."""
        # Round down: threads that spin past the quota would get the whole process throttled.
        return max(1, math.floor(min([len(os.sched_getaffinity(0)), *cpu_limits(root)])))

    def level2_bytes(self) -> int | None:
        size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size")
        return int(size.read_text().strip().removesuffix("K")) << 10 if size.exists() else None

    def memory_bytes(self) -> int:
        return min([super().memory_bytes(), *memory_limits()])

    def peak_memory_bytes(self) -> int:
        """`getrusage` starts from the peak of the parent process, which may be far larger."""
        return 1024 * int(re.findall(rb"VmHWM:\s*(\d+)", Path("/proc/self/status").read_bytes())[0])

    def zeroed_pages(self, nbytes: int) -> Any:
        pages = super().zeroed_pages(nbytes)
        with suppress(OSError):  # It may have been built without them.
            pages.madvise(mmap.MADV_HUGEPAGE)
        return pages

    def make_executable(self, address: int, nbytes: int) -> None:
        """On Arm, Linux synchronises the instruction cache when a page first becomes executable.

        `PR_SET_MDWE` forbids pages to become executable, but not to be so from the start.
        """
        with suppress(OSError):
            return super().make_executable(address, nbytes)
        with open(checked(self.libc.memfd_create(b"tilewright", _MFD_CLOEXEC)), "wb") as file:
            file.write(ctypes.string_at(address, nbytes))
            file.flush()
            checked(
                self.libc.mmap(address, nbytes, RUNNABLE, mmap.MAP_PRIVATE | _MAP_FIXED, file.fileno(), 0)
            )

    def nameless_file(self, folder: Path) -> BinaryIO | None:
        """Some file systems, such as NFS, have none."""
        if os.path.isdir(_OPEN_FILES):
            with suppress(OSError):
                return open(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
        return None

    def name_file(self, file: BinaryIO, path: Path) -> None:
        # The descriptor is unused, but makes Python call linkat, which can follow the link.
        os.link(f"{_OPEN_FILES}/{file.fileno()}", path, src_dir_fd=file.fileno())

    def start_writing(self, file: BinaryIO) -> None:
        with suppress(AttributeError):  # Not every C library has it.
            self.libc.sync_file_range(file.fileno(), *[ctypes.c_int64(0)] * 2, _START_WRITEBACK)
