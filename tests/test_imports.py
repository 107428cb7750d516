"""Imports within a function and under TYPE_CHECKING count like any other."""

import os
import shutil
import subprocess
import sys
import tomllib
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

grimp = pytest.importorskip("grimp", reason="needs the extra [lint]")

ROOT = Path(__file__).parents[1]
BAD_IMPORTS = {
    "Imports run one way": ("base/errors.py", "tilewright.simulator"),
    "The tuning database stands alone, so that compiling may read it": ("tune/database.py", "xgboost"),
    "Front ends know only the IR": ("frontend/shapes.py", "tilewright.graph"),
    "Running a model needs no compiler": ("runtime/model.py", "onnx"),
}


def test_no_modules_import_in_a_circle():
    graph = grimp.build_graph("tilewright", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert imports["tilewright.runtime.model"]
    TopologicalSorter(imports).prepare()


def test_each_contract_can_fail(tmp_path):
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    package = tmp_path / "tilewright"
    shutil.copytree(ROOT / "src/tilewright", package, ignore=shutil.ignore_patterns("__pycache__"))
    for file, module in BAD_IMPORTS.values():
        with (package / file).open("a") as source:
            source.write(f"\ndef planted():\n    import {module}\n")
    program = "from importlinter.cli import lint_imports_command; lint_imports_command()"
    result = subprocess.run(
        [sys.executable, "-c", program, "--no-cache", "--config", ROOT / "pyproject.toml"],
        cwd=tmp_path,
        env=os.environ | {"COLUMNS": "200"},
        capture_output=True,
        encoding="utf-8",
    )
    assert result.returncode == 1
    for contract in contracts:
        file, module = BAD_IMPORTS[contract["name"]]
        assert f"{contract['name']} BROKEN" in result.stdout
        assert f"{file.removesuffix('.py').replace('/', '.')} -> {module}" in result.stdout
