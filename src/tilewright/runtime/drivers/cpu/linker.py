"""Link machine code into this process."""

import ctypes
import struct
from collections.abc import Iterable
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from tilewright.base.errors import Error
from tilewright.base.forking import free_at_fork
from tilewright.runtime.drivers.cpu.code_pages import CodePages
from tilewright.runtime.drivers.cpu.elf import Block
from tilewright.runtime.hal import Executable
from tilewright.runtime.program import Binary

free_at_fork(llvm.ffi.lib._lock._lock)  # llvmlite holds it around every call.
_process = ctypes.CDLL(None)
_REQUEST_TILES = 158, 0x1023, 18
"""`arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA)`"""


def host_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    features = ",".join(f"+{feature}" for feature in sorted(host_features()))
    return target.create_target_machine(features=features, opt=1, reloc="pic", codemodel="small")


@cache
def host_features() -> frozenset[str]:
    """Those that this process may use. Linux wants to be asked for AMX's registers, and may refuse."""
    names = {name for name, present in llvm.get_host_cpu_features().items() if present}
    if "amx-tile" in names and _process.syscall(*map(ctypes.c_long, _REQUEST_TILES)):
        return frozenset(name for name in names if not name.startswith("amx"))
    return frozenset(names)


def check_runs_here(binary: Binary) -> None:
    advice = "compile it again with the target 'cpu' on this machine"
    host = llvm.get_process_triple()
    wanted, found = llvm.get_triple_parts(binary.architecture), llvm.get_triple_parts(host)
    if (binary.driver, wanted.Arch, wanted.ObjectFormat) != ("cpu", found.Arch, found.ObjectFormat):
        raise Error(f"the model was compiled for {binary.architecture}, but this CPU is {host}: {advice}")
    if missing := sorted(set(binary.features) - host_features()):
        raise Error(f"the model needs {', '.join(missing)}, which this CPU lacks: {advice}")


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
        return ctypes.addressof(ctypes.c_char.in_dll(_process, name))
    except ValueError:
        raise ValueError(f"{name!r} is not defined") from None
