from pathlib import Path

import pytest

import tilewright as tw
from tilewright import compiler, specializing
from tilewright.tune.database import Database

WINNERS = {"some kernel": {"tile": 4}}
COMMANDS = ["compile -o out.twm", "run", "bench --seconds 0.01", "profile --seconds 0.01", "explain"]


@pytest.fixture
def database(tmp_path):
    with Database(tmp_path / "tuning.db") as database:
        database.set_winner("some kernel", {"tile": 4})
    return database.path


@pytest.fixture
def tunings(monkeypatch):
    """What each compile was given."""
    seen, compile_module = [], compiler.compile_module

    def record(module, settings, workers):
        seen.append(settings.tuning)
        return compile_module(module, settings, workers)

    for user in (compiler, specializing):
        monkeypatch.setattr(user, "compile_module", record)
    return seen


def test_python_hands_the_winners_to_the_compiler(source, database, tunings):
    tw.compile(source, tuning=database)
    assert tunings == [WINNERS]
    with pytest.raises(tw.Error, match="does not exist"):
        tw.compile(source, tuning=database.with_name("missing.db"))


@pytest.mark.parametrize("command", COMMANDS)
def test_commands_hand_the_winners_to_the_compiler(cli, source, database, tunings, command):
    assert cli(*command.split(), source, "--tuning", database).status == 0
    assert tunings == [WINNERS]


@pytest.mark.parametrize("command", COMMANDS)
def test_a_missing_database(refused, source, command):
    assert "'missing.db' does not exist" in refused(*command.split(), source, "--tuning", "missing.db")
    assert not Path("missing.db").exists()


@pytest.mark.parametrize("command", COMMANDS[1:])
def test_a_compiled_model_takes_none(refused, compiled, database, command):
    assert "leave out --tuning" in refused(*command.split(), compiled, "--tuning", database)


@pytest.mark.parametrize("command", ["compile -o", "run -o", "profile --trace", "explain --svg"])
def test_an_output_never_replaces_the_database(refused, source, database, command):
    assert "this command reads" in refused(*command.split(), database, source, "--tuning", database)
