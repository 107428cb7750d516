"""This machine's processor as LLVM sees it, and which code it can run."""

from functools import cache
from typing import Any

import llvmlite.binding as llvm

from tilewright.base.errors import Error
from tilewright.processes.forking import free_at_fork
from tilewright.runtime.program import Binary
from tilewright.system import HOST

free_at_fork(llvm.ffi.lib._lock._lock)  # llvmlite holds it around every call.

KEEPS_X18 = "keeps-off-x18"
"""The source name of an Arm object that leaves that register to the system. In version 1 none does."""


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
