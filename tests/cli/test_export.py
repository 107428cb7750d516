import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.onnx_models import i64, make_model, node, random

FILES = ["subtract.h", "subtract.o", "subtract_runtime.c", "subtract.weights", "example.c", "Makefile"]


def test_it_replaces_only_its_own_files(cli, refused, source):
    Path("notes.txt").write_text("mine")
    for _ in range(2):
        document = json.loads(cli("export", source, "-o", ".", "--json").out)
    assert (document["files"], document["sizes"]) == (FILES, ["rows"])
    assert {path.name for path in Path().iterdir()} == {*FILES, "notes.txt"}
    for name in FILES:
        exported = Path(name).read_bytes()
        Path(name).write_text("mine")
        assert f"would replace '{name}', which it did not write" in refused("export", source, "-o", ".")
        assert Path(name).read_text() == "mine"
        Path(name).write_bytes(exported)
    assert "not a folder" in refused("export", source, "-o", "notes.txt")


@pytest.mark.parametrize(
    ("target", "message"), [("Vulkan", "no C runtime for vulkan"), ("tpu", "unknown target")]
)
def test_a_target_without_a_runtime(refused, source, target, message):
    assert message in refused("export", source, "-o", "out", "--target", target)
    assert not Path("out").exists()


def test_a_state_gives_the_header_sessions(cli, refused):
    onnx.save(make_model([node("Add", "h x", "next")], {"x": random(3), "h": random(3)}), "sum.onnx")
    assert "names no output" in refused("export", "sum.onnx", "-o", "out", "--state", "y=h")
    document = json.loads(cli("export", "sum.onnx", "-o", "out", "--state", "next=h", "--json").out)
    assert document["state"] == {"next": "h"}
    header = Path("out/sum.h").read_text()
    assert "TW_SUM_SESSION_INPUT_X" in header and "TW_SUM_SESSION_INPUT_H" not in header


def test_models_that_cannot_be_exported(refused, compiled):
    assert "takes the model's source file" in refused("export", compiled, "-o", "out")
    inputs = {"x": random(2, 3), "axes": i64(np.zeros(1))}
    onnx.save(make_model([node("ReduceSum", "x axes", "y", keepdims=0)], inputs), "sum.onnx")
    assert "'axes'" in refused("export", "sum.onnx", "-o", "out")
