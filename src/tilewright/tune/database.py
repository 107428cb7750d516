"""The tuning database: every trial, and each task's confirmed winner. See docs/formats.md."""

import json
import os
import sqlite3
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tilewright.base.errors import Error
from tilewright.files.git_lfs import refuse_lfs_pointer
from tilewright.processes.forking import free_at_fork

VERSION = 1
APPLICATION_ID = int.from_bytes(b"TWDB", "big")
LOCK_WAIT_SECONDS = 30.0

_SQLITE_MAGIC = b"SQLite format 3\0"
_HEADER_BYTES = 100
_SCHEMA = (
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {VERSION}",
    """CREATE TABLE trials (
        id INTEGER PRIMARY KEY, key TEXT NOT NULL, target_id TEXT NOT NULL, description TEXT NOT NULL,
        sizes TEXT NOT NULL, knobs TEXT NOT NULL, seconds REAL, failure TEXT,
        CHECK ((seconds IS NULL) != (failure IS NULL)))""",
    "CREATE INDEX trials_by_key ON trials (key)",
    "CREATE TABLE winners (key TEXT PRIMARY KEY NOT NULL, knobs TEXT NOT NULL)",
)

_ONE_THREAD = free_at_fork(threading.RLock())
"""Closing a file drops all of a process's POSIX locks on it, so no transaction may overlap a header read."""


@dataclass(frozen=True)
class Trial:
    """One schedule, tried at `sizes`. Exactly one of `seconds` and `failure` is set."""

    key: str
    target_id: str
    description: str
    sizes: Mapping[str, int]
    knobs: Mapping[str, int]
    seconds: float | None = None
    failure: str | None = None


