"""What the suite may leave out."""

import os
import runpy
import subprocess

import pytest
from support import sampling
from support.shared import shared_folder


def test_successive_seeds_pick_each_case_once(monkeypatch):
    names, picked = [f"test_entry[{n}]" for n in range(1000)], []
    monkeypatch.setattr(sampling, "EVERYTHING", False)
    for seed in range(77, 77 + 25):
        monkeypatch.setattr(sampling, "SEED", seed)
        picked.append([name for name in names if sampling.is_picked(name, 25)])
    assert sorted(name for sample in picked for name in sample) == sorted(names)
    assert max(map(len, picked)) < 80
    monkeypatch.setattr(sampling, "EVERYTHING", True)
    assert all(sampling.is_picked(name, 25) for name in names)


@pytest.mark.parametrize(("count", "one_in"), [(1, 1), (3, 3), (7, 3), (40, 12)])
def test_each_sample_has_its_share_of_a_tests_cases(monkeypatch, count, one_in):
    names, samples = [f"test[{n}]" for n in range(count)], []
    monkeypatch.setattr(sampling, "EVERYTHING", False)
    for seed in range(one_in):
        monkeypatch.setattr(sampling, "SEED", seed)
        samples.append(sampling.picked(names, one_in))
    assert sorted(name for sample in samples for name in sample) == sorted(names)
    assert min(map(len, samples)) == count // one_in


def test_the_seed_is_the_variable_or_the_commit_and_children_inherit_it(monkeypatch):
    monkeypatch.setattr(subprocess, "run", lambda *a, **_: subprocess.CompletedProcess(a, 0, b"000000ff77\n"))
    for given, seed in [("12", 12), ("0", 0), ("", 255)]:
        monkeypatch.setenv("TILEWRIGHT_SAMPLE", given)
        assert runpy.run_path(sampling.__file__)["SEED"] == int(os.environ["TILEWRIGHT_SAMPLE"]) == seed


@pytest.mark.parametrize("variable", ["PATH", "GIT_DIR"])
def test_without_git_or_a_repository_the_seed_is_zero(variable, monkeypatch, tmp_path):
    monkeypatch.setenv(variable, str(tmp_path))
    assert sampling.commit_seed() == 0


@pytest.mark.parametrize(("needed", "outcome"), [("1", pytest.fail), ("", pytest.skip)])
def test_absent_shared_data_fails_in_ci_and_skips_elsewhere(needed, outcome, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_NEEDS_SHARED", needed)
    with pytest.raises(BaseException, match="is absent") as raised:
        shared_folder("no such folder")
    assert raised.type is outcome.Exception
