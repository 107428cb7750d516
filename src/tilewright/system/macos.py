"""macOS, on Apple silicon and on Intel. It follows the documentation, and has not been run on a Mac."""

import ctypes
import os
import resource

from tilewright.system import native_calls
from tilewright.system.posix import Posix

_ARM_FEATURES = {
    "dotprod": "FEAT_DotProd",
    "i8mm": "FEAT_I8MM",
    "bf16": "FEAT_BF16",
    "fullfp16": "FEAT_FP16",
    "lse": "FEAT_LSE",
}


class MacOS(Posix):
    native_calls = native_calls.MACOS

    def usable_features(self, detected: frozenset[str]) -> frozenset[str]:
        """LLVM detects those of x86-64 alone. Under Rosetta, they are the ones that count."""
        if "sse2" in detected:
            return detected
        optional = (name for name, key in _ARM_FEATURES.items() if self.number(f"hw.optional.arm.{key}"))
        return frozenset({"neon", "fp-armv8", *optional})

    def usable_cores(self) -> int:
        """The performance cores, since each command would wait for the slower ones."""
        return self.number("hw.perflevel0.logicalcpu") or os.cpu_count() or 1

    def level2_bytes(self) -> int | None:
        if sharers := self.number("hw.perflevel0.cpusperl2"):
            return self.number("hw.perflevel0.l2cachesize") // sharers or None
        return self.number("hw.l2cachesize") or None

    def peak_memory_bytes(self) -> int:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    def make_executable(self, address: int, nbytes: int) -> None:
        """Pages that are never writable and executable at once need no `MAP_JIT`."""
        super().make_executable(address, nbytes)
        self.libc.sys_icache_invalidate(ctypes.c_void_p(address), ctypes.c_size_t(nbytes))

    def number(self, name: str) -> int:
        """From `sysctl`, of 32 or 64 bits. It is 0 where this version has no such name."""
        value, size = ctypes.c_int64(0), ctypes.c_size_t(8)
        self.libc.sysctlbyname(
            name.encode(), ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0)
        )
        return value.value
