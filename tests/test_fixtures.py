"""Files that an earlier version wrote. See fixtures/README.md."""

import platform
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from support.onnx_models import make_model, node, random

import tilewright as tw
from tilewright.runtime import twm
from tilewright.tune.database import Database

FIXTURES = Path(__file__).parent / "fixtures"
on_x86 = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="the files hold x86-64 code for Linux"
)


def ramp(*shape):
    return (np.arange(np.prod(shape)) * 7 % 11 - 5).reshape(shape) / 8


@on_x86
def test_dynamic_sizes_and_weights():
    model = tw.load(FIXTURES / "dense.twm")
    assert [(each.name, each.shape) for each in model.inputs] == [("x", ("rows", 12))]
    for x in (random(1, 12), random(37, 12)):
        powers, out = np.exp(x @ ramp(12, 10) + ramp(10)), model(x=x)
        np.testing.assert_allclose(out["y"], powers / powers.sum(1, keepdims=True), rtol=1e-5)
        np.testing.assert_array_equal(out["padded"], np.pad(x, [(0, 0), (0, 20)]))
    with pytest.raises(tw.Error, match="100"):
        model(random(101, 12))


@on_x86
@pytest.mark.parametrize(("count", "negate"), [(0, True), (3, False)])
def test_control_flow_and_late_sizes(count, negate):
    x = random(19)
    (y,) = tw.load(FIXTURES / "control.twm")(
        x=x, keep=x < 0.5, count=np.array(count), negate=np.array(negate)
    )
    grown = np.tile(x[x < 0.5], 2**count)
    np.testing.assert_array_equal(y, -grown if negate else abs(grown))


@on_x86
def test_checked_weights(tmp_path):
    x, path = random(5, 12), FIXTURES / "checked.twm"
    np.testing.assert_allclose(tw.load(path)(x)[0], x @ ramp(12, 10), rtol=1e-5, atol=1e-5)
    (tmp_path / "m.twm").write_bytes(path.read_bytes()[:-1] + b"\1")
    with pytest.raises(tw.Error, match="weights' checksum"):
        tw.load(tmp_path / "m.twm")


@on_x86
def test_version_1_is_held_in_memory_and_can_be_saved_again(tmp_path):
    x, path = random(5, 12), shutil.copy(FIXTURES / "dense.twm", tmp_path)
    model = tw.load(path)
    Path(path).write_bytes(b"")
    model.save(path)
    for each in (model, tw.load(path)):
        np.testing.assert_equal(dict(each(x)), dict(tw.load(FIXTURES / "dense.twm")(x)))


def splitmix(state, steps):
    z = state + (np.array(steps, np.uint64, ndmin=1) + 1) * np.uint64(0x9E3779B97F4A7C15)
    return mixed(z)


def mixed(z):
    z = (z ^ z >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> 27) * np.uint64(0x94D049BB133111EB)
    return z ^ z >> 31


@on_x86
def test_state_and_random_numbers():
    session, total = tw.load(FIXTURES / "session.twm").session(), np.zeros(4)
    for call, x in enumerate([random(3, 4), random(1, 4), random(300, 4)]):
        out, total = session(x=x), total + x.sum(0, np.float64)
        np.testing.assert_allclose(out["total"], total, rtol=1e-5, atol=1e-4)
        start = splitmix(splitmix(mixed(np.array([7], np.uint64)), call), 1)
        np.testing.assert_array_equal(out["noise"].ravel(), (splitmix(start, range(x.size)) >> 40) / 2**24)


def test_tensor_maps():
    model = tw.load(FIXTURES / "sm_90a.twm", device="cuda-sim")
    assert model.program.commands[0].tensor_maps
    a, b = random(70, 128, dtype=np.float16), random(128, 64, dtype=np.float16)
    np.testing.assert_allclose(model(a, b)[0], a.astype(np.float64) @ b, rtol=1e-3, atol=1e-3)


def test_files_open_without_their_device():
    assert {twm.load(path).target for path in FIXTURES.glob("*.twm")} >= {"cpu:x86-64-v3", "cuda:sm_90a"}


def tuned_source():
    nodes = [node("Transpose", "x", "t"), node("MatMul", "t w", "y"), node("ReduceMax", "z axes", "top")]
    inputs, stored = {"x": random(96, 40), "z": random(8, 512)}, {"w": random(96, 64), "axes": [1]}
    return (
        make_model(nodes, inputs, stored, outputs=["y", "top"], shapes={"z": ["rows", 512]}),
        inputs,
        stored,
    )


@pytest.fixture
def database(tmp_path):
    return shutil.copy(FIXTURES / "tuning.db", tmp_path)


def test_trials_are_read_and_more_can_be_added(database):
    with Database(database) as opened:
        winners = opened.winners()
        assert len(winners) == 2
        for key, knobs in winners.items():
            trials = opened.trials(key)
            assert any(trial.knobs == knobs and trial.seconds > 0 for trial in trials)
            opened.add(trials[0])
            assert opened.trials(key) == [*trials, trials[0]]


@on_x86
def test_winners_reach_their_kernels(database):
    source, inputs, stored = tuned_source()
    model = tw.compile(source, "cpu:x86-64-v3", tuning=database)
    schedules = " ".join(kernel.schedule for kernel in model.program.kernels)
    assert "rows=3, vectors=1" in schedules and "accumulators=2" in schedules
    y, top = model(**inputs)
    np.testing.assert_allclose(y, inputs["x"].T.astype(np.float64) @ stored["w"], rtol=1e-5, atol=1e-4)
    np.testing.assert_array_equal(top, inputs["z"].max(1, keepdims=True))
