import os
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest

from tilewright import Error
from tilewright.tune.database import Database, Trial, read_winners

TRIAL = Trial("key", "avx2", "contract 8x8x8", {"rows": 8}, {"tile": 4}, seconds=1.25e-6)


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "tuning.db"
    with Database(path) as database:
        database.add(TRIAL)
        database.set_winner("key", {"tile": 4})
    return path


def python(script, *arguments):
    imports = "import os, sys; from tilewright.tune.database import *\n"
    return subprocess.Popen([sys.executable, "-c", imports + script, *map(str, arguments)])


def execute(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def test_runs_accumulate(path):
    failed = replace(TRIAL, sizes={"rows": 9}, seconds=None, failure="timed out")
    with Database(path) as database:
        database.add(failed)
        database.add(replace(TRIAL, key="other"))
        assert database.trials("key") == [TRIAL, failed]
        assert database.trials("key", {"rows": 9}) == [failed]
        assert database.trials("key", {}) == database.trials("unknown") == []


def test_winners_are_replaced_and_cleared(path):
    with Database(path) as database:
        database.set_winner("key", {"tile": 2})
        database.set_winner("other", {})
        assert read_winners(path) == {"key": {"tile": 2}, "other": {}}
        database.clear_winner("key")
        database.clear_winner("unknown")
        assert read_winners(path) == {"other": {}}
        assert database.trials("key") == [TRIAL]


def test_names_stay_text(path):
    name = "'); DROP TABLE trials; -- \"\0\n%s é"
    trial = Trial(name, name, name, {name: 1}, {name: 2}, failure=name)
    with Database(path) as database:
        database.add(trial)
        database.add(replace(trial, failure="caf\udce9"))
        assert database.trials(name) == [trial, replace(trial, failure="caf\\udce9")]


@pytest.mark.parametrize("name", ["a b", "a?mode=memory", "#a", "%41", "modèls", ":memory:", "file:a"])
def test_odd_names(tmp_path, monkeypatch, name):
    (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / name)
    with Database(name) as database:
        database.set_winner("key", {"tile": 1})
    assert os.listdir() == [name]
    assert read_winners(tmp_path / name / name) == {"key": {"tile": 1}}


def test_a_kill_keeps_finished_trials_and_undoes_an_unfinished_write(path):
    script = """
database = Database(sys.argv[1])
database.add(Trial("key", "", "", {}, {}, 2.0))
with database._transaction(writes=True) as connection:
    connection.execute("PRAGMA cache_size = 1")
    connection.execute("UPDATE winners SET knobs = zeroblob(1000000)")
    os.kill(os.getpid(), 9)"""
    assert python(script, path).wait() == -9
    assert path.with_name("tuning.db-journal").exists()
    assert read_winners(path) == {"key": {"tile": 4}}
    with Database(path) as database:
        assert [trial.seconds for trial in database.trials("key")] == [TRIAL.seconds, 2.0]


def test_processes_and_threads_create_and_share_one(tmp_path):
    path = tmp_path / "new.db"
    script = "for n in range(20): Database(sys.argv[1]).add(Trial('key', '', '', {}, {'n': n}, 1.0))"
    others = [python(script, path) for _ in range(3)]
    with Database(path) as database, ThreadPoolExecutor(2) as threads:
        list(threads.map(database.add, [replace(TRIAL, knobs={"n": n}) for n in range(20)]))
        assert [other.wait() for other in others] == [0] * 3
        assert sorted(trial.knobs["n"] for trial in database.trials("key")) == sorted([*range(20)] * 4)


def test_reading_creates_nothing(tmp_path):
    with pytest.raises(Error, match=r"missing\.db' does not exist"):
        read_winners(tmp_path / "missing.db")
    with pytest.raises(Error, match="its folder does not exist"):
        Database(tmp_path / "missing" / "tuning.db")
    with pytest.raises(Error, match="not a file"):
        Database(tmp_path)
    assert not os.listdir(tmp_path)


def test_an_empty_file_is_new_to_the_tuner_only(tmp_path):
    path = tmp_path / "empty.db"
    path.touch()
    with pytest.raises(Error, match="is empty"):
        read_winners(path)
    Database(path).close()
    assert read_winners(path) == {}


def test_a_read_only_database_can_be_read(path):
    path.chmod(0o444)
    path.parent.chmod(0o555)
    try:
        assert read_winners(path) == {"key": {"tile": 4}}
        if not os.access(path, os.W_OK):  # Modes do not bind root.
            with pytest.raises(Error, match=r"read-?only"):
                Database(path)
    finally:
        path.parent.chmod(0o755)


def foreign_with_a_log(path):
    other = path.with_name("other")
    with closing(sqlite3.connect(other)) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE notes (text)")
        shutil.copy(other, path)
        shutil.copy(f"{other}-wal", f"{path}-wal")


def overwrite_a_page(path):
    data = bytearray(path.read_bytes())
    data[4096:8192] = b"\xff" * 4096
    path.write_bytes(data)


@pytest.mark.parametrize("opener", [Database, read_winners])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_text("x"), "not a tuning database"),
        (lambda path: os.truncate(path, 50), "damaged"),
        (lambda path: os.truncate(path, 8192), "damaged"),
        (lambda path: os.truncate(path, path.stat().st_size - 1), "damaged"),
        (overwrite_a_page, "damaged"),
        (lambda path: execute(path, "DROP TABLE trials"), "damaged"),
        (lambda path: execute(path, "UPDATE winners SET knobs = '{\"tile\": 1.5}'"), "damaged"),
        (lambda path: execute(path, "PRAGMA user_version = 2"), "version 2.*upgrade"),
        (foreign_with_a_log, "another program's"),
    ],
)
def test_a_bad_file_is_named_and_left_untouched(path, opener, spoil, message):
    spoil(path)
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    with pytest.raises(Error, match=rf"tuning\.db' .*{message}"):
        opener(path)
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before


def test_importing_it_is_light():
    assert python("sys.exit(bool({'xgboost', 'ray', 'xdsl', 'onnx'} & set(sys.modules)))").wait() == 0
