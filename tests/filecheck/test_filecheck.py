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

FOLDER = Path(__file__).parent
PROGRAMS = {"tilewright": lambda words: main(words[1:]), "filecheck": filecheck.main.main}


@pytest.mark.parametrize("path", sorted(FOLDER.rglob("*.mlir")), ids=lambda p: str(p.relative_to(FOLDER)))
def test_file(path, capsys, monkeypatch):
    lines = re.findall(r"^// RUN: (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
    assert lines, "the file has no RUN line"
    for line in lines:
        words, piped = [word.replace("%s", str(path)) for word in shlex.split(line)], ""
        for command in [list(group) for is_bar, group in groupby(words, "|".__eq__) if not is_bar]:
            monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(piped.encode())))
            with pytest.raises(SystemExit) as exit:
                PROGRAMS[command[0].lower()](command)
            out, err = capsys.readouterr()
            if exit.value.code:
                pytest.fail(f"{line}\n{out}{err}\nThe command's input:\n{piped}", pytrace=False)
            piped = out
