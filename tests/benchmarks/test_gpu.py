"""The GPU benchmark gets few chances on hardware, so it is rehearsed here. The long mode takes every case."""

import json
import os
import signal
import subprocess
import sys
import time
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest
from support.sampling import EVERYTHING

FOLDER = Path(__file__).parents[2] / "benchmarks" / "gpu"


@pytest.fixture
def part(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return import_module


@pytest.mark.skipif(not find_spec("torch"), reason="the benchmark compares with PyTorch, which is missing")
@pytest.mark.timeout(900)
@pytest.mark.parametrize("target", ["cuda:sm_90a", "cuda:sm_80"][: 1 + EVERYTHING])
def test_the_rehearsal_matches_pytorch_and_reports_no_speed(target, tmp_path):
    chosen = ["-k", "test_warpgroups"] if EVERYTHING else ["--no-tests", "gemm-f16-128"]
    options = ["--device", "cuda-sim", "--target", target, "--out", tmp_path, *chosen]
    result = subprocess.run([sys.executable, FOLDER, *options], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    text = (tmp_path / "results.json").read_text()
    cases = json.loads(text)["cases"]
    assert cases["gemm-f16-128x3072x768"]["timed"] == ["tilewright", "cuBLAS"]
    assert 0 < cases["gemm-f16-128x3072x768"]["peers"]["cuBLAS"]["difference"] < 1e-3
    if EVERYTHING:
        assert cases["decoding-f16-960"]["timed"] == ["tilewright", "eager", "torch.compile"]
    assert "_ms" not in text and "TFLOP" not in result.stdout
    assert len(list(tmp_path.iterdir())) <= 8


def test_a_job_that_hangs_crashes_or_raises_costs_only_itself(part, tmp_path):
    isolate, records = part("isolate"), {}

    def job(then):
        yield {"prepared": True}
        yield isolate.ALONE
        then()
        yield {"timed": True}

    endings = {
        "hangs": lambda: time.sleep(600),
        "crashes": lambda: os.kill(os.getpid(), signal.SIGKILL),
        "raises": lambda: 1 / 0,
        "ends": lambda: None,
    }
    jobs = {name: lambda then=then: job(then) for name, then in endings.items()}
    isolate.run_jobs(jobs, 8, tmp_path / "log", lambda name, new: records.setdefault(name, {}).update(new))
    assert records.pop("ends") == {"prepared": True, "timed": True}
    for name, reason in {"hangs": "did not end", "crashes": "status -9", "raises": "ZeroDivision"}.items():
        assert records[name]["prepared"] and reason in records[name]["failure"]


TESTS = """
import os, time
import pytest
from tilewright.runtime.drivers import open_device
from tilewright.runtime.hal import Sizes
from tilewright.runtime.program import Binary

@pytest.mark.parametrize("place", ["cpu", "cuda:sm_90a"])
def test_passes(place):
    device = open_device("cuda-sim")
    nothing = device.load(Binary("cuda", "sm_90a", (), ()), [])
    device.submit(device.record(nothing, [], Sizes({})), []).wait()

@pytest.mark.parametrize("place", ["cuda:sm_80"])
@pytest.mark.parametrize("then", ["os._exit(3)", "time.sleep(600)", "1 / 0", "None"])
def test_ends(place, then):
    eval(then)
"""


def test_a_device_test_that_hangs_or_crashes_is_named_and_the_rest_run(part, tmp_path):
    (tmp_path / "test_some.py").write_text(TESTS)
    (tmp_path / "test_other.py").write_text("import absent_package")
    run = part("device_tests").run_tests
    summary, passed = run(tmp_path / "tests", "cuda-sim", [str(tmp_path)], 1, 120, test_seconds=2)
    assert [name.partition("::")[2] for name in passed] == ["test_passes[cuda:sm_90a]"]
    failed = {name.partition("[")[2].partition("-")[0]: why for name, why in summary.pop("failed").items()}
    assert "ZeroDivisionError" in failed.pop("1 / 0")
    assert failed == dict.fromkeys(["os._exit(3)", "time.sleep(600)"], "its process crashed or hung")
    (reason,) = summary.pop("unimportable").values()
    assert "absent_package" in reason
    assert list(summary.values()) == [1, 1, 0, 1, 0]


def test_tests_are_chosen_by_what_they_reach(part):
    selection = part("selection")
    files = {path.relative_to(selection.TESTS).as_posix() for path in selection.files()}
    assert {"kernels/test_warpgroups.py", "runtime/test_conformance.py", "test_properties.py"} <= files
    assert not {"runtime/test_cuda_graphs.py", "runtime/test_cpu.py"} & files
    assert selection.is_chosen({"HOPPER"}, {"size": 64}, "cuda")
    assert not any(
        selection.is_chosen({"HOPPER"}, {"target": x}, "cuda") for x in ("cpu", "cuda-sim", "haswell")
    )


def test_a_row_sets_us_beside_the_fastest_peer(part):
    times = {"tilewright": (2, 4), "flash": (3, 3.5), "cuDNN": (1, 6)}
    times = {name: {"device_ms": x, "wall_ms": y, "spread": 0.02} for name, (x, y) in times.items()}
    row = part("report").row(
        "case", {"difference": 1e-3, "flops": 1e12, "times": times, "timed": list(times)}
    )
    assert " ".join(row.split()) == "case 1.0e-03 2.000 2% 500.0 4.000 cuDNN 1.000 0.50x 6.000 1.50x ok"
