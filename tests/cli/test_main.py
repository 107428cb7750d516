import importlib
import json
import subprocess
import sys

import pytest

import tilewright as tw


def test_devices(cli):
    assert cli("devices").out.split()[:2] == ["cpu", "available"]
    cpu = json.loads(cli("devices", "--json").out)["devices"][0]
    assert (cpu["name"], cpu["available"]) == ("cpu", True)


@pytest.mark.parametrize("arguments", [["jump"], ["run"], ["run", "m.onnx", "--threads", "many"]])
def test_wrong_usage(cli, arguments):
    result = cli(*arguments)
    assert (result.status, result.out) == (2, "") and "Error: " in result.err


def test_a_value_may_start_with_a_dash(cli):
    result = cli("pipeline", "--names", "-load,--json", "--stage", "0,1")
    assert result.status == 0 and "-load" in result.out and "--json" in result.out


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        (KeyboardInterrupt(), "interrupted"),
        (MemoryError(), "not enough memory"),
        (PermissionError(13, "Permission denied", "a file"), "'a file': Permission denied"),
    ],
)
def test_failures_end_in_one_message(refused, monkeypatch, failure, message):
    def fail():
        raise failure

    monkeypatch.setattr(importlib.import_module("tilewright.cli.devices"), "list_devices", fail)
    assert message in refused("devices")


@pytest.mark.parametrize("failure", ["KeyboardInterrupt", "ImportError from KeyboardInterrupt()"])
def test_an_interrupt_during_the_imports(failure):
    script = f"""if True:
        import runpy, sys
        def interrupt(event, arguments):
            if event == "import" and arguments[0] == "numpy":
                raise {failure}
        sys.addaudithook(interrupt)
        runpy.run_module("tilewright", run_name="__main__")
    """
    result = subprocess.run([sys.executable, "-c", script, "devices"], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (2, "error: interrupted\n")


def test_running_a_compiled_model_imports_no_compiler(compiled):
    command = [sys.executable, "-X", "importtime", "-m", "tilewright", "run", compiled]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    packages = {line.rpartition("|")[2].strip().partition(".")[0] for line in result.stderr.splitlines()}
    assert "numpy" in packages and not packages & {"xdsl", "onnx"}


def test_the_version(cli):
    assert cli("--version").out == f"tilewright {tw.__version__}\n"
    assert "--version" in cli("--help").out
