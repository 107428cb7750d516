"""The wheel is pure Python, and needs no other program to compile and run a model."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
from support.onnx_models import make_model, node, random

ROOT = Path(__file__).parents[1]


def pip(*arguments):
    options = ["--quiet", "--no-deps", "--no-index", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", *arguments, *options], check=True)


def test_the_wheel_runs_a_model_with_an_empty_path(tmp_path):
    project, site = tmp_path / "project", tmp_path / "site"
    shutil.copytree(ROOT / "src", project / "src", ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, project)
    pip("wheel", "--no-build-isolation", "--wheel-dir", tmp_path, project)
    (wheel,) = tmp_path.glob("*.whl")
    assert wheel.name.endswith("-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        packaged = {name for name in archive.namelist() if ".dist-info/" not in name}
    files = (path for path in (project / "src" / "tilewright").rglob("*") if path.is_file())
    assert packaged == {path.relative_to(project / "src").as_posix() for path in files}
    pip("install", "--no-compile", "--target", site, wheel)

    def installed(*command):
        environment = {"PATH": "", "PYTHONPATH": str(site), "TILEWRIGHT_CACHE": str(tmp_path / "cache")}
        return subprocess.check_output([sys.executable, *command], cwd=tmp_path, env=environment, text=True)

    assert installed("-c", "import tilewright; print(tilewright.__file__)").startswith(str(site))
    x, weights = random(5, 19), random(19, 23)
    model = make_model([node("MatMul", "x w", "p"), node("Relu", "p", "y")], {"x": x}, {"w": weights})
    onnx.save(model, tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", x)
    installed(site / "bin" / "tilewright", "compile", "model.onnx", "-o", "model.twm")
    installed(site / "bin" / "tilewright", "run", "model.twm", "--input", "@x.npy", "-o", "out.npz")
    expected = np.maximum(x.astype(np.float64) @ weights, 0)
    np.testing.assert_allclose(np.load(tmp_path / "out.npz")["y"], expected, atol=1e-5)
