import json
import platform
import subprocess
import sys

import pytest


def test_a_compiled_model_explains_as_its_source_does(cli, layers):
    source, compiled = (cli("explain", path, "--json").out for path in layers)
    report = json.loads(source)
    assert report == json.loads(compiled)
    assert report["inputs"] == [{"name": "x0", "dtype": "f32", "shape": ["rows", 32]}]
    assert [symbol["name"] for symbol in report["symbols"]] == ["rows"]
    assert all(each["schedule"] and each["operations"] and each["layouts"] for each in report["kernels"])


def test_fusions_and_the_memory_plan(cli, either):
    report = json.loads(cli("explain", either, "--shape", "rows=3", "--json").out)
    assert report["symbols"] == [] and report["outputs"][0]["shape"] == [3, 32]
    assert [set(s["nodes"]) for s in report["steps"]] == [{f"product {n}", f"relu\x1b{n}"} for n in range(4)]
    memory, size = report["memory"], 3 * 32 * 4
    assert (memory["arena_bytes"], memory["bytes_without_reuse"]) == (2 * size, 3 * size)
    assert memory["temporaries"] == [
        {"offset": n % 2 * size, "bytes": size, "first": n, "last": n + 1} for n in range(3)
    ]


def test_text(cli, layers):
    out = cli("explain", layers[1], "--shape", "rows=3").out
    for part in ["input  x0: 3x32xf32", "schedule", "product 2", "384 bytes during steps 0-1, 2-3"]:
        assert part in out
    assert "\x1b" not in out


def test_a_model_for_another_machine(cli, source):
    target = "cpu:neoverse-n1" if platform.machine() == "x86_64" else "cpu:x86-64-v3"
    assert cli("compile", source, "--target", target, "-o", "other.twm").status == 0
    assert json.loads(cli("explain", "other.twm", "--json").out)["target"] == target


def test_options_that_do_not_fit_a_compiled_model(refused, compiled):
    assert "leave out --target" in refused("explain", compiled, "--target", "cpu:x86-64-v3")
    assert "within 1..8" in refused("explain", compiled, "--shape", "rows=9")


@pytest.mark.one_in(3)
@pytest.mark.parametrize(
    "words", [["explain"], ["profile", "--seconds=0"], ["bench", "--seconds=0", "--repeat-dispatches=2"]]
)
def test_reports_on_a_compiled_model_import_no_compiler(compiled, words):
    command = [sys.executable, "-X", "importtime", "-m", "tilewright", *words, compiled]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    packages = {line.rpartition("|")[2].strip().partition(".")[0] for line in result.stderr.splitlines()}
    assert "numpy" in packages and not packages & {"xdsl", "onnx"}


def test_the_summary_comes_first(cli, layers):
    summary = json.loads(cli("explain", layers[1], "--shape", "rows=3", "--json").out)["summary"]
    assert (summary["nodes"], summary["kinds"], summary["at"]) == (8, {"contract": 4}, {})
    assert 4 * 2 * 3 * 32 * 32 <= summary["flops"] < 4 * 3 * 3 * 32 * 32
    first, fusion, _, _, work, *_ = cli("explain", layers[1]).out.splitlines()
    assert first == "Summary" and "8 nodes in 4 steps" in fusion and work.endswith("at rows=1")
