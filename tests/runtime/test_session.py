from functools import cache

import numpy as np
import pytest
from support.decoder import HIDDEN, VOCABULARY, decoder, empty_cache, step_inputs
from support.graphs import GPU_TARGETS
from support.onnx_models import assert_close, f32, i64, make_model, node, random, run_onnxruntime

import tilewright as tw
from tilewright.runtime.program import Copy, Dispatch

STATE = {"present.*": "past.*"}
TARGETS = ["cpu", *GPU_TARGETS]


@cache
def language_model(target="cpu"):
    return tw.compile(decoder(), target, state=STATE, device=GPU_TARGETS.get(target))


def conversation(lengths, batch=2):
    """Inputs for each call, with what ONNX Runtime gives. The last row is padded on the left."""
    source, past, chance = decoder(), empty_cache(batch), np.random.default_rng(sum(lengths))
    mask = np.ones((batch, sum(lengths)), np.int64)
    mask[-1, :2] = 0
    for length, total in zip(lengths, np.cumsum(lengths), strict=True):
        inputs = step_inputs(chance.integers(VOCABULARY, size=(batch, length)), mask[:, :total])
        expected = run_onnxruntime(source, inputs | past)
        yield inputs, past, expected
        past = dict(zip(past, expected[1:], strict=True))


@pytest.mark.one_in(4)
@pytest.mark.parametrize("target", TARGETS)
def test_a_cache_grows_across_several_capacities(target):
    session = language_model(target).session()
    for inputs, _, expected in conversation([5, 1, 57, 1, 1, 3, 70, 1]):
        assert_close(list(session(**inputs)), expected[:1])


@pytest.mark.parametrize("target", TARGETS)
def test_the_model_itself_still_takes_and_gives_its_state(target):
    for inputs, past, expected in conversation([3, 1, 6]):
        assert_close(list(language_model(target)(**inputs, **past)), expected)


def test_the_cache_is_neither_copied_nor_expanded_and_the_table_is_stored_once():
    program = language_model().program
    kinds = [each.kernel.split("_")[0] for each in program.commands if isinstance(each, Dispatch)]
    assert not any(isinstance(each, Copy) for each in program.commands)
    assert kinds[kinds.index("reduce") :].count("pointwise") == 0
    assert (kinds.count("insert"), kinds.count("attend")) == (2, 1)
    projections = 4 * HIDDEN * 2 * HIDDEN
    assert program.weights.nbytes - projections < 1.5 * 2 * VOCABULARY * HIDDEN


def test_sessions_are_independent_and_survive_saving(tmp_path):
    language_model().save(tmp_path / "llm.twm")
    model = tw.load(tmp_path / "llm.twm")
    first, second = model.session(), model.session()
    assert [each.name for each in (*first.inputs, *first.outputs)] == ["ids", "mask", "positions", "logits"]
    for one, other in zip(conversation([4, 1, 1]), conversation([9, 2, 1], batch=3), strict=True):
        assert_close([first(**one[0])["logits"], second(**other[0])["logits"]], [one[2][0], other[2][0]])
    second.reset()
    for inputs, _, expected in conversation([3, 1]):
        assert_close(list(second(*inputs.values())), expected[:1])


def test_a_failed_call_leaves_the_state_as_it_was():
    session = language_model().session()
    for number, (inputs, _, expected) in enumerate(conversation([63, 1, 1, 2])):
        with pytest.raises(tw.Error, match="out of range"):
            session(**inputs | {"mask": inputs["mask"][:, 1:]})
        if number:
            with pytest.raises(tw.Error, match=r"reset\(\).*shape \(1, .*set batch to 2"):
                session(**{name: array[:1] for name, array in inputs.items()})
        assert_close(list(session(**inputs)), expected[:1])


def appending():
    nodes = [node("Concat", "past x", "present", axis=1), node("ReduceSum", "present", "sum", keepdims=0)]
    inputs = {"x": random(2, 1), "past": random(2, 1)}
    return make_model(
        nodes, inputs, outputs=["sum", "present"], shapes={"x": [2, "n"], "past": [2, "length"]}
    )


def test_a_bounded_length_is_an_error_to_pass():
    session = tw.compile(appending(), shapes={"length": range(4)}, state={"present": "past"}).session()
    assert [session(np.ones((2, 2), np.float32))[0] for _ in range(2)] == [4, 8]
    with pytest.raises(tw.Error, match="length must be at most 3"):
        session(np.ones((2, 1), np.float32))


@pytest.mark.parametrize("target", TARGETS)
def test_a_recurrent_state_starts_as_zeros_and_is_replaced(target):
    nodes = [node("MatMul", "h w", "mixed"), node("Add", "mixed x", "next"), node("Neg", "next", "y")]
    inputs, w = {"x": random(3, 5), "h": random(3, 5)}, random(5, 5) / 2
    source = make_model(
        nodes, inputs, {"w": w}, outputs=["next", "y"], shapes=dict.fromkeys(inputs, ("b", 5))
    )
    session = tw.compile(source, target, state={"next": "h"}, device=GPU_TARGETS.get(target)).session()
    h = np.zeros((3, 5), np.float32)
    for seed in range(4):
        h = h @ w + random(3, 5, seed=seed)
        assert_close(list(session(random(3, 5, seed=seed))), [-h])


def test_what_is_appended_may_depend_on_the_state():
    nodes = [
        node("ReduceSum", "past", "sum"),
        node("Add", "sum x", "new"),
        node("Concat", "past new", "present", axis=0),
        node("Neg", "past", "before"),
    ]
    inputs = {"x": f32([1]), "past": f32([1])}
    source = make_model(nodes, inputs, outputs=["present", "before"], shapes={"past": ["length"]})
    session = tw.compile(source, state={"present": "past"}).session()
    assert [session(f32([1]))[0].tolist() for _ in range(4)] == [[], [-1], [-1, -2], [-1, -2, -4]]


def test_a_state_whose_size_depends_on_data():
    nodes = [
        node("Concat", "kept x", "all", axis=0),
        node("Greater", "all floor", "stays"),
        node("Compress", "all stays", "next"),
        node("Neg", "next", "y"),
    ]
    inputs = {"x": i64([1, 2]), "floor": i64(0), "kept": i64([1])}
    source = make_model(nodes, inputs, outputs=["y", "next"], shapes={"kept": ["count"]})
    session = tw.compile(source, state={"next": "kept"}).session()
    steps = [([3, 1], 0), ([5, 2], 1), ([0, 9], 4), ([0, 0], 9), ([1, 2], 0)]
    results = [session(i64(x), i64(floor))[0].tolist() for x, floor in steps]
    assert results == [[-3, -1], [-3, -5, -2], [-5, -9], [], [-1, -2]]


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"future": "past"}, "'future' names no output: the model gives 'sum', 'present'"),
        ({"pre*": "pa*"}, "'present' would feed 'pasent', but the model takes 'x', 'past'"),
        ({"pre*": "past"}, "same number of"),
        ({"sum": "past"}, "cannot feed input 'past'"),
        ({"present": "past", "present*": "x*"}, "'present' twice"),
        (["present"], "must map names"),
    ],
)
def test_a_wrong_state_is_refused(state, message):
    with pytest.raises(tw.Error, match=message):
        tw.compile(appending(), state=state)


def test_a_session_needs_a_state():
    with pytest.raises(tw.Error, match="has no state"):
        tw.compile(appending()).session()
