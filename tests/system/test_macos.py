"""What can be checked of macOS without a Mac: its code, and the choices made from `sysctl`."""

import mmap
import re

import llvmlite.binding as llvm
import pytest

from tilewright.base.errors import Error
from tilewright.runtime.drivers.cpu import interpreter, processor
from tilewright.runtime.drivers.cpu.elf import Block
from tilewright.runtime.program import Binary
from tilewright.targets.cpu import cpu_target
from tilewright.targets.llvm.backend import object_code, target_machine

MacOS = pytest.importorskip("tilewright.system.macos").MacOS

ARM = "aarch64-unknown-linux-gnu"
M1 = {
    "hw.optional.arm.FEAT_DotProd": 1,
    "hw.perflevel0.logicalcpu": 4,
    "hw.perflevel0.cpusperl2": 4,
    "hw.perflevel0.l2cachesize": 12 << 20,
}
CROWDED = "\n".join(
    [
        "define void @crowded(ptr %p) {",
        *(f"%v{n} = load volatile i64, ptr %p" for n in range(32)),
        *(f"store volatile i64 %v{n}, ptr %p" for n in range(32)),
        "ret void }",
    ]
)


@pytest.fixture
def mac(monkeypatch):
    def no_features():
        raise RuntimeError("failed to get host cpu features.")

    system = MacOS()
    system.number = lambda name: M1.get(name, 0)
    for module in ("runtime.drivers.cpu.processor", "processes.cores", "targets.cpu"):
        monkeypatch.setattr(f"tilewright.{module}.HOST", system)
    monkeypatch.setattr(llvm, "get_process_triple", lambda: "arm64-apple-darwin24.1.0")
    monkeypatch.setattr(llvm, "get_host_cpu_name", lambda: "apple-m1")
    monkeypatch.setattr(llvm, "get_host_cpu_features", no_features)
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    processor.host_features.cache_clear()
    yield system
    processor.host_features.cache_clear()


def test_the_target_follows_sysctl(mac):
    target = cpu_target("")
    assert (target.triple, target.family) == (ARM, "dotprod")
    assert (target.machine.cores, target.machine.l2_bytes) == (4, 3 << 20)


def test_an_intel_mac_keeps_what_llvm_detects(mac):
    assert mac.triple("x86_64-apple-darwin23.6.0") == "x86_64-unknown-linux-gnu"
    assert mac.usable_features(frozenset({"sse2", "avx2"})) == {"sse2", "avx2"}


def test_no_code_uses_x18_and_a_model_that_may_is_refused(mac):
    plain = llvm.Target.from_triple(ARM).create_target_machine()
    for machine, uses in [
        (plain, True),
        (target_machine(ARM, "", ""), False),
        (processor.host_machine(), False),
    ]:
        assert ("x18" in machine.emit_assembly(llvm.parse_assembly(CROWDED))) == uses
    new = object_code(CROWDED, target_machine(ARM, "", ""), unroll=False)
    processor.check_runs_here(Binary("cpu", ARM, ("neon",), (new,)))
    with pytest.raises(Error, match="uses the register x18"):
        processor.check_runs_here(
            Binary("cpu", ARM, (), (new, plain.emit_object(llvm.parse_assembly(CROWDED))))
        )


def test_the_pool_links_in_large_pages_with_posix_functions_alone(mac, monkeypatch):
    text, wanted = interpreter.build_module(ARM, mac.native_calls), set()
    assert re.search(r"call i64 @clock_gettime\(i64 8,", text)
    monkeypatch.setattr(mmap, "PAGESIZE", 16 << 10)
    block = Block([processor.host_machine().emit_object(llvm.parse_assembly(text))])
    block.linked(1 << 36, lambda name: wanted.add(name) or 1 << 40)
    assert block.code_bytes % (16 << 10) == 0
    threads = {f"pthread_{name}" for name in ("mutex_lock", "mutex_unlock", "cond_wait", "cond_signal")}
    assert wanted == {"clock_gettime", "memcpy", "sched_yield", "time", *threads}
