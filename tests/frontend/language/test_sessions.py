"""A decoder's declared state: sessions, their branches, and batches whose rows come and go."""

import copy
import pickle

import numpy as np
import pytest
from support.decoders import CONTEXT, VOCABULARY, config_of, ids_of, write_folder

import tilewright as tw
from tilewright.runtime.batch import Batch


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    config = config_of("qwen2", use_sliding_window=True, sliding_window=9, max_window_layers=1)
    return write_folder(tmp_path_factory.mktemp("model"), config)


@pytest.fixture(scope="module")
def model(folder):
    return tw.compile(folder)


def assert_follows(logits, model, ids):
    np.testing.assert_allclose(logits, model.session()(ids)[0], atol=2e-4)


def test_a_session_takes_ids_and_gives_logits(model):
    session = model.session()
    assert [each.name for each in (*session.inputs, *session.outputs)] == ["input_ids", "logits"]
    assert session(ids_of(3, 5))[0].shape == (3, VOCABULARY)
    assert all(each.axis >= 0 for each in model.program.state)


@pytest.mark.parametrize("length", [0, 4, 70])
def test_rewinding_forgets_what_came_after(model, length):
    session, ids, other = model.session(), ids_of(2, 70), ids_of(2, 3, seed=1)
    session(ids)
    session.rewind(length)
    assert_follows(session(other)[0], model, np.hstack([ids[:, :length], other]))
    assert session.length == length + 3


@pytest.mark.parametrize("length", [-1, 6, 1.5, True])
def test_rewinding_to_no_position(model, length):
    (session := model.session())(ids_of(1, 5))
    with pytest.raises(tw.Error, match="from 0 to the session's length, 5"):
        session.rewind(length)


@pytest.mark.parametrize("length", [0, 6])
@pytest.mark.parametrize("branched", [copy.copy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_branch_is_independent(model, branched, length):
    session, ids = model.session(), ids_of(2, 9)
    session(ids)
    session.rewind(length)
    branch = branched(session)
    branch(ids[:, length:8])
    session(ids_of(2, 2, seed=1))
    assert_follows(branch(ids[:, 8:])[0], model, ids)


@pytest.mark.parametrize(
    ("ids", "reason"),
    [
        ([[VOCABULARY]], "input_ids"),
        ([[-1]], "input_ids"),
        ([[1] * (CONTEXT - 4)], f"context of {CONTEXT} tokens"),
        (np.zeros((1, 0), np.int64), "input_ids"),
    ],
)
def test_a_call_that_fails_changes_nothing(model, ids, reason):
    session, good = model.session(), ids_of(1, CONTEXT)
    session(good[:, :5])
    with pytest.raises(tw.Error, match=reason):
        session(np.array(ids))
    assert_follows(session(good[:, 5:])[0], model, good)


def test_rows_that_join_and_leave_equal_each_sequence_alone(model):
    """Prompts are shorter and longer than the batch, which outgrows its room and runs past the context."""
    random, batch, alone = np.random.default_rng(0), Batch(model, 3, CONTEXT), []
    waiting = [(3, 70), (20, 5), (1, 150), (90, 8), (CONTEXT - 4, 4), (2, 198), (7, 100), (5, 120), (60, 3)]
    while waiting or alone:
        while waiting and len(batch) < 3:
            length, steps = waiting.pop(0)
            (session := model.session())(ids_of(1, length, seed=length))
            batch.add(session)
            alone.append((session, length + steps))
        ids = random.integers(0, VOCABULARY, len(batch))
        expected = [session(ids[n].reshape(1, 1))[0][0] for n, (session, _) in enumerate(alone)]
        np.testing.assert_allclose(batch(ids), expected, atol=2e-4)
        for number, (session, end) in reversed(list(enumerate(alone))):
            if session.length == end:
                batch.remove(number)
                alone[number] = alone[-1]
                alone.pop()


def test_what_lies_before_a_row_is_never_read(model):
    ids, inputs = ids_of(1, 4), {}
    for each in model.inputs[2:]:
        inputs[each.name] = np.full((1, 2, 5, 16), np.nan, np.float32)
    assert_follows(model(input_ids=ids, positions=np.array([[7, 7, 7, 7, -1]]), **inputs)[0], model, ids)


def test_a_saved_model_keeps_its_state(model, tmp_path):
    model.save(tmp_path / "a.twm")
    session, ids = tw.load(tmp_path / "a.twm").session(), ids_of(1, 5)
    session(ids[:, :4])
    assert_follows(session(ids[:, 4:])[0], model, ids)


@pytest.mark.one_in(3)
def test_on_a_gpu(folder, model):
    session, ids = tw.compile(folder, "cuda:sm_80", device="cuda-sim").session(), ids_of(2, 5)
    session(ids[:, :4])
    assert_follows(session(ids[:, 4:])[0], model, ids)


def test_shapes_pin_and_bound(folder, model):
    session, ids = tw.compile(folder, shapes={"batch": 1, "n": range(1, 5)}).session(), ids_of(1, 8)
    with pytest.raises(tw.Error, match="input_ids"):
        session(ids)
    session(ids[:, :4])
    assert_follows(session(ids[:, 4:])[0], model, ids)


def test_w4_keeps_the_matrices_of_keys_and_values_in_8_bits(folder, model):
    def first_step(model):
        sizes = {"batch": 1, "past": 0}
        state = {x.name: np.zeros([sizes.get(n, n) for n in x.shape], x.dtype) for x in model.inputs[1:]}
        return [each[..., :1, :] if each.ndim == 4 else each for each in model(ids_of(1, 1), **state)]

    exact, rounded = first_step(model), first_step(tw.compile(folder, precision="w4"))
    errors = [
        np.linalg.norm(a - b) / np.linalg.norm(a) for a, b in zip(exact, rounded, strict=True) if a.ndim == 4
    ]
    assert max(errors[:2]) < 0.015 < min(errors[2:])
