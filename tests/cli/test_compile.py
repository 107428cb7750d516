import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.onnx_models import make_model, node, random

import tilewright as tw


def test_writes_a_model_that_runs(cli, source):
    result = cli("compile", source, "-o", "out.twm")
    assert result.status == 0 and "x: (rows)x2xf32" in result.out
    x, y = random(5, 2), random(5, 2, seed=1)
    np.testing.assert_array_equal(tw.load("out.twm")(x, y)[0], x - y)


@pytest.mark.parametrize(("pin", "rows"), [("rows=3", 3), ("x=4X2", 4), (" rows = 1..5", "rows")])
def test_shapes(cli, source, pin, rows):
    report = json.loads(cli("compile", source, "-o", "out.twm", "--shape", pin, "--json").out)
    assert report["outputs"] == [{"name": "difference", "dtype": "f32", "shape": [rows, 2]}]


def test_a_range_includes_its_end(cli, source):
    cli("compile", source, "-o", "out.twm", "--shape", "rows=1..5")
    assert cli("run", "out.twm", "--input", "5x2xf32=1", "--input", "5x2xf32=1").status == 0
    assert "at most 5" in cli("run", "out.twm", "--input", "6x2xf32=1", "--input", "6x2xf32=1").err


def test_dump(cli, source):
    assert cli("compile", source, "-o", "out.twm", "--dump", "deep/dump").status == 0
    assert {path.suffix for path in Path("deep/dump").iterdir()} == {".mlir", ".ll", ".s"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--target", "abacus"], "unknown target"),
        (["--shape", "rows"], "write NAME=128"),
        (["--shape", "rows=-1"], "write NAME=128"),
        (["--shape", "rows=5..1"], "empty range"),
        (["--shape", "rows=1", "--shape", "rows=2"], "twice"),
        (["--shape", "columns=1"], "'columns'"),
        (["--dump", "out.twm"], "cannot use 'out.twm'"),
    ],
)
def test_a_failure_leaves_the_output_alone(refused, source, options, message):
    Path("out.twm").write_text("old")
    assert message in refused("compile", source, "-o", "out.twm", *options)
    assert [path.read_text() for path in Path().iterdir()] == ["old"]


def test_bad_files(refused, source, compiled):
    Path("cut.onnx").write_bytes(source.read_bytes()[:40])
    assert "'cut.onnx' is not an ONNX model" in refused("compile", "cut.onnx", "-o", "out.twm")
    assert "cannot read 'none.onnx'" in refused("compile", "none.onnx", "-o", "out.twm")
    assert "is a compiled model" in refused("compile", compiled, "-o", "out.twm")
    assert "folder does not exist" in refused("compile", source, "-o", "none/out.twm")


def test_does_not_write_over_its_source(refused, source):
    shutil.copy(source, "model.onnx")
    assert "another name" in refused("compile", "model.onnx", "-o", Path("model.onnx").resolve())
    assert Path("model.onnx").read_bytes() == source.read_bytes()


def test_weights_of_many_chunks_are_saved_whole(cli):
    weights = {f"w{n}": random(700, 600 + n, seed=n) for n in range(3)}
    nodes = [node("MatMul", f"x {name}", f"y{name}") for name in weights]
    x = random(2, 700)
    onnx.save(make_model(nodes, {"x": x}, weights, outputs=[f"y{name}" for name in weights]), "m.onnx")
    assert cli("compile", "m.onnx", "-o", "m.twm").status == 0
    for result, weight in zip(tw.load("m.twm")(x), weights.values(), strict=True):
        np.testing.assert_allclose(result, x.astype(float) @ weight, atol=1e-3)
