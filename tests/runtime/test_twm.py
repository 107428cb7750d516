import errno
import hashlib
import mmap
import os
import shutil
import threading
from dataclasses import fields, replace

import numpy as np
import pytest
import xxhash
from support.runtime_kernels import TABLE, N, add_program, lookup_program

from tilewright.base.errors import Error
from tilewright.base.signature import Requirement
from tilewright.base.symbolic import ceil_div, minimum, symbol
from tilewright.runtime import manifest, twm
from tilewright.runtime.model import Model, load
from tilewright.runtime.program import ALIGNMENT, Fill, Reference
from tilewright.system import huge_pages


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "mon modèle.twm"
    Model(lookup_program()).save(path)
    return path


def save_edited(monkeypatch, path, old, new):
    """A file whose checksums are right, as another version would have written it."""
    text, code = manifest.encode(lookup_program())
    assert old in text
    monkeypatch.setattr(manifest, "encode", lambda _: (text.replace(old, new), code))
    twm.save(lookup_program(), path)


def test_a_loaded_model_runs_and_may_be_saved_over_its_own_file(path):
    model = load(str(path), device="cpu", threads=2)
    model.save(path)
    Model(add_program()).save(path)
    np.testing.assert_array_equal(model(np.arange(10))["found"], TABLE)
    assert load(path)(np.array([1]), np.array([2]))["sum"] == 3


@pytest.mark.parametrize(
    "change",
    [
        lambda path: path.write_bytes(bytes(path.stat().st_size)),
        lambda path: shutil.copyfile(__file__, path),
        lambda path: os.truncate(path, 0),
        os.remove,
    ],
)
def test_a_loaded_model_needs_its_file_no_more(path, change):
    called, fresh = load(path), load(path)
    called(np.arange(10))
    change(path)
    for model in (called, fresh):
        np.testing.assert_array_equal(model(np.arange(10))["found"], TABLE)


@pytest.fixture
def weights(path):
    """Of several chunks, in the file at `path`."""
    weights = np.random.default_rng(0).integers(0, 256, 2 * twm.CHUNK + 192, np.uint8)
    twm.save(replace(lookup_program(), weights=weights), path)
    return weights


@pytest.mark.parametrize("threads", [1, 3])
def test_damage_anywhere_in_the_weights_is_noticed(path, weights, threads):
    np.testing.assert_array_equal(twm.load(path, threads).weights, weights)
    head = path.read_bytes()[: -weights.nbytes]
    first, second, rest = np.split(weights, [twm.CHUNK, 2 * twm.CHUNK])
    damaged = [np.concatenate([second, first, rest])]
    for place in (0, twm.CHUNK - 1, twm.CHUNK, -1):
        damaged.append(weights.copy())
        damaged[-1][place] ^= 1
    for each in damaged:
        path.write_bytes(head + each.tobytes())
        with pytest.raises(Error, match="weights' checksum"):
            twm.load(path, threads)


def test_the_checksum_of_the_weights_is_the_documented_one(path, weights):
    digests = b"".join(map(xxhash.xxh3_128_digest, np.split(weights, [2 << 20, 4 << 20])))
    assert path.read_bytes()[112:144] == hashlib.sha256(digests).digest()


