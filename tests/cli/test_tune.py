import json

import pytest

from tilewright.tune.search import EvolutionarySearch
from tilewright.tune.workers import Measurement


class Flatterer:
    """Every candidate takes half the default's time."""

    width = 1

    def measure(self, job, candidates, deadline):
        return enumerate(Measurement(0.5 if knobs else 1.0, 1.0) for knobs in candidates)

    def close(self):
        pass


@pytest.fixture
def flattered(monkeypatch):
    """The search ends after one batch. A call sets what the whole model gains."""

    propose = EvolutionarySearch.propose
    monkeypatch.setattr(EvolutionarySearch, "propose", lambda s, n, r: propose(s, n, r) if len(r) < 2 else [])
    monkeypatch.setattr("tilewright.tune.local_workers.LocalWorkers", Flatterer)
    monkeypatch.setattr("tilewright.tune.whole_model.LONGEST_TIMING", 0)
    return lambda speedup: monkeypatch.setattr("tilewright.tune.whole_model.median", lambda ratios: speedup)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("pinned", [False, True])
def test_compiling_finds_the_winners(cli, layers, flattered, pinned):
    flattered(1.5)
    shape = ["--shape", "rows=24"]
    result = cli(
        "tune", layers[0], "--tuning", "t.db", "--budget", 1000, "--json", *shape, *["--pin"] * pinned
    )
    document = json.loads(result.out)
    (kernel,) = document["kernels"]
    assert (document["winners"], document["speedup"], kernel["calls"], kernel["speedup"]) == (1, 1.5, 4, 2)
    assert document["sizes"] == ({} if pinned else {"rows": 24}) and "s left" in result.err

    def schedules(*tuning):
        explained = json.loads(cli("explain", layers[0], "--json", *shape * pinned, *tuning).out)
        return [each["schedule"] for each in explained["kernels"]]

    assert schedules() == [kernel["default_schedule"]] != [kernel["schedule"]]
    assert schedules("--tuning", "t.db") == [kernel["schedule"]]


def test_the_table_says_when_the_model_was_not_faster(cli, layers, flattered):
    flattered(0.9)
    result = cli("tune", layers[0], "--tuning", "t.db", "--budget", 1000)
    assert result.status == 0 and "tuning at rows=1;" in result.err
    assert result.out.splitlines()[1].endswith("default") and "not clearly faster (0.90x)" in result.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--device", " CUDA-sim", "--target", "cuda:sm_80"], "real device"),
        (["--budget", "0"], "--budget"),
        (["--budget", "nan"], "--budget"),
        (["--shape", "columns=3"], "'columns'"),
    ],
)
def test_bad_requests(refused, layers, arguments, message):
    assert message in refused("tune", layers[0], "--tuning", "t.db", *arguments)


def test_a_compiled_model_is_refused(refused, layers):
    assert "source file" in refused("tune", layers[1], "--tuning", "t.db")
