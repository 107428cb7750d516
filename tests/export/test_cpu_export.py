"""Exports for this machine's CPU, against ONNX Runtime."""

import ctypes
import os

import numpy as np
import pytest
from support import exports
from support.export_models import encoder, encoder_inputs, flow, flow_inputs
from support.exports import TARGET, VALGRIND, Export, Failure, command, needs
from support.onnx_models import assert_close, f32, i64, make_model, node, random, run_onnxruntime

import tilewright as tw

pytestmark = needs("cc", "make")


@pytest.fixture(scope="module")
def straight(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my expört")
    return Export(encoder(), folder, TARGET, "Encoder 2", shapes={"length": range(1, 301)}).make().link()


@pytest.fixture(scope="module")
def branching(tmp_path_factory):
    return Export(flow(), tmp_path_factory.mktemp("flow"), TARGET, "flow").make().link()


def flat(arrays):
    return [array.ravel() for array in arrays]


@pytest.mark.one_in(2)
@pytest.mark.parametrize("threads", [0, 1, 3])
def test_one_instance_serves_every_size(straight, threads):
    with straight.create(threads) as run:
        for batch, length in [(2, 7), (130, 300), (1, 1), (5, 33)]:
            inputs = encoder_inputs(batch, length)
            assert_close(
                run(*inputs.values(), batch=batch, length=length), run_onnxruntime(encoder(), inputs)
            )
        assert run(*encoder_inputs(0, 4).values(), batch=0, length=4)[0].shape == (0, 4, 40)


def test_the_caller_is_one_of_the_threads(straight):
    before = set(os.listdir("/proc/self/task"))
    with straight.create(4):
        started = set(os.listdir("/proc/self/task")) - before
    assert len(started) == 3


def test_bad_inputs_give_codes_and_leave_the_instance_usable(straight):
    ids, scale = (inputs := encoder_inputs(2, 7)).values()
    misaligned = np.zeros(29, np.uint8)[1:].view(np.float32)
    with straight.create() as run:
        for arrays, batch, length, status, message in [
            ((ids + 10, scale), 2, 7, exports.BAD_INDEX, "index is out of range"),
            ((ids, scale), 2, 301, exports.BAD_SIZE, "length is 301, but it must be at most 300"),
            ((ids, scale), -2, 7, exports.BAD_SIZE, "batch is -2, but it must be at least 0"),
            ((ids, scale), 3, 7, exports.BAD_SIZE, "'ids' has 112 bytes, but its shape needs 168"),
            ((ids, scale), 2**61 + 2, 7, exports.BAD_SIZE, "does not fit in 64 bits"),
            ((ids, misaligned), 2, 7, exports.BAD_ARGUMENT, "'scale' is null, or not aligned"),
        ]:
            found = run.failure(*arrays, batch=batch, length=length)
            assert found[0] == status and message in found[1]
        assert straight.function("run")(run.handle, None, None, None) == exports.BAD_ARGUMENT
        assert_close(run(ids, scale, batch=2, length=7), run_onnxruntime(encoder(), inputs))


def test_wrong_weights_are_told_apart(straight, branching, tmp_path):
    own = (straight.folder / "encoder_2.weights").read_bytes()
    for data, status, message in [
        (own[:-1], exports.TRUNCATED, "truncated"),
        (own[:40], exports.TRUNCATED, "truncated"),
        (b"", exports.TRUNCATED, "truncated"),
        (own + b"\n", exports.FOREIGN, "not the weights file"),
        (own[:64] + bytes([own[64] ^ 1]) + own[65:], exports.FOREIGN, "damaged"),
        (own[:-1] + bytes([own[-1] ^ 128]), exports.FOREIGN, "damaged"),
        (b"text", exports.FOREIGN, "not the weights file"),
        ((branching.folder / "flow.weights").read_bytes(), exports.FOREIGN, "not the weights file"),
    ]:
        (tmp_path / "w").write_bytes(data)
        with pytest.raises(Failure, match=message) as raised:
            straight.create(weights=tmp_path / "w")
        assert raised.value.args[0] == status
    for path, message in [(tmp_path, "Is a directory"), (tmp_path / "absent", "No such file")]:
        with pytest.raises(Failure, match=message) as raised:
            straight.create(weights=path)
        assert raised.value.args[0] == exports.UNREADABLE


def test_large_weights_are_checked_and_their_file_is_needed_no_more(tmp_path):
    x, w = random(1, 301), random(301, 500)
    export = Export(make_model([node("MatMul", "x w", "y")], {"x": x}, {"w": w}), tmp_path).link()
    data = bytearray((path := tmp_path / "model.weights").read_bytes())
    with export.create() as run:
        for place in range(len(data) // 2, len(data) // 2 + 32, 8):  # Each lane of the checksum.
            data[place] ^= 4
            path.write_bytes(data)
            data[place] ^= 4
            with pytest.raises(Failure, match="damaged"):
                export.create()
        path.write_bytes(b"")
        assert_close(run(x), [x @ w])


def test_the_example_works_out_sizes(straight):
    inputs = encoder_inputs(3, 11)
    assert_close(straight.example(inputs.values()), flat(run_onnxruntime(encoder(), inputs)))
    assert "its shape needs" in straight.example(inputs.values(), "--shape", "batch=2", status=2)
    assert "no dynamic size 'rows'" in straight.example(inputs.values(), "--shape", "rows=2", status=2)
    assert "give 2 input and 6 output files" in straight.example([], status=2)
    assert "give --shape batch=N" in straight.example([i64([]), f32([])], status=2)


def test_branches_loops_and_sizes_from_data(branching):
    with branching.create() as run:
        for call in [(5, True, [2, 3]), (70, False, [4, 1]), (1, True, [0, 3])]:
            inputs = flow_inputs(*call)
            assert_close(run(*inputs.values()), run_onnxruntime(flow(), inputs))
        for size, status, message in [
            ([-1, 3], exports.BAD_SIZE, "in node 'widen' is -1, but it must be at least 0"),
            ([2, 4], exports.BAD_SIZE, "do not fit the model"),
            ([2**62, 3], exports.BAD_SIZE, "64 bits"),
            ([2**50, 3], exports.OUT_OF_MEMORY, "cannot allocate"),
        ]:
            found = run.failure(*flow_inputs(3, True, size).values())
            assert found[0] == status and message in found[1]


@needs("valgrind")
def test_valgrind_finds_nothing(straight, branching):
    under, inputs = VALGRIND.split(), encoder_inputs(3, 13)
    assert_close(straight.example(inputs.values(), under=under), flat(run_onnxruntime(encoder(), inputs)))
    assert "at least 0" in branching.example(flow_inputs(40, True, [-1, 3]).values(), under=under, status=2)


def test_two_models_link_into_one_program(straight, branching, tmp_path):
    (tmp_path / "both.c").write_text(f"""
        #include "{straight.folder}/encoder_2.h"
        #include "{branching.folder}/flow.h"
        int main(int count, char **paths) {{
            tw_encoder_2_instance *a;
            tw_flow_instance *b;
            int64_t id = 3, steps = 2, sizes[] = {{1, 1}};
            float x[] = {{7, 8, 9}}, size[] = {{2, 3}};
            tilewright_input to_a[] = {{{{&id, 8}}, {{x, 4}}}};
            tilewright_input to_b[] = {{{{&steps, 8}}, {{"", 1}}, {{size, 8}}, {{x, 12}}}};
            tilewright_output from_a[TW_ENCODER_2_OUTPUTS], from_b[TW_FLOW_OUTPUTS];
            if (tw_encoder_2_create(&a, paths[1], 2) || tw_flow_create(&b, paths[2], 2)) return 1;
            if (tw_encoder_2_run(a, sizes, to_a, from_a) || tw_flow_run(b, NULL, to_b, from_b)) return 2;
            const float *same = from_a[TW_ENCODER_2_OUTPUT_SAME].data;
            const float *wide = from_b[TW_FLOW_OUTPUT_WIDE].data;
            return same[0] * wide[5];
        }}""")
    stems = [each.folder / each.name for each in (straight, branching)]
    parts = [f"{stem}{suffix}" for stem in stems for suffix in (".o", "_runtime.c")]
    command("cc", "both.c", *parts, "-pthread", "-lm", cwd=tmp_path)
    command("./a.out", *(f"{stem}.weights" for stem in stems), cwd=tmp_path, status=63)


def test_names_stay_text(tmp_path, monkeypatch):
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    names = ['a*/b/*"\\', "a b", "A-B", "??/\n#error $(shell false) %s @name@", "größe", "模型", "%n"]
    size = 'n*/"??)\n=é'
    nodes = [node("Concat", "", "", axis=0)]
    nodes[0].input[:], nodes[0].output[:] = names, ["*/ out\\"]
    inputs = {name: random(2, seed=n) for n, name in enumerate(names)}
    model = make_model(nodes, inputs, shapes={name: [size] for name in names})
    export = Export(model, tmp_path, name="9 */$(false)\n").make()
    assert_close(export.example(inputs.values(), "--shape", f"{size}=2"), run_onnxruntime(model, inputs))
    for wrong in (0, 3, 5):
        arrays = [random(3 if n == wrong else 2) for n in range(len(names))]
        shown = names[wrong].replace("\n", "\\x0a")
    assert f"input '{shown}' has" in export.example(arrays, "--shape", f"{size}=2", status=2)


def test_requirements_random_keys_and_outputs_as_inputs(tmp_path):
    nodes = [node("Add", "x y", "sum"), node("RandomUniformLike", "x", "noise")]
    nodes.append(node("Concat", "y x", "joined", axis=0))
    x, y = random(5), random(5, seed=1)
    model = make_model(
        nodes, {"x": x, "y": y}, outputs=["sum", "noise", "joined"], shapes={"x": "a", "y": "b"}
    )
    export, python = Export(model, tmp_path).link(), tw.compile(model, seed=7)
    with export.create() as run, export.create() as other:
        assert not np.array_equal(run(x, y, a=5, b=5)[1], other(x, y, a=5, b=5)[1])
        status, message = run.failure(x, y[:4], a=5, b=4)
        assert status == exports.BAD_SIZE and "do not fit the model" in message
        export.function("seed")(run.handle, ctypes.c_uint64(7))
        ours, theirs = [x, y], [x, y]
        for _ in range(3):
            ours, theirs = run(ours[1], ours[0], a=5, b=5), python(theirs[1], theirs[0])
            assert_close(ours, theirs, 0, 0)


def test_make_keeps_an_object_that_is_named_like_a_source(tmp_path):
    model, x = make_model([node("Neg", "x", "y")], {"x": random(3)}), random(3)
    export = Export(model, tmp_path, TARGET, "example")
    os.utime(tmp_path / "example.o", (1, 1))
    np.testing.assert_array_equal(export.make().example([x])[0], -x)