def test_loading_needs_neither_threads_nor_whole_reads(path, weights, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    preadv = os.preadv
    monkeypatch.setattr(threading.Thread, "start", refuse)
    monkeypatch.setattr(os, "preadv", lambda file, parts, offset: preadv(file, [parts[0][:99999]], offset))
    np.testing.assert_array_equal(twm.load(path).weights, weights)


@pytest.mark.skipif(not hasattr(mmap, "MADV_HUGEPAGE"), reason="only Linux has huge pages")
@pytest.mark.parametrize(("huge_seconds", "gives_up"), [(0.0001, False), (0.015, True)])
def test_slow_huge_pages_are_given_up_during_the_load(path, weights, monkeypatch, huge_seconds, gives_up):
    advice, advise = [], huge_pages.advise
    monkeypatch.setattr(huge_pages, "_small_pages_seconds", lambda: 0.001)
    monkeypatch.setattr(huge_pages, "_seconds_to_clear", lambda *_: huge_seconds)
    monkeypatch.setattr(huge_pages, "advise", lambda block, kind: advice.append(kind) or advise(block, kind))
    np.testing.assert_array_equal(twm.load(path, 1).weights, weights)
    assert advice == [mmap.MADV_NOHUGEPAGE, huge_pages._POPULATE_WRITE] * gives_up + [mmap.MADV_HUGEPAGE]


def test_a_file_that_is_cut_while_it_is_read(path, weights, monkeypatch):
    allocate = twm.memory.allocate
    monkeypatch.setattr(twm.memory, "allocate", lambda size: os.truncate(path, twm.CHUNK) or allocate(size))
    with pytest.raises(Error, match="written to while it was read"):
        twm.load(path)


@pytest.mark.parametrize("weight_bytes", [0, 80, 2 * twm.CHUNK + 64])
def test_every_field_survives(path, weight_bytes):
    odd = symbol('a "b"\né', 1, N + 7)
    original = lookup_program()
    original = replace(
        original,
        inputs={"$": original.inputs["ids"], "\ud800": original.inputs["ids"]},
        requirements=(Requirement(minimum(odd, 5), ceil_div(N, 3) * odd - 2, "a reason"),),
        commands=(*original.commands, Fill(Reference(1, N % 4), 2**64 - 1, 8, odd)),
        weights=np.random.default_rng(0).integers(0, 256, weight_bytes, np.uint8),
    )
    twm.save(original, path)
    loaded = twm.load(path)
    for field in fields(original):
        if field.name != "weights":
            assert getattr(loaded, field.name) == getattr(original, field.name)
    assert list(loaded.inputs) == list(original.inputs)
    assert np.array_equal(loaded.weights, original.weights) and not loaded.weights.flags.writeable
    assert not weight_bytes or loaded.weights.ctypes.data % ALIGNMENT == 0


def test_a_field_that_an_old_file_lacks_gets_its_default(monkeypatch, path):
    save_edited(monkeypatch, path, b',"flops":0', b"")
    assert twm.load(path).commands == lookup_program().commands


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"flops"', b'"colour"', "field 'colour' of Dispatch, from a newer version"),
        (b'"Barrier"', b'"Loop"', "record 'Loop', from a newer version"),
        (b'"i64"', b'"i3"', "element type 'i3', from a newer version"),
        (b'"kernel":"gather",', b"", "damaged"),
        (b"{", b"[", "damaged"),
    ],
)
def test_a_manifest_that_is_not_understood(monkeypatch, path, old, new, message):
    save_edited(monkeypatch, path, old, new)
    with pytest.raises(Error, match=message):
        twm.load(path)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "empty"),
        (lambda data: data[:5], "truncated"),
        (lambda data: data[:50], "truncated"),
        (lambda data: data[:500], "truncated"),
        (lambda data: data[:-1], "truncated"),
        (lambda data: data + b"\n", "more bytes follow"),
        (lambda data: data.replace(b"embed", b"Embed"), "manifest's checksum"),
        (lambda data: data.replace(b"fmod", b"fmax"), "code's checksum"),
        (lambda data: data[:8] + b"\x63" + data[9:], "newer format 99"),
        (lambda data: b"\x08\x07onnx" * 100, "not a .twm file"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(path, damage, message):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(Error, match=f"modèle.twm': .*{message}"):
        twm.load(path)


def test_any_changed_header_byte_is_noticed(path):
    data = path.read_bytes()
    for place in range(twm.HEADER_BYTES):
        for bit in (1, 128):
            path.write_bytes(data[:place] + bytes([data[place] ^ bit]) + data[place + 1 :])
            with pytest.raises(Error):
                twm.load(path)


def test_paths_that_are_no_files(tmp_path):
    with pytest.raises(Error, match=r"absent\.twm': No such file"):
        twm.load(tmp_path / "absent.twm")
    with pytest.raises(Error, match="directory"):
        twm.load(tmp_path)
    with pytest.raises(Error, match="its folder does not exist"):
        twm.save(add_program(), tmp_path / "absent" / "a.twm")
    with pytest.raises(Error, match="it is a folder"):
        twm.save(add_program(), tmp_path)


def test_code_for_another_cpu_is_saved_but_refused_at_load(path):
    program = add_program()
    Model(replace(program, binary=replace(program.binary, features=("avx2", "neon")))).save(path)
    with pytest.raises(Error, match=r"modèle\.twm.*which this CPU lacks"):
        load(path)


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(OSError(errno.ENOSPC, "No space"), Error), (KeyboardInterrupt, KeyboardInterrupt)],
)
def test_a_failed_save_leaves_the_old_file_and_nothing_else(monkeypatch, path, failure, raised):
    def fail(_):
        raise failure

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(raised):
        twm.save(add_program(), path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_saving_keeps_links_and_permissions(path):
    link = path.with_name("link.twm")
    link.symlink_to(path)
    path.chmod(0o640)
    twm.save(add_program(), link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o640
    assert list(twm.load(path).inputs) == ["a", "b"]
