from types import SimpleNamespace

import pytest
from support.synthetic_tuning import BEST, FormulaWorkers, GridSpace, campaign, cost

from tilewright.tune.campaign import CONFIRMING_ROUNDS
from tilewright.tune.database import Database
from tilewright.tune.tuner import tune


@pytest.fixture
def database(tmp_path):
    with Database(tmp_path / "tuning.db") as database:
        yield database


@pytest.fixture
def workers(monkeypatch):
    workers = FormulaWorkers()
    for module in ("budget", "campaign"):
        monkeypatch.setattr(f"tilewright.tune.{module}.time", workers)
    return workers


def check(speedup=1.2):
    return SimpleNamespace(checking_seconds=2.0, speedup=lambda winners, deadline: speedup)


def test_the_budget_is_kept_and_goes_to_the_heavy_task(database, workers):
    light, heavy = campaign(database, workers, "light"), campaign(database, workers, "heavy", count=30)
    verdict = tune([light, heavy], check(), database, 20)
    assert 15 < workers.now <= 18
    assert heavy.new_trials > 2 * light.new_trials
    assert database.winners() == verdict.winners and cost(verdict.winners["heavy"]) < 0.7 * cost({})


def test_a_lucky_trial_is_no_winner(database, workers):
    workers.cost = lambda job, knobs: 0.5 if knobs and job.rounds < CONFIRMING_ROUNDS else 1.0
    verdict = tune([campaign(database, workers)], check(), database, 8)
    assert verdict.speedup is None and database.winners() == {}


def test_winners_go_if_the_model_is_not_clearly_faster_but_other_models_keep_theirs(database, workers):
    database.set_winner("task", BEST), database.set_winner("other", BEST)
    verdict = tune([campaign(database, workers)], check(1.01), database, 8)
    assert (verdict.speedup, verdict.winners, database.winners()) == (1.01, {}, {"other": BEST})


def test_an_earlier_winner_survives_a_budget_too_short_to_search(database, workers):
    database.set_winner("task", BEST)
    tune([campaign(database, workers)], check(), database, 1)
    assert database.winners() == {"task": BEST}


def test_an_interrupted_run_keeps_its_trials_and_the_next_repeats_none(database, workers):
    workers.interrupt_at = 1.25
    with pytest.raises(KeyboardInterrupt):
        tune([campaign(database, workers)], check(), database, 20)
    kept = [trial.knobs for trial in database.trials("task")]
    assert len(kept) == 12 and database.winners() == {}

    searched, workers.interrupt_at = [], 100
    workers.cost = lambda job, knobs: searched.append((job.rounds, knobs)) or cost(knobs)
    tune([campaign(database, workers)], check(), database, 10)
    assert not [knobs for rounds, knobs in searched if knobs and knobs in kept and rounds < CONFIRMING_ROUNDS]
    assert "task" in database.winners()


def test_trials_at_other_sizes_are_seeds_and_not_results(database, workers):
    tune([campaign(database, workers, sizes={"n": 8})], check(), database, 10)
    best = min(trial.seconds for trial in database.trials("task"))
    database.clear_winner("task")
    other = campaign(database, workers, sizes={"n": 64})
    other.begin(None, 100)
    assert len(other.results) == 1
    other.explore(100, 100)
    assert other.best * other.default_seconds <= best * 1.0001


def test_failures_are_stored_and_a_failing_default_costs_only_its_task(database, workers):
    workers.cost = lambda job, knobs: job.task.key == "task" and knobs.get("c") != 6 and cost(knobs)
    good, broken = campaign(database, workers, space=GridSpace([5, 6])), campaign(database, workers, "broken")
    tune([good, broken], check(), database, 20)
    assert good.new_failures == 8 == sum(trial.failure == "crashed" for trial in database.trials("task"))
    assert broken.failure == "crashed" and database.winners() == {"task": {"a": 5, "b": 6, "c": 5, "d": 6}}
