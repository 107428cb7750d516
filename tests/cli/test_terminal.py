"""What reaches standard output and standard error, and what happens if they take nothing."""

import os
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from support.exports import Export, command, needs
from support.onnx_models import make_model, node, random

import tilewright as tw

NAME = "é\x1b[31m\x9b\r\x07"


def is_plain(text):
    return text.replace("\n", "").isprintable()


def tilewright(arguments, environment=(), **streams):
    usual = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    start = [sys.executable, "-c", "from tilewright.cli import main; main()"]
    return subprocess.run([*start, *arguments], env={**usual, **dict(environment)}, **streams)


def named_model():
    operation = onnx.helper.make_node("Neg", [f"x{NAME}"], [f"y{NAME}"], NAME)
    return make_model([operation], {f"x{NAME}": random(2)}, shapes={f"x{NAME}": (f"n{NAME}",)})


@pytest.fixture(params=["full disk", "closed pipe"])
def unwritable(request):
    reader, writer = os.pipe()
    os.close(reader)
    with open("/dev/full", "wb") as full, open(writer, "wb") as pipe:
        yield full if request.param == "full disk" else pipe


@pytest.mark.one_in(5)
@pytest.mark.parametrize("arguments", ["--help", "run --help", "pipeline --stage 0,1"])
def test_output_that_cannot_be_written_is_one_message(unwritable, arguments):
    result = tilewright(arguments.split(), stdout=unwritable, stderr=subprocess.PIPE)
    assert result.returncode == 2 and result.stderr.startswith(b"error: ") and result.stderr.count(b"\n") == 1


@pytest.mark.one_in(4)
@pytest.mark.parametrize("arguments", ["--no-such-option", "pipeline --stage x"])
def test_an_error_that_cannot_be_written_keeps_its_status(unwritable, arguments):
    assert tilewright(arguments.split(), stderr=unwritable).returncode == 2


def test_a_letter_that_the_locale_lacks():
    arguments = ["pipeline", "--stage", "0", "--names", "名"]
    result = tilewright(arguments, {"PYTHONIOENCODING": "latin-1"}, capture_output=True)
    assert result.returncode == 0 and b"\\u540d" in result.stdout


def test_names_and_arguments_stay_text(cli):
    onnx.save(named_model(), f"{NAME}.onnx")
    Path(f"{NAME}.mlir").write_text("?")
    for arguments in [
        ["run", f"{NAME}.onnx"],
        ["explain", f"{NAME}.onnx"],
        ["run", "m.onnx", NAME],
        ["run", f"--{NAME}"],
        ["opt", f"{NAME}.mlir", "--verify-diagnostics"],
    ]:
        result = cli(*arguments)
        assert "\\x07" in result.out + result.err and is_plain(result.out + result.err)


def test_errors_in_python_stay_text():
    model = make_model([node("Neg", "x", "y")], {"x": random(2)})
    model.graph.node[0].op_type = NAME
    with pytest.raises(tw.Error, match=r"é\\x1b") as raised:
        tw.compile(model)
    assert is_plain(str(raised.value))


@needs("make", "cc")
def test_the_exported_example(tmp_path, monkeypatch):
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    Export(named_model(), tmp_path).make()
    random(2).tofile(tmp_path / "x.bin")
    (tmp_path / "odd.bin").write_bytes(b"12345")
    for arguments, status in [("x.bin y.bin", 0), ("odd.bin y.bin", 2), ("--help", 0)]:
        result = command("./example", *arguments.split(), cwd=tmp_path, status=status)
        assert "[31m" in result.stdout + result.stderr and is_plain(result.stdout + result.stderr)
    assert command("./example", "x.bin", "y.bin", cwd=tmp_path).stdout.startswith("yé\\x1b")
    for read in ("./x.bin", "model.weights"):
        assert "this program reads" in command("./example", "x.bin", read, cwd=tmp_path, status=2).stderr
    assert "No space" in command("sh", "-c", "./example --help >/dev/full", cwd=tmp_path, status=2).stderr
