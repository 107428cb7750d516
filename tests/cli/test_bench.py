import json

import pytest


@pytest.mark.parametrize("repeats", [None, 1, 4])
def test_report(cli, either, repeats, tmp_path):
    before, option = either.read_bytes(), ["--repeat-dispatches", repeats] if repeats else []
    result = cli("bench", either, "--shape", "rows=3", "--seconds", 0, "--json", *option)
    report = json.loads(result.out)
    assert "seeded inputs" in result.err and report["seeded_inputs"]
    assert (report["dispatches"], report["repeat_dispatches"]) == (4 * (repeats or 1), repeats or 1)
    assert 0 < report["min_ms"] <= report["median_ms"] <= report["p90_ms"]
    assert report["input_bytes"] == report["output_bytes"] == 3 * 32 * 4
    assert report["peak_memory_bytes"] > report["weight_bytes"] >= 4 * 32 * 32 * 4
    assert either.read_bytes() == before and not list(tmp_path.iterdir())


def test_text(cli, layers):
    result = cli("bench", layers[1], "--input", "2x32xf32=1", "--seconds", 0, "--repeat-dispatches", 2)
    assert (result.status, result.err) == (0, "")
    assert "over 5 runs" in result.out and "8 (each issued 2 times" in result.out


@pytest.mark.parametrize("count", [0, -2, 10**9])
def test_a_bad_count_is_refused(refused, either, count):
    assert "at least 1" in refused("bench", either, "--repeat-dispatches", count)


@pytest.mark.parametrize("command", ["bench", "profile"])
@pytest.mark.parametrize("seconds", ["-1", "nan", "inf"])
def test_a_bad_duration_is_refused(refused, compiled, command, seconds):
    assert "0 seconds or more" in refused(command, compiled, "--seconds", seconds)
