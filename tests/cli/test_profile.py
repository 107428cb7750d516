import json
from pathlib import Path

import pytest


def test_report_and_trace(cli, either):
    result = cli("profile", either, "--shape", "rows=3", "--seconds", 0, "--trace", "t.json", "--json")
    report = json.loads(result.out)
    rows = report["kernels"]
    assert sum(row["calls"] for row in rows) == 4
    assert sum(row["share"] for row in rows) == pytest.approx(1)
    assert sum(row["time_ms"] for row in rows) == pytest.approx(report["total_ms"])
    assert sum(row["flops"] for row in rows) == pytest.approx(4 * 2 * 3 * 32 * 32, rel=0.05)
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    layers = [{f"product {n}", f"relu\x1b{n}"} for n in range(4)]
    assert [set(event["args"]["nodes"]) for event in events] == layers
    assert {node for row in rows for node in row["nodes"]} == set().union(*layers)


def test_text(cli, layers):
    out = cli("profile", layers[1], "--seconds", 0).out
    assert out.split()[:6] == ["kernel", "calls", "time", "share", "GFLOP/s", "GB/s"]
    assert out.splitlines()[-1].split()[:2] == ["total", "4"]
    assert r"relu\x1b0" in out and "\x1b" not in out


def test_the_trace_does_not_replace_the_model(refused, compiled):
    assert "choose another name" in refused("profile", compiled, "--trace", compiled)
