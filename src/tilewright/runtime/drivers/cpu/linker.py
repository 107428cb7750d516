"""Link machine code into this process."""

import struct
from collections.abc import Iterable
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from tilewright.base.errors import Error
from tilewright.base.forking import free_at_fork
from tilewright.runtime.drivers.cpu.code_pages import CodePages, not_executable
from tilewright.runtime.drivers.cpu.elf import Block
from tilewright.runtime.hal import Executable
from tilewright.runtime.program import Binary
from tilewright.system import HOST

free_at_fork(llvm.ffi.lib._lock._lock)  # llvmlite holds it around every call.

KEEPS_X18 = "keeps-off-x18"
"""The source name of an Arm object that leaves that register to the system. Older ones use it."""


def host_triple() -> str:
    """Of the kernels that run here."""
    return HOST.triple(llvm.get_process_triple())


def host_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(host_triple())
    reserved = ["reserve-x18"] if host_triple().startswith("aarch64") else []
    features = ",".join(f"+{feature}" for feature in [*sorted(host_features()), *reserved])
    return target.create_target_machine(features=features, opt=1, reloc="pic", codemodel="small")


@cache
def host_features() -> frozenset[str]:
    """Those that this process may use."""
    try:
        detected = frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)
    except RuntimeError:  # LLVM knows no way to ask this system.
        detected = frozenset()
    return HOST.usable_features(detected)


def check_runs_here(binary: Binary) -> None:
    advice = "compile it again with the target 'cpu' on this machine"
    host = host_triple()
    wanted, found = llvm.get_triple_parts(binary.architecture), llvm.get_triple_parts(host)
    if (binary.driver, wanted.Arch, wanted.ObjectFormat) != ("cpu", found.Arch, found.ObjectFormat):
        raise Error(f"the model was compiled for {binary.architecture}, but this CPU is {host}: {advice}")
    if missing := sorted(set(binary.features) - host_features()):
        raise Error(f"the model needs {', '.join(missing)}, which this CPU lacks: {advice}")
    if (
        found.Arch == "aarch64"
        and HOST.reserves_x18
        and any(KEEPS_X18.encode() not in i for i in binary.images)
    ):
        raise Error(f"the model's code uses the register x18, which this system keeps for itself: {advice}")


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
