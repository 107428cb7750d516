import contextlib
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from support.onnx_models import make_model, node, random

import tilewright as tw
from tilewright.cli import main


@pytest.fixture
def cli(capsys, tmp_path):
    """Runs a command in an empty folder."""

    def invoke(*arguments):
        with pytest.raises(SystemExit) as exit:
            main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        return SimpleNamespace(status=exit.value.code, out=out, err=err)

    with contextlib.chdir(tmp_path):
        yield invoke


@pytest.fixture
def refused(cli):
    """Runs a command that must fail with one message, and gives the message."""

    def invoke(*arguments):
        result = cli(*arguments)
        assert (result.status, result.out) == (2, "")
        assert result.err.startswith("error: ") and result.err.count("\n") == 1
        return result.err

    return invoke


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """`difference = x - y`, for two f32 inputs of shape (rows, 2)."""
    path, example = tmp_path_factory.mktemp("my modèls") / "subtract.onnx", np.zeros((1, 2), np.float32)
    shapes = dict.fromkeys("xy", ("rows", 2))
    onnx.save(
        make_model([node("Sub", "x y", "difference")], dict.fromkeys("xy", example), shapes=shapes), path
    )
    return path


@pytest.fixture(scope="session")
def compiled(source):
    path = source.with_suffix(".TWM")
    tw.compile(source, shapes={"rows": range(1, 9)}).save(path)
    return path


@pytest.fixture(scope="session")
def layers(tmp_path_factory):
    """Four equal layers, each a MatMul and a Relu, on (rows, 32): the source file and its .twm."""
    nodes = []
    for n in range(4):
        nodes.append(node("MatMul", f"x{n} w{n}", f"p{n}", name=f"product {n}"))
        nodes.append(node("Relu", f"p{n}", f"x{n + 1}", name=f"relu\x1b{n}"))
    weights = {f"w{n}": random(32, 32, seed=n) for n in range(4)}
    path = tmp_path_factory.mktemp("layers") / "layers.onnx"
    onnx.save(make_model(nodes, {"x0": random(1, 32)}, weights, shapes={"x0": ("rows", 32)}), path)
    tw.compile(path).save(path.with_suffix(".twm"))
    return path, path.with_suffix(".twm")


@pytest.fixture(params=[0, 1], ids=["source", "compiled"])
def either(request, layers):
    return layers[request.param]