class Database:
    """Every change is committed before its method returns. Threads and processes may share a file."""

    def __init__(self, path: str | os.PathLike[str], *, create: bool = True) -> None:
        """With `create`, the file is made if it is missing or empty, and must be writable."""
        self.path = Path(path)
        with _ONE_THREAD, self._explaining():
            self._check_header(create)
            # SQLite opens a protected file read-only under "rw" too; "ro" could not undo a killed writer.
            self._connection = sqlite3.connect(
                f"{self.path.absolute().as_uri()}?mode={'rwc' if create else 'rw'}",
                uri=True,
                timeout=LOCK_WAIT_SECONDS,
                isolation_level=None,
                check_same_thread=False,
            )
        try:
            self._check_contents(create)
        except BaseException:
            self.close()
            raise

    def add(self, trial: Trial) -> None:
        if (trial.seconds is None) == (trial.failure is None):
            raise ValueError("a trial has either a time or a failure")
        row = (
            trial.key,
            trial.target_id,
            _storable(trial.description),
            _encode(trial.sizes),
            _encode(trial.knobs),
            trial.seconds,
            trial.failure and _storable(trial.failure),
        )
        with self._transaction(writes=True) as connection:
            connection.execute(
                "INSERT INTO trials (key, target_id, description, sizes, knobs, seconds, failure)"
                " VALUES (?, ?, ?, ?, ?, ?, ?)",
                row,
            )

    def trials(self, key: str, sizes: Mapping[str, int] | None = None) -> list[Trial]:
        """Oldest first. Times compare only at equal sizes, so `sizes` keeps those that were tried at them."""
        with self._transaction() as connection:
            rows = connection.execute(
                "SELECT target_id, description, sizes, knobs, seconds, failure"
                " FROM trials WHERE key = ? ORDER BY id",
                (key,),
            ).fetchall()
        trials = [
            Trial(key, target_id, description, self._decode(tried_at), self._decode(knobs), seconds, failure)
            for target_id, description, tried_at, knobs, seconds, failure in rows
        ]
        return [trial for trial in trials if sizes is None or trial.sizes == sizes]

    def set_winner(self, key: str, knobs: Mapping[str, int]) -> None:
        with self._transaction(writes=True) as connection:
            connection.execute("REPLACE INTO winners (key, knobs) VALUES (?, ?)", (key, _encode(knobs)))

    def clear_winner(self, key: str) -> None:
        with self._transaction(writes=True) as connection:
            connection.execute("DELETE FROM winners WHERE key = ?", (key,))

    def winners(self) -> dict[str, dict[str, int]]:
        with self._transaction() as connection:
            rows = connection.execute("SELECT key, knobs FROM winners").fetchall()
        return {key: self._decode(knobs) for key, knobs in rows}

    def close(self) -> None:
        with _ONE_THREAD:
            self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check_header(self, create: bool) -> None:
        """Comes before SQLite sees the file, because it would fold another program's log into it."""
        if not self.path.exists():
            if not create:
                raise Error(f"tuning database '{self.path}' does not exist: `tilewright tune` makes one")
            if not self.path.parent.is_dir():
                raise Error(f"cannot create tuning database '{self.path}': its folder does not exist")
            return
        if not self.path.is_file():
            raise Error(f"'{self.path}' is not a file, so it cannot be a tuning database")
        with self.path.open("rb") as file:
            header = file.read(_HEADER_BYTES)
        if not header:
            return
        if not header.startswith(_SQLITE_MAGIC):
            refuse_lfs_pointer(self.path)
            raise Error(f"'{self.path}' is not a tuning database, or is damaged: name another file")
        if len(header) < _HEADER_BYTES:
            raise self._damaged("it is truncated")
        version, application = (int.from_bytes(header[at : at + 4], "big") for at in (60, 68))
        if application != APPLICATION_ID:
            raise Error(f"'{self.path}' is another program's database: name another file")
        if version > VERSION:
            raise Error(
                f"tuning database '{self.path}' has format version {version}, and this Tilewright reads"
                f" up to {VERSION}: upgrade Tilewright"
            )

    def _check_contents(self, create: bool) -> None:
        with self._transaction(writes=create) as connection:
            if connection.execute("PRAGMA application_id").fetchone() == (0,):
                if not create:
                    raise Error(f"tuning database '{self.path}' is empty: `tilewright tune` fills it")
                for statement in _SCHEMA:
                    connection.execute(statement)
            if connection.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
                raise self._damaged("it fails SQLite's integrity check")
            if self.path.stat().st_size % connection.execute("PRAGMA page_size").fetchone()[0]:
                raise self._damaged("it ends in the middle of a page")
            tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
            if not {"trials", "winners"} <= tables:
                raise self._damaged("a table is missing")
        self.winners()
        if create and not (os.access(self.path, os.W_OK) and os.access(self.path.resolve().parent, os.W_OK)):
            raise Error(f"cannot write to tuning database '{self.path}': it or its folder is read-only")

    @contextmanager
    def _transaction(self, writes: bool = False) -> Iterator[sqlite3.Connection]:
        """A writer takes its lock first: SQLite does not wait for one that is upgraded from reading."""
        with _ONE_THREAD, self._explaining(), self._connection as connection:
            connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            yield connection

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Error(f"cannot use tuning database '{self.path}': {error.strerror}") from error
        except sqlite3.OperationalError as error:
            raise Error(f"cannot use tuning database '{self.path}': {error}") from error
        except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
            raise
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            raise self._damaged(str(error)) from error

    def _decode(self, text: str) -> dict[str, int]:
        try:
            numbers = json.loads(text)
        except (TypeError, ValueError, RecursionError):
            numbers = None
        if not isinstance(numbers, dict) or any(type(number) is not int for number in numbers.values()):
            raise self._damaged("a record cannot be read")
        return numbers

    def _damaged(self, cause: str) -> Error:
        return Error(f"tuning database '{self.path}' is damaged ({cause}): restore it, or name another file")


def read_winners(path: str | os.PathLike[str] | None) -> dict[str, dict[str, int]]:
    """What `Settings.tuning` holds for the database at `path`, which must exist."""
    if path is None:
        return {}
    with Database(path, create=False) as database:
        return database.winners()


def _encode(numbers: Mapping[str, int]) -> str:
    return json.dumps({name: int(number) for name, number in numbers.items()}, sort_keys=True)


def _storable(text: str) -> str:
    """A file name that is not UTF-8 reaches a message as lone surrogates, which SQLite refuses."""
    return text.encode(errors="backslashreplace").decode()
