"""Copies and pickles of models, sessions and outputs."""

import copy
import multiprocessing
import pickle
from functools import cache
from operator import call

import numpy as np
import pytest
from support.decoder import VOCABULARY, decoder, empty_cache, step_inputs
from support.graphs import GPU_TARGETS
from support.onnx_models import assert_close, i64, make_model, node, random, run_onnxruntime

import tilewright as tw

X, W = random(3, 40), random(40, 24)
WAYS = {"copy": copy.copy, "deepcopy": copy.deepcopy, "pickle": lambda it: pickle.loads(pickle.dumps(it))}
every_way = pytest.mark.parametrize("duplicate", WAYS.values(), ids=WAYS)
every_kind = pytest.mark.parametrize("kind", ["compiled", "loaded", "specializing"])
every_target = pytest.mark.parametrize("target", ["cpu", *GPU_TARGETS])


def noisy(kind, folder, seed=5):
    """A model that gives the column sums of X @ W and some noise, and its inputs."""
    nodes = [
        node("MatMul", "x w", "p"),
        node("ReduceSum", "p axes", "y"),
        node("RandomUniformLike", "x", "r"),
    ]
    inputs, stored = {"x": X}, {"w": W}
    (inputs if kind == "specializing" else stored)["axes"] = i64([0])
    source = make_model(nodes, inputs, stored, outputs=["y", "r"], shapes={"x": ["rows", 40]})
    model = tw.compile(source, seed=seed)
    if kind == "loaded":
        model.save(folder / "m.twm")
        model = tw.load(folder / "m.twm")
        (folder / "m.twm").unlink()
    return model, tuple(inputs.values())


@pytest.mark.one_in(2)
@every_kind
@every_way
def test_a_model_is_copied_before_and_after_calls(kind, duplicate, tmp_path):
    model, inputs = noisy(kind, tmp_path)
    draws = []
    for _ in range(3):
        twin = duplicate(model)
        first, second = twin(*inputs), twin(*inputs)
        assert_close([first["y"]], [(X @ W).sum(0, keepdims=True)])
        draws.append((model(*inputs)["r"].tolist(), first["r"].tolist(), second["r"].tolist()))
    own, firsts, seconds = zip(*draws, strict=True)
    assert own == firsts and own[1:] == seconds[:-1] and own[0] != own[1]


@every_way
def test_copies_without_a_seed_draw_their_own_numbers(duplicate, tmp_path):
    model, inputs = noisy("compiled", tmp_path, seed=None)
    assert duplicate(model)(*inputs)["r"].tolist() != model(*inputs)["r"].tolist()


def test_an_unpickled_model_does_not_keep_the_callers_buffers(tmp_path):
    (model, inputs), buffers = noisy("compiled", tmp_path), []
    twin = pickle.loads(pickle.dumps(model, 5, buffer_callback=buffers.append), buffers=buffers)
    expected = model(*inputs)["y"]
    model.program.weights[:] = 0
    np.testing.assert_array_equal(twin(*inputs)["y"], expected)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_outputs_pickle(protocol, tmp_path):
    model, inputs = noisy("compiled", tmp_path)
    outputs = model(*inputs)
    np.testing.assert_equal(dict(pickle.loads(pickle.dumps(outputs, protocol))), dict(outputs))


@cache
def remembering(target):
    """Every x so far, a running total of bytes and noise: two kinds of state, in sizes that fill no word."""
    nodes = [
        node("Concat", "past.all x", "present.all", axis=1),
        node("Neg", "present.all", "all"),
        node("Add", "past.total step", "present.total"),
        node("Identity", "present.total", "total"),
        node("RandomUniformLike", "x", "noise"),
    ]
    steps = dict.fromkeys(["step", "past.total"], np.ones(3, np.uint8))
    source = make_model(
        nodes,
        {"x": random(2, 1, 3), "past.all": random(2, 1, 3), **steps},
        outputs=["all", "total", "noise", "present.all", "present.total"],
        shapes={"x": [2, "n", 3], "past.all": [2, "length", 3]},
    )
    return tw.compile(source, target, state={"present.*": "past.*"}, device=GPU_TARGETS.get(target), seed=3)


def feed(session, history, length, seed):
    """Checks the results against the history, which it extends, and gives the noise."""
    history.append((random(2, length, 3, seed=seed), np.uint8([1, 2, 3]) * np.uint8(seed)))
    out, (xs, steps) = session(x=history[-1][0], step=history[-1][1]), zip(*history, strict=True)
    np.testing.assert_array_equal(out["all"], -np.concatenate(xs, 1))
    np.testing.assert_array_equal(out["total"], sum(steps))
    return out["noise"].tolist()


@every_target
def test_a_copied_session_is_a_branch(target):
    for duplicate in WAYS.values():
        session, history = remembering(target).session(), []
        for number, length in enumerate([0, 5, 59, 2]):  # From no state, an empty one, and a full room.
            branch, other = duplicate(session), history.copy()
            noise = feed(session, history, length, number)
            assert feed(branch, other, length, 10 + number) == noise
            feed(branch, other, 1, 20 + number)
        session.reset()
        feed(branch, other, 3, 30)
        feed(session, [], 1, 31)


@pytest.mark.one_in(2)
@every_way
def test_branches_of_a_language_model(duplicate):
    source, chance = decoder(), np.random.default_rng(0)
    session = tw.compile(source, state={"present.*": "past.*"}).session()
    prompt = chance.integers(VOCABULARY, size=(2, 7))
    session(**step_inputs(prompt, np.ones((2, 7), np.int64)))
    texts = {session: prompt, duplicate(session): prompt}
    for each in [*texts, *texts]:
        texts[each] = text = np.hstack([texts[each], chance.integers(VOCABULARY, size=(2, 1))])
        mask = np.ones_like(text)
        expected = run_onnxruntime(source, step_inputs(text, mask) | empty_cache(2))[0]
        assert_close([each(**step_inputs(text[:, -1:], mask))[0]], [expected[:, -1:]])


@pytest.mark.one_in(2)
@every_target
def test_branches_of_a_state_whose_size_depends_on_data(target):
    nodes = [
        node("Concat", "kept x", "all", axis=0),
        node("Greater", "all floor", "stays"),
        node("Compress", "all stays", "next"),
        node("Identity", "next", "y"),
    ]
    inputs = {"x": np.float32([1, 2]), "floor": np.float32(0), "kept": np.float32([1])}
    source = make_model(nodes, inputs, outputs=["y", "next"], shapes={"kept": ["count"]})
    model = tw.compile(source, target, state={"next": "kept"}, device=GPU_TARGETS.get(target))
    for duplicate in WAYS.values():
        session = model.session()
        session(np.float32([3, 1]), np.float32(0))[0][:] = 0  # What a call gives is the caller's.
        branch = duplicate(session)
        assert session(np.float32([5, 2]), np.float32(1))[0].tolist() == [3, 5, 2]
        assert branch(np.float32([7, 8]), np.float32(0))[0].tolist() == [3, 1, 7, 8]


def test_all_work_in_a_spawned_process(tmp_path):
    session = remembering("cpu").session()
    feed(session, [], 4, 1)
    calls = [noisy(kind, tmp_path) for kind in ("loaded", "specializing")]
    calls.append((session, (random(2, 1, 3), np.uint8([1, 1, 1]))))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        for function, inputs in calls:
            function(*inputs)
            np.testing.assert_equal(dict(pool.apply(call, (function, *inputs))), dict(function(*inputs)))
