import subprocess
import sys

import onnx
import pytest
from support.onnx_models import make_model, node, random

import tilewright as tw
from tilewright.frontend import sources


@pytest.mark.parametrize(
    ("name", "extra"), [("a.MLIR", "stablehlo"), ("a.mlirbc", "stablehlo"), ("a.Pt2", "torch")]
)
def test_a_missing_extra_names_the_install_command(monkeypatch, name, extra):
    monkeypatch.setattr(sources, "find_spec", lambda name: None)
    with pytest.raises(tw.Error, match=rf"pip install 'tilewright\[{extra}\]'"):
        tw.compile(name)


def test_other_objects_are_refused():
    with pytest.raises(tw.Error, match="cannot compile a dict"):
        tw.compile({})
    with pytest.raises(tw.Error, match="example_inputs is only for"):
        tw.compile("a.onnx", example_inputs=())


def test_onnx_imports_no_framework(tmp_path):
    onnx.save(make_model([node("Relu", "x", "y")], {"x": random(3)}), tmp_path / "a.onnx")
    script = (
        "import sys, tilewright; tilewright.compile('a.onnx'); print({'torch', 'jax'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "set()\n"
