"""Sessions in C, against ONNX Runtime, NumPy and the sessions of Python."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import exports
from support.decoders import CONTEXT, config_of, ids_of, write_folder
from support.export_models import STATE, stateful, stateful_calls
from support.exports import STRICT, TARGET, VALGRIND, Export, Failure, command, needs
from support.onnx_models import assert_close, f32, make_model, node, random

import tilewright as tw

pytestmark = needs("cc", "make")
EXAMPLE = Path(__file__).parents[2] / "examples" / "generate.c"


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return Export(stateful(), tmp_path_factory.mktemp("mixed"), TARGET, state=STATE).link()


def test_state_is_appended_to_and_replaced_and_outlives_failures(mixed):
    with mixed.create() as model, model.session() as session:
        length = 0
        for inputs, sizes, _, expected in stateful_calls([5, 58, 1, 1, 200, 1]):
            assert session.failure(inputs[0] + 10, **sizes)[0] == exports.BAD_INDEX
            assert session.failure(inputs[0], batch=2, n=sizes["n"] + 1)[0] == exports.BAD_SIZE
            assert session.length == length
            assert_close(session(*inputs, **sizes), expected[:2], atol=1e-3)
            length += sizes["n"]
        status, message = session.failure(inputs[0][:1], batch=1, n=1)
        assert status == exports.BAD_SIZE and "a reset clears: axis 0 of 'past.rows' is 2" in message
        with pytest.raises(Failure, match=r"cannot rewind 'past\.sum'"):
            session.rewind(1)
        session.reset()
        assert session.length == 0
        for inputs, sizes, _, expected in stateful_calls([3, 1], batch=1):
            assert_close(session(*inputs, **sizes), expected[:2], atol=1e-3)


def test_the_instance_still_takes_and_gives_the_whole_state(mixed):
    with mixed.create() as run:
        for inputs, sizes, state, expected in stateful_calls([3, 1, 6]):
            lengths = {"length": state[0].shape[1], "found": len(state[2])}
            assert_close(run(*inputs, *state, **sizes, **lengths), expected, atol=1e-3)


def test_sessions_run_at_once_and_outlive_their_instance(mixed):
    with mixed.create(1) as model:
        sessions = [model.session(threads) for threads in (1, 2, 3)]
        with pytest.raises(Failure, match="threads must be from 0"):
            model.session(-1)

    def converse(session, calls):
        with session:
            for inputs, sizes, _, expected in calls:
                assert_close(session(*inputs, **sizes), expected[:2], atol=1e-3)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(converse, sessions, [list(stateful_calls([9] * 9, batch)) for batch in (1, 2, 3)]))
    assert mixed.function("session_run")(None, None, None, None) == exports.BAD_ARGUMENT


def test_first_sizes_and_random_numbers_are_those_of_python(tmp_path):
    nodes = [
        node("RandomUniformLike", "x", "noise"),
        node("Add", "h noise", "next"),
        node("Concat", "past x", "present", axis=0),
        node("Concat", "present next", "y", axis=0),
    ]
    shapes = {"x": ["a"], "h": ["b"], "past": ["length"]}
    source = make_model(
        nodes, dict.fromkeys(shapes, f32([1])), outputs=["next", "y", "present"], shapes=shapes
    )
    settings = {
        "state": {"next": "h", "present": "past"},
        "shapes": {"length": range(2, 9), "b": range(2, 9)},
    }
    export, python = (
        Export(source, tmp_path, TARGET, **settings).link(),
        tw.compile(source, seed=7, **settings),
    )
    with export.create() as model, model.session() as first, model.session() as second:
        export.function("seed")(model.handle, ctypes.c_uint64(7))
        for ours, theirs in [(first, python.session()), (second, python.session())] * 3:
            assert_close(ours(random(3), a=3), list(theirs(random(3))), 0, 0)
        assert "length is 11, but it must be at most 8" in first.failure(random(3), a=3)[1]


@pytest.fixture(scope="module")
def language_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("language")
    source = write_folder(folder / "tiny", config_of("llama", num_hidden_layers=1))
    export = Export(source, folder / "llm", TARGET, "llm")
    command(
        "cc", *STRICT.split(), "-I.", EXAMPLE, "llm_runtime.c", "llm.o", "-pthread", "-lm", cwd=export.folder
    )
    return export, tw.compile(source, TARGET)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("under", [[], pytest.param(VALGRIND.split(), marks=needs("valgrind"))])
def test_the_example_generates_the_tokens_of_python(language_model, under):
    export, python = language_model
    session, prompt, tokens = python.session(), ids_of(1, 60), []
    for _ in range(8):
        tokens.append(int(session(np.array([tokens[-1:]]) if tokens else prompt)["logits"].argmax()))
    printed = command(*under, "./a.out", "llm.weights", 8, *prompt[0], cwd=export.folder).stdout
    assert list(map(int, printed.split())) == tokens and len(set(tokens)) > 2
    assert len(EXAMPLE.read_text().splitlines()) < 80


def test_a_language_model_rewinds_and_ends_at_its_context(language_model):
    export, python = language_model
    theirs = python.session()
    with export.link().create() as model, model.session() as ours:
        for length, count in [(0, 70), (70, 1), (9, 2), (0, 1), (1, CONTEXT - 1)]:
            ours.rewind(length), theirs.rewind(length)
            ids = ids_of(2, count, seed=length)
            assert_close(ours(ids, batch=2, n=count), list(theirs(ids)), 0, 0)
        assert "context of 200 tokens" in ours.failure(ids_of(2, 1), batch=2, n=1)[1]
        for length in (-1, CONTEXT + 1):
            with pytest.raises(Failure, match=f"the length to rewind to is {length}"):
                ours.rewind(length)
        assert ours.length == CONTEXT
