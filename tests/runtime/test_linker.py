"""Our own linker, on both architectures, and in processes that restrict executable memory."""

import ctypes
import gc
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm
import onnx
import pytest
from support.exports import command, needs
from support.onnx_models import make_model, node, random

from tilewright.base.errors import Error
from tilewright.runtime.drivers.cpu import interpreter
from tilewright.runtime.drivers.cpu.elf import Block
from tilewright.runtime.drivers.cpu.linker import Library
from tilewright.system import HOST
from tilewright.targets.llvm.backend import target_machine

ARM = "aarch64-unknown-linux-gnu"
CALLER = """
@padding = hidden constant [5000 x i8] zeroinitializer
@byte = hidden constant i8 1
@short = hidden constant i16 20
@word = hidden constant i32 300
@long = hidden constant i64 4000
@pair = hidden constant <2 x i64> <i64 0, i64 50000>
@pointer = hidden constant ptr @shared
@calls = internal global i64 0
@shared = external global i64
declare i64 @magnitude(i64)
define i64 @total(i64 %x) nounwind nobuiltin {
  %b = load volatile i8, ptr @byte
  %s = load volatile i16, ptr @short
  %w = load volatile i32, ptr @word
  %l = load volatile i64, ptr @long
  %v = load volatile <2 x i64>, ptr @pair
  %p = load volatile ptr, ptr @pointer
  %t1 = zext i8 %b to i64
  %t2 = zext i16 %s to i64
  %t3 = zext i32 %w to i64
  %t4 = extractelement <2 x i64> %v, i32 1
  %t5 = load volatile i64, ptr %p
  %t6 = load volatile i64, ptr @shared
  %t7 = call i64 @magnitude(i64 %x)
  %t8 = atomicrmw add ptr @calls, i64 1 monotonic
  %s0 = add i64 %l, 0
"""
CALLER += "".join(f"%s{n} = add i64 %s{n - 1}, %t{n}\n" for n in range(1, 9)) + "ret i64 %s8 }"
CALLEE = """
@shared = global i64 300000
declare i64 @labs(i64)
define i64 @magnitude(i64 %x) {
  %y = tail call i64 @labs(i64 %x) nobuiltin
  ret i64 %y
}
"""
LOADER = """
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
int main(int count, char **arguments) {
    if (count == 1) return printf("%ld", (long)labs) < 0;
    int all = PROT_READ | PROT_WRITE | PROT_EXEC;
    char *base = mmap((void *)(1L << 36), 1 << 20, all, MAP_PRIVATE | MAP_FIXED, open("block", O_RDONLY), 0);
    long (*total)(long) = (long (*)(long))(base + atol(arguments[1]));
    for (int n = 0; n < 2; n++) printf("%ld ", total(-7000000));
}
"""


def objects(triple, *texts):
    return [target_machine(triple, "", "").emit_object(llvm.parse_assembly(text)) for text in texts]


@pytest.fixture(scope="module")
def images():
    return objects(llvm.get_process_triple(), CALLER, CALLEE)


def test_constants_data_and_calls_are_linked(images):
    library = Library(images, ["total"])
    total = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(library.addresses["total"])
    assert [total(-7000000), total(-7000000)] == [7654321, 7654322]


@needs("qemu-aarch64", "aarch64-linux-gnu-gcc")
def test_arm_code_is_linked(tmp_path):
    (tmp_path / "loader.c").write_text(LOADER)
    command("aarch64-linux-gnu-gcc", "-static", "loader.c", "-o", "loader", cwd=tmp_path)
    labs = int(command("qemu-aarch64", "./loader", cwd=tmp_path).stdout)
    block = Block(objects(ARM, CALLER, CALLEE, interpreter.build_module(ARM)))
    (tmp_path / "block").write_bytes(block.linked(1 << 36, lambda name: labs * (name == "labs")))
    result = command("qemu-aarch64", "./loader", block.exports["total"], cwd=tmp_path)
    assert result.stdout.split() == ["7654321", "7654322"]


def test_what_cannot_be_linked_is_named(images):
    for broken, symbol, message in [
        (images, "absent", "'absent' is not defined"),
        (images[:1], "total", "'(shared|magnitude)' is not defined"),
        ([images[0][:-70], images[1]], "total", "damaged"),
        ([b"text"], "total", "not ELF"),
    ]:
        with pytest.raises(Error, match=f"cannot link the model's kernels: .*{message}"):
            Library(broken, [symbol])


def test_code_is_not_writable_and_goes_with_its_library(images):
    def permissions(address):
        for line in Path("/proc/self/maps").read_text().splitlines():
            start, end = (int(each, 16) for each in line.split()[0].split("-"))
            if start <= address < end:
                return line.split()[1]

    library = Library(images, ["total"])
    address = library.addresses["total"]
    assert permissions(address) == "r-xp"
    del library
    gc.collect()
    assert permissions(address) != "r-xp"


def test_a_model_compiles_and_runs_where_pages_may_not_become_executable(tmp_path):
    onnx.save(make_model([node("Exp", "x", "y")], {"x": random(100_000)}), tmp_path / "m.onnx")
    script = """
import ctypes, sys
if ctypes.CDLL(None).prctl(65, *map(ctypes.c_long, (1, 0, 0, 0))):
    sys.exit(77)
import numpy as np, tilewright as tw
x = np.linspace(-3, 3, 100_000, dtype=np.float32)
np.testing.assert_allclose(tw.compile("m.onnx", threads=2)(x)[0], np.exp(x), rtol=1e-5)
assert "memfd:tilewright" in open("/proc/self/maps").read()
"""
    status = subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode
    if status == 77:
        pytest.skip("PR_SET_MDWE needs Linux 6.3")
    assert status == 0


def test_no_executable_memory_at_all_is_an_error(images, monkeypatch):
    for name in ("mprotect", "memfd_create"):
        monkeypatch.setattr(HOST.libc, name, lambda *_: -1)
    with pytest.raises(Error, match="may not map executable memory"):
        Library(images, ["total"])
