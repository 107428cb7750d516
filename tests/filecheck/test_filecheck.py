"""Runs the `// RUN:` lines of every .mlir file below this folder, in this process.

A line is a pipe of `tilewright ..` and `filecheck ..` commands, in which `%s` is the file.
"""

import io
import re
import shlex
from itertools import groupby
from pathlib import Path

import filecheck.main
import pytest

from tilewright.cli import main
from tilewright.cli.passes import all_passes

FOLDER = Path(__file__).parent
PROGRAMS = {"tilewright": lambda words: main(words[1:]), "filecheck": filecheck.main.main}


def runs(path):
    return re.findall(r"^// RUN: (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)


def failure(path, line, capsys, monkeypatch):
    words, piped = [word.replace("%s", str(path)) for word in shlex.split(line)], ""
    for command in [list(group) for is_bar, group in groupby(words, "|".__eq__) if not is_bar]:
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(piped.encode())))
        with pytest.raises(SystemExit) as exit:
            PROGRAMS[command[0].lower()](command)
        out, err = capsys.readouterr()
        if exit.value.code:
            return f"{line}\n{out}{err}\nThe command's input:\n{piped}"
        piped = out
    return None


@pytest.mark.parametrize("path", sorted(FOLDER.rglob("*.mlir")), ids=lambda p: str(p.relative_to(FOLDER)))
def test_file(path, capsys, monkeypatch):
    assert runs(path), "the file has no RUN line"
    for line in runs(path):
        if message := failure(path, line, capsys, monkeypatch):
            pytest.fail(message, pytrace=False)


@pytest.mark.parametrize("name", all_passes())
def test_each_pass_has_a_check_that_fails_if_it_does_nothing(name, capsys, monkeypatch):
    """Only a line that ends with the pass counts, since a later one might just refuse to run."""
    last = re.compile(rf"""[ ,"']{name}(\{{[^}}]*\}})?["']? (--\S+ )*\| .*filecheck""")
    lines = [
        (path, line) for path in sorted(FOLDER.rglob("*.mlir")) for line in runs(path) if last.search(line)
    ]
    monkeypatch.setattr(all_passes()[name], "apply", lambda *_: None)
    assert any(failure(path, line, capsys, monkeypatch) for path, line in lines)
