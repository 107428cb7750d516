"""What is particular to the CPU driver: scratch, linking, the pool's life, and the thread count."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest
from support.onnx_models import make_model, node, random
from support.runtime_kernels import CPU_KERNELS, cpu_binary, slots

import tilewright as tw
from tilewright.base.errors import Error
from tilewright.runtime import drivers, memory
from tilewright.runtime.drivers.cpu import interpreter, native
from tilewright.runtime.hal import Sizes
from tilewright.runtime.program import Barrier, Dispatch
from tilewright.system import HOST

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def runner(threads, *commands):
    device = drivers.open_device("cpu", threads)
    recorded = device.record(device.load(cpu_binary(), CPU_KERNELS), commands, Sizes({}))
    return lambda *arrays: device.submit(recorded, [device.upload(array) for array in arrays]).wait()


@pytest.mark.parametrize("threads", [5, 1, 2])
def test_scratch_is_private_zeroed_for_each_dispatch_and_kept_within_it(threads):
    witness = Dispatch("witness", slots(0, 1), (2000, 1001), 100, scratch_bytes=1009)
    addresses, served = np.zeros((2, 100), np.int64)
    runner(threads, witness, Barrier(), witness)(addresses, served)
    distinct = np.unique(addresses)
    assert min(threads, 2) <= len(distinct) <= threads
    assert (distinct % 64 == 0).all() and (np.diff(distinct) >= 1009).all()
    for address in distinct:
        assert sorted(served[addresses == address]) == list(range((addresses == address).sum()))
    # The calling thread starts at the front of the first range, and goes up.
    assert served[:2].tolist() == [0, 1]


def test_dispatches_of_all_widths_from_several_callers_lose_no_workgroup():
    counts = np.random.default_rng(0).integers(0, 40, 500).tolist()
    expected = 30 * (np.arange(40)[:, None] < counts).sum(axis=1)

    def check(threads):
        run = runner(threads, *[Dispatch("count", slots(0), (), count) for count in counts])
        totals = np.zeros(40, np.int64)
        for _ in range(30):
            run(totals)
        np.testing.assert_array_equal(totals, expected)

    with ThreadPoolExecutor(3) as callers:
        list(callers.map(check, [2, 7, 3, 1, 4, 2]))


def test_more_workgroups_than_a_lane_can_count():
    count, total = native.MAX_UNITS + 2, np.zeros(1, np.int64)
    runner(2, Dispatch("count_late", slots(0), (count - 1000,), count))(total)
    assert total == 1000


def test_images_link_with_each_other_and_the_c_library():
    a, b, c = np.array([[7.5, -9.0], [2.0, 4.0], [np.nan, np.nan]])
    runner(1, Dispatch("remainder", slots(0, 1, 2), (), 2))(a, b, c)
    assert c.tolist() == [1.5, -1.0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"architecture": "riscv64-unknown-linux-gnu"}, "compiled for riscv64-unknown-linux-gnu, but"),
        ({"features": ("avx2", "neon")}, "needs .*(avx2|neon), which this CPU lacks"),
    ],
)
def test_code_for_another_cpu_is_refused(change, message):
    with pytest.raises(Error, match=message):
        drivers.open_device("cpu").load(replace(cpu_binary(), **change), [])


@pytest.mark.parametrize(
    ("triple", "pause"),
    [("x86_64-linux-gnu", "pause"), ("aarch64-linux-gnu", "isb"), ("arm64-apple-darwin", "isb")],
)
def test_the_pool_assembles_for_each_host(triple, pause):
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    module = llvm.parse_assembly(interpreter.build_module(triple))
    module.verify()
    assert pause in llvm.Target.from_triple(triple).create_target_machine().emit_assembly(module)


def test_devices_are_listed_with_reasons(monkeypatch):
    class Absent:
        def describe(self):
            raise Error("no card is fitted")

    monkeypatch.setitem(drivers.DRIVERS, "absent", Absent())
    found = {device.name: device for device in drivers.list_devices()}
    assert found["cpu"].available
    assert found["absent"] == drivers.DeviceInfo("absent", False, "no card is fitted")


@pytest.mark.parametrize(
    ("name", "threads", "message"),
    [("tpu", 1, "no driver for the device 'tpu'"), ("cpu:1", 1, "no device"), ("cpu", 10**6, "threads must")],
)
def test_a_device_that_cannot_be_opened_says_why(name, threads, message):
    with pytest.raises(Error, match=message):
        drivers.open_device(name, threads)


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000\n"}, 16),
        ("0::/a/b", {"a/b/cpu.max": "800000 100000\n", "a/cpu.max": "350000 100000\n"}, 3),
        ("0::/not/mounted", {"cpu.max": "50000 100000\n"}, 1),
        ("0::/", {"cpu.max": "9900000 100000\n"}, 16),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 16),
        ("1:cpu,x:/a", {"cpu,x/cpu.cfs_quota_us": "200000\n", "cpu,x/cpu.cfs_period_us": "100000\n"}, 2),
    ],
)
def test_control_groups_limit_the_threads(tmp_path, monkeypatch, membership, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {**files, "proc/self/cgroup": f"4:memory:/m\n{membership}\n"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert HOST.usable_cores(tmp_path) == expected


@pytest.mark.parametrize("nbytes", [1, 1000, 2**20, 5 * 2**20 + 1])
def test_allocations_are_aligned_and_zero(nbytes):
    block = memory.allocate(nbytes)
    assert (block.dtype, block.shape, block.ctypes.data % 64) == (np.uint8, (nbytes,), 0)
    assert block.flags.writeable and not block.any()


PRELUDE = """
import os, signal, sys, threading, time
import numpy as np
from support.runtime_kernels import *
from tilewright.runtime.model import Model

