"""The interface to the system that the tests run on. These also run under Wine."""

import ctypes
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tilewright.base.errors import Error
from tilewright.files.atomic_file import replacing
from tilewright.files.cache_folder import cache_folder
from tilewright.runtime import hal
from tilewright.runtime.drivers import open_device
from tilewright.runtime.drivers.cpu.processor import host_machine, host_triple
from tilewright.runtime.memory import allocate
from tilewright.runtime.program import Binary, Dispatch, Reference
from tilewright.system import HOST
from tilewright.targets.llvm.backend import object_code

on_windows = pytest.mark.skipif(sys.platform != "win32", reason="for Windows")

DEEP_KERNEL = """
declare float @fmodf(float, float)
declare ptr @memset(ptr, i32, i64)
define void @deep(ptr %bindings, ptr %dims, i64 %workgroup, ptr %scratch, ptr %status) nounwind {
  %frame = alloca [200000 x i8], align 64
  call ptr @memset(ptr %frame, i32 65, i64 4) nobuiltin
  %twelve = load volatile float, ptr %frame
  %rest = call float @fmodf(float %twelve, float 5.0) nobuiltin
  %results = load ptr, ptr %bindings
  %result = getelementptr float, ptr %results, i64 %workgroup
  store float %rest, ptr %result
  ret void
}
"""


def test_a_kernel_with_a_deep_frame_calls_the_c_library_on_a_new_stack():
    device, results = open_device("cpu", 2), allocate(4 * 100_000).view("float32")
    image = object_code(DEEP_KERNEL, host_machine(), unroll=False)
    library = device.load(Binary("cpu", host_triple(), (), (image,)), ["deep"])
    commands = device.record(library, [Dispatch("deep", (Reference(0, 0),), (), len(results))], hal.Sizes({}))
    with ThreadPoolExecutor(1) as thread:
        thread.submit(device.submit, commands, [device.upload(results)]).result().wait()
    assert set(results.tolist()) == {ctypes.c_float.from_buffer_copy(b"AAAA").value % 5}


def test_the_machine_is_described(monkeypatch):
    monkeypatch.delenv("TILEWRIGHT_CACHE")
    assert 1 <= HOST.usable_cores() <= os.cpu_count()
    assert 1 << 20 < HOST.peak_memory_bytes() < HOST.memory_bytes()
    assert (level2 := HOST.level2_bytes()) is None or 64 << 10 <= level2 <= 64 << 20
    assert cache_folder().is_absolute() and "tilewright" in cache_folder().parts
    assert HOST.find_function("no_such_function") is None


def test_reads_at_an_offset_end_with_the_file(tmp_path):
    (tmp_path / "file").write_bytes(b"ab\r\n\x1acd")
    with (tmp_path / "file").open("rb") as file:
        assert HOST.read_at(file, part := memoryview(bytearray(9)), 2) == 5 and part[:5] == b"\r\n\x1acd"
        assert HOST.read_at(file, part, 7) == HOST.read_at(file, part, 1 << 32) == 0


def test_a_folder_that_anyone_may_write_is_not_private(tmp_path):
    (folder := tmp_path / "cache").mkdir(0o700)
    assert HOST.is_private(folder, folder.stat())
    if sys.platform == "win32":
        from tilewright.system.windows_api import Word, call

        convert, descriptor = "advapi32.ConvertStringSecurityDescriptorToSecurityDescriptorW", Word()
        call(convert, "D:(A;;FA;;;WD)", 1, ctypes.byref(descriptor), None)
        call("advapi32.SetFileSecurityW", str(folder), 4, descriptor)
    else:
        folder.chmod(0o777)
    assert not HOST.is_private(folder, folder.stat())


@on_windows
def test_a_file_that_stays_open_is_left_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("tilewright.system.windows.REPLACE_SECONDS", 0.1)
    (path := tmp_path / "m").write_bytes(b"old")
    with path.open("rb"), pytest.raises(Error, match="a program has it open"), replacing(path) as file:
        file.write(b"new")
    assert os.listdir(tmp_path) == ["m"] and path.read_bytes() == b"old"


@on_windows
def test_output_to_a_pipe_is_utf8():
    result = subprocess.run([sys.executable, "-m", "tilewright", "run", "模型.twm"], capture_output=True)
    assert "'模型.twm'" in result.stderr.decode()
