import os
import subprocess
import sys

import pytest

from tilewright.files import atomic_file
from tilewright.system import HOST


def test_a_killed_writer_leaves_only_the_old_file(tmp_path):
    if not (probe := HOST.nameless_file(tmp_path)):
        pytest.skip("this file system has no O_TMPFILE")
    probe.close()
    (tmp_path / "m").write_bytes(b"old")
    script = """
import os
from tilewright.files.atomic_file import replacing
with replacing("m") as file:
    file.write(bytes(100_000))
    os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == -9
    assert os.listdir(tmp_path) == ["m"] and (tmp_path / "m").read_bytes() == b"old"


def test_a_file_system_without_nameless_files(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "O_TMPFILE", 0)
    with atomic_file.replacing(tmp_path / "m") as file:
        file.write(b"new")
    assert os.listdir(tmp_path) == ["m"] and (tmp_path / "m").read_bytes() == b"new"
