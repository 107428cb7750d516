import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest


@pytest.mark.skipif(not find_spec("torch"), reason="the benchmark compares with PyTorch, which is missing")
def test_simulated_cases_match_pytorch_and_report_no_speed():
    folder = Path(__file__).parents[2] / "benchmarks" / "gpu"
    options = ["--device", "cuda-sim", "--no-tests", "--json", "gemm-f32", "bert-f32"]
    result = subprocess.run([sys.executable, folder, *options], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    cases = json.loads(result.stdout)["cases"]
    assert len(cases) == 2
    for record in cases.values():
        assert record["difference"] < 1e-4
        assert "milliseconds" not in record