def check(model, count=200_000):
    ids = np.arange(count) % 10
    assert (model(ids)["flipped"] == TABLE[ids][::-1] + 1).all()

def thread_ids():
    return set(os.listdir("/proc/self/task"))

def check_forever(make_model):
    while True:
        check(make_model())

model = Model(lookup_program(), threads=3)
"""


def in_new_process(script):
    tests = str(Path(__file__).parents[1])
    source = f"import sys; sys.path.insert(0, {tests!r})\n{PRELUDE}{dedent(script)}"
    result = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr


@linux_only
def test_idle_workers_sleep_and_no_compiler_is_imported():
    in_new_process("""
        before = thread_ids()
        check(model)
        check(Model(lookup_program(), threads=2))
        workers = thread_ids() - before
        assert len(workers) == 2
        def states():
            return {open(f"/proc/self/task/{worker}/stat").read().split()[2] for worker in workers}
        while states() != {"S"}:
            time.sleep(0.01)
        check(model)
        assert not {"xdsl", "onnx"} & set(sys.modules)
    """)


@linux_only
def test_fork_and_exit_while_other_threads_run_and_load():
    in_new_process("""
        check(model)
        for make_model in (lambda: model, lambda: Model(lookup_program())):
            threading.Thread(target=check_forever, args=[make_model], daemon=True).start()
        for _ in range(15):
            time.sleep(0.005)
            if not (child := os.fork()):
                signal.alarm(60)
                check(model)
                check(Model(lookup_program(), threads=2))
                os._exit(len(thread_ids()) != 3)
            check(model)
            assert os.waitpid(child, 0)[1] == 0
    """)


@linux_only
def test_one_core_gives_one_thread_and_serves_more():
    in_new_process("""
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        before = thread_ids()
        check(Model(lookup_program()))
        assert thread_ids() == before
        for _ in range(20):
            check(model)
    """)


@linux_only
def test_dropping_a_model_frees_its_code_and_arena():
    in_new_process("""
        import gc
        def mapped_bytes():
            for _ in range(40):
                check(Model(lookup_program(), threads=1))
            totals = np.zeros(2)
            for span, mode, *_ in map(str.split, open("/proc/self/maps")):
                start, end = (int(edge, 16) for edge in span.split("-"))
                totals += (end - start) * np.array(["x" in mode, 1])
            return totals
        gc.disable()
        first = mapped_bytes()
        code, everything = mapped_bytes() - first
        assert code == 0 and everything < 16 << 20, (code, everything)
    """)


def test_a_model_planned_for_many_cores_runs_on_more_threads_than_a_worker_has_neighbours():
    x, w = random(64, 96), random(96, 4096)
    source = make_model([node("MatMul", "x w", "y")], {"x": x}, {"w": w})
    few, many = (tw.compile(source, f"cpu:x86-64{own}", threads=40) for own in ("", ", cores = 128"))
    assert many.program.commands[0].workgroups >= max(512, few.program.commands[0].workgroups)
    for _ in range(20):
        np.testing.assert_allclose(many(x)[0], x.astype(np.float64) @ w, atol=1e-4)
