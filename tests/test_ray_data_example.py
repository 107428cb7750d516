import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.onnx_models import make_model, node, random

pytest.importorskip("ray")
parquet = pytest.importorskip("pyarrow.parquet")
EXAMPLE = Path(__file__).parents[1] / "examples" / "batch_inference.py"


@pytest.mark.one_in(2)
def test_each_row_gets_its_own_result(tmp_path):
    import pyarrow

    x, w = random(70, 19), random(19, 5)
    onnx.save(
        make_model([node("MatMul", "x w", "y")], {"x": x}, {"w": w}, shapes={"x": ("n", 19)}),
        tmp_path / "m.onnx",
    )
    parquet.write_table(pyarrow.table({"id": range(70), "x": x.tolist()}), tmp_path / "rows.parquet")
    arguments = (
        "--model",
        tmp_path / "m.onnx",
        "--input",
        tmp_path / "rows.parquet",
        "--output",
        tmp_path / "out",
    )
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as short:  # It holds sockets.
        subprocess.run(
            [sys.executable, EXAMPLE, *arguments], check=True, env=os.environ | {"RAY_TMPDIR": short}
        )
    rows = parquet.read_table(tmp_path / "out").sort_by("id").to_pydict()
    np.testing.assert_allclose(rows["y"], x.astype(np.float64) @ w, atol=1e-5)
