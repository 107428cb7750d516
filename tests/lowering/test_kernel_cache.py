import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.graphs import GPU_TARGETS
from support.kernel_models import attention, layer_norm, product
from support.onnx_models import f32, make_model, node, random

import tilewright as tw
from tilewright.lowering import build_kernels
from tilewright.lowering import kernel_cache as cache
from tilewright.lowering.generate_kernels import Kernel


def cached(description, make):
    return cache.stored(description) or cache.keep(description, make)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(tmp_path / "my cäche"))
    return tmp_path / "my cäche"


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


@pytest.mark.parametrize(("target", "device"), [("cpu", None), ("cuda:sm_80", GPU_TARGETS["cuda:sm_80"])])
def test_equal_kernels_are_not_generated_again(target, device, monkeypatch):
    runs, generate, x = [], Kernel.generate, random(37)
    monkeypatch.setattr(Kernel, "generate", lambda *a: runs.append(1) or generate(*a))
    for factor, total in [(2, 1), (2, 1), (3, 2), (2, 2)]:
        source = make_model([node("Mul", "x c", "y")], {"x": x}, {"c": f32(factor)})
        np.testing.assert_array_equal(tw.compile(source, target, device=device)(x)[0], factor * x)
        assert len(runs) == total


def test_a_warm_cache_generates_no_kernel_and_no_function(monkeypatch):
    functions, generate = [], build_kernels.generate_function
    monkeypatch.setattr(build_kernels, "generate_function", lambda *a: functions.append(a) or generate(*a))
    sources = product(), attention(), layer_norm()
    cold = [tw.compile(source).program for source in sources]
    assert functions
    monkeypatch.setattr(Kernel, "generate", lambda *_: pytest.fail("a kernel was generated"))
    monkeypatch.setattr(
        build_kernels, "generate_function", lambda *_: pytest.fail("a function was generated")
    )
    for source, first in zip(sources, cold, strict=True):
        again = tw.compile(source).program
        assert (again.binary, again.kernels, again.commands) == (first.binary, first.kernels, first.commands)


def test_the_target_is_part_of_the_key(folder):
    source = make_model([node("Relu", "x", "y")], {"x": random(37)})
    for target in ("cuda:sm_80", "cuda:sm_86"):
        assert target[5:].encode() in tw.compile(source, target).program.binary.images[0]
    assert len(entries(folder)) == 2


def test_another_compiler_misses(monkeypatch):
    cached(["a"], lambda: b"old")
    monkeypatch.setattr(cache, "compiler_version", lambda: "edited")
    assert cached(["a"], lambda: b"new") == b"new"


@pytest.mark.parametrize(
    "damage", [lambda e: b"", lambda e: e[:32], lambda e: e[:-1], lambda e: e[:-1] + b"!"]
)
def test_a_damaged_entry_is_replaced(folder, damage):
    cached(["a"], lambda: b"code")
    (entry,) = entries(folder)
    entry.write_bytes(damage(entry.read_bytes()))
    assert cached(["a"], lambda: b"again") == b"again"
    assert cached(["a"], lambda: b"never") == b"again"


def test_the_least_recently_used_go_first_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setattr(cache, "SHARDS", 1)
    monkeypatch.setattr(cache, "SHARD_BYTES", 3 * cache.BLOCK_BYTES)
    for name in "abcad":
        for path in entries(folder):
            os.utime(path, (0, path.stat().st_mtime - 10))
        cached([name], name.encode)
        (folder / "kernels" / "00" / "notes").touch()
    cached(["huge"], lambda: bytes(4 * cache.BLOCK_BYTES))
    assert len(entries(folder)) == 4
    assert [cached([name], lambda: b"-") for name in "acdb"] == [b"a", b"c", b"d", b"-"]


def test_a_folder_that_cannot_be_written_is_harmless(folder):
    folder.write_text("a file is in the way, which stops root too")
    assert [cached(["a"], lambda n=n: n) for n in (b"1", b"2")] == [b"1", b"2"]


@pytest.mark.parametrize(
    ("ours", "xdg", "expected"),
    [
        (" OFF", "/x", None),
        ("~/k", "/x", "/home/me/k"),
        ("", "/x", "/x/tilewright"),
        ("", "relative", "/home/me/.cache/tilewright"),
    ],
)
def test_where_it_is(monkeypatch, ours, xdg, expected):
    for name, value in {"TILEWRIGHT_CACHE": ours, "XDG_CACHE_HOME": xdg, "HOME": "/home/me"}.items():
        monkeypatch.setenv(name, value)
    assert cache.cache_folder() == (expected and Path(expected))


def test_a_user_without_a_home_has_no_cache(monkeypatch):
    for name in ("TILEWRIGHT_CACHE", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    assert cache.cache_folder() is None


def test_processes_write_read_and_evict_at_once():
    script = """
from tilewright.lowering import kernel_cache as cache
cache.SHARDS, cache.SHARD_BYTES = 1, 50_000
for step in range(1000):
    code = bytes([step * step % 13]) * 10_000
    assert (cache.stored([code[0]]) or cache.keep([code[0]], lambda: code)) == code
"""
    workers = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(2)]
    assert [worker.wait() for worker in workers] == [0, 0]


@pytest.mark.parametrize("bit", [0o020, 0o002])
@pytest.mark.parametrize("level", [0, 1, 3], ids=["entry", "shard", "folder"])
def test_what_others_can_write_is_not_run(folder, level, bit):
    usual = os.umask(0)
    try:
        cached(["a"], lambda: b"stored")
    finally:
        os.umask(usual)
    assert cached(["a"], lambda: b"fresh") == b"stored"
    (entry,) = entries(folder)
    assert not any(path.stat().st_mode & 0o077 for path in (folder, *folder.rglob("*")))
    opened = [entry, *entry.parents][level]
    opened.chmod(opened.stat().st_mode | bit)
    assert cached(["a"], lambda: b"fresh") == b"fresh"
