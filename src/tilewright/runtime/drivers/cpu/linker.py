"""Link machine code into this process."""

import os
from collections.abc import Iterable
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from tilewright.base.errors import Error
from tilewright.runtime.hal import Executable
from tilewright.runtime.program import Binary

# llvmlite holds one lock around every call. A child must not inherit it from a thread that it lacks.
_llvm_lock = llvm.ffi.lib._lock._lock
os.register_at_fork(
    before=_llvm_lock.acquire, after_in_parent=_llvm_lock.release, after_in_child=_llvm_lock.release
)


def host_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    features = ",".join(f"+{feature}" for feature in sorted(_host_features()))
    return target.create_target_machine(features=features, opt=1, reloc="pic", codemodel="small")


@cache
def _host_features() -> frozenset[str]:
    return frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)


def check_runs_here(binary: Binary) -> None:
    advice = "compile it again with the target 'cpu' on this machine"
    host = llvm.get_process_triple()
    wanted, found = llvm.get_triple_parts(binary.architecture), llvm.get_triple_parts(host)
    if (binary.driver, wanted.Arch, wanted.ObjectFormat) != ("cpu", found.Arch, found.ObjectFormat):
        raise Error(f"the model was compiled for {binary.architecture}, but this CPU is {host}: {advice}")
    if missing := sorted(set(binary.features) - _host_features()):
        raise Error(f"the model needs {', '.join(missing)}, which this CPU lacks: {advice}")


class Library(Executable):
    """Objects that are linked with each other and the C library. Its addresses die with it."""

    def __init__(self, images: Iterable[bytes], symbols: Iterable[str]) -> None:
        self.addresses: dict[str, int] = {}
        names = set(symbols)
        if not names:
            return
        builder = llvm.JITLibraryBuilder().add_current_process()
        for image in images:
            builder.add_object_img(image)
        for name in names:
            builder.export_symbol(name)
        # An engine frees code only when it is destroyed, so each library has its own.
        engine = llvm.create_lljit_compiler(host_machine(), use_jit_link=True)
        try:
            self._tracker = builder.link(engine, "kernels")
        except RuntimeError as failure:
            raise Error(f"cannot link the model's kernels: {str(failure).strip()}") from None
        self.addresses = {name: self._tracker[name] for name in names}

    def keep_forever(self) -> None:
        """For code that threads may still be running while the interpreter shuts down."""
        self._tracker.detach()
