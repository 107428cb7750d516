"""What differs by system or processor, and each kind of CPU kernel. It also runs under Wine and QEMU.

So it needs only pytest, NumPy and onnx, and compiles little.
"""

import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import tilewright as tw
from tilewright.lowering import kernel_cache, workers
from tilewright.runtime.model import time_commands
from tilewright.targets import find_target

_generator = np.random.default_rng(0)


def random(*shape, dtype=np.float32):
    if np.issubdtype(dtype, np.integer):
        return _generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    return _generator.standard_normal(shape).astype(dtype)


def node(op, inputs, outputs="y", **attributes):
    return helper.make_node(op, inputs.split(), outputs.split(), **attributes)


def graph(nodes, inputs, weights=(), outputs="y"):
    types = {name: helper.np_dtype_to_tensor_dtype(array.dtype) for name, array in inputs.items()}
    return helper.make_graph(
        nodes,
        "graph",
        [helper.make_tensor_value_info(name, types[name], array.shape) for name, array in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs.split()],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in dict(weights).items()],
    )


def model(*arguments, **options):
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", 3)]
    return helper.make_model(graph(*arguments, **options), opset_imports=opsets)


TREE = node(
    "TreeEnsembleRegressor",
    "x",
    domain="ai.onnx.ml",
    n_targets=1,
    nodes_treeids=[0] * 5,
    nodes_nodeids=range(5),
    nodes_featureids=[0, 2, 0, 0, 0],
    nodes_modes=["BRANCH_LEQ"] * 2 + ["LEAF"] * 3,
    nodes_values=[0.1, -0.2, 0.0, 0.0, 0.0],
    nodes_truenodeids=[1, 3, 0, 0, 0],
    nodes_falsenodeids=[2, 4, 0, 0, 0],
    target_treeids=[0] * 3,
    target_nodeids=[2, 3, 4],
    target_ids=[0] * 3,
    target_weights=[1.0, 2.0, 3.0],
)
ATTENTION = [node("MatMul", "q k", "s"), node("Softmax", "s", "p"), node("MatMul", "p v")]
KERNELS = {
    "elements": ([node("Tanh", "x", "t"), node("Add", "t x")], {"x": random(37)}),
    "halves": ([node("Neg", "x")], {"x": random(37, dtype=np.float16)}),
    "remainder": ([node("Mod", "x z", fmod=1)], {"x": 9 * random(5), "z": random(5)}),
    "gather": ([node("Gather", "x at")], {"x": random(9, 5), "at": np.array([8, -2, 0])}),
    "rows": ([node("Softmax", "x")], {"x": random(3, 37)}),
    "windows": ([node("MaxPool", "x", kernel_shape=[2, 2])], {"x": random(1, 3, 5, 7)}),
    "scan": ([node("CumSum", "x axis")], {"x": random(2, 37)}, {"axis": 1}),
    "sort": ([node("TopK", "x k", "y at")], {"x": random(2, 300)}, {"k": [300]}),
    "fourier": ([node("DFT", "x")], {"x": random(2, 64, 2) / 8}),
    "few_rows": ([node("MatMul", "x z")], {"x": random(1, 19), "z": random(19, 21)}),
    "panels": ([node("MatMul", "x w")], {"x": random(29, 19)}, {"w": random(19, 37)}),
    "integers": (
        [node("MatMulInteger", "x w")],
        {"x": random(9, 20, dtype=np.uint8)},
        {"w": random(20, 17, dtype=np.int8)},
    ),
    "winograd": (
        [node("Conv", "x w", pads=[1] * 4)],
        {"x": random(1, 64, 16, 16)},
        {"w": random(64, 64, 3, 3) / 64},
    ),
    "attention": (ATTENTION, {"q": random(2, 17, 8), "k": random(2, 8, 19), "v": random(2, 19, 8)}),
    "forest": ([TREE], {"x": random(19, 3)}),
}


@pytest.mark.parametrize("kind", KERNELS)
def test_kernel(kind):
    source, inputs = model(*KERNELS[kind]), KERNELS[kind][1]
    (expected,) = ReferenceEvaluator(source).run(None, inputs)
    np.testing.assert_allclose(tw.compile(source)(**inputs)[0], expected, rtol=1e-5, atol=1e-5)


def test_a_loop():
    x, count = random(5), np.array(3)
    steps = [node("Identity", "more", "again"), node("Add", "value value", "twice")]
    body = graph(steps, {"step": count, "more": np.array(True), "value": x}, outputs="again twice")
    source = model([node("Loop", "count go x", body=body)], {"count": count, "x": x}, {"go": True})
    np.testing.assert_array_equal(tw.compile(source)(count, x)[0], 8 * x)


def test_a_session_attends_to_its_cache():
    steps = random(3, 1, 2, 1, 8)
    nodes = [
        node("Concat", "past x", "present", axis=2),
        node("Transpose", "present", "k", perm=[0, 1, 3, 2]),
    ]
    nodes += [node("MatMul", "x k", "s"), node("Softmax", "s", "p"), node("MatMul", "p present")]
    source = model(nodes, {"x": steps[0], "past": steps[0]}, outputs="y present")
    source.graph.input[1].type.tensor_type.shape.dim[2].dim_param = "length"
    session, past = tw.compile(source, state={"present": "past"}).session(), steps[0][:, :, :0]
    for x in steps:
        expected, past = ReferenceEvaluator(source).run(None, {"x": x, "past": past})
        np.testing.assert_allclose(session(x)[0], expected, rtol=1e-5, atol=1e-5)


X, W = random(2, 400_000), random(2, 400_000)
"""Enough for many workgroups, and for weights that several threads read from a file."""
SUM = model([node("Add", "x w")], {"x": X}, {"w": W})


@pytest.fixture(scope="module")
def adder():
    return tw.compile(SUM, threads=3)


def test_workers_sleep_and_wake_and_callers_share_them(adder):
    for _ in range(3):
        with ThreadPoolExecutor(2) as callers:
            for x, outputs in zip([X, W], callers.map(adder, [X, W]), strict=True):
                np.testing.assert_array_equal(outputs[0], x + W)
        time.sleep(0.02)


def test_the_native_clock_counts_nanoseconds(adder):
    start = time.perf_counter_ns()
    spans = [span for each in time_commands(adder, {"x": X}).submissions for span in each.spans]
    assert 2_000 < max(span.end for span in spans) < time.perf_counter_ns() - start


def test_a_loaded_model_outlives_its_file(adder, tmp_path):
    adder.save(path := tmp_path / "mödel 模型.twm")
    loaded = tw.load(path)
    loaded.save(path)
    path.unlink()
    np.testing.assert_array_equal(loaded(X)[0], X + W)


def test_a_file_is_replaced_while_another_thread_has_it_open(adder, tmp_path):
    (path := tmp_path / "m.twm").write_bytes(b"old")
    reader, seen = path.open("rb"), []
    closing = threading.Timer(0.2, lambda: (seen.append(reader.read()), reader.close()))
    closing.start()
    adder.save(path)
    closing.join()
    assert seen == [b"old"] and os.listdir(tmp_path) == ["m.twm"]
    np.testing.assert_array_equal(tw.load(path)(X)[0], X + W)


def test_the_kernel_cache_keeps_every_byte(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(tmp_path / "my cäche"))
    code = b"\r\n" + bytes(range(256))
    assert kernel_cache.keep(["a"], lambda: code) == kernel_cache.stored(["a"]) == code


def test_a_compile_worker_answers(monkeypatch):
    """The caller is kept busy until the other process has taken a job."""
    monkeypatch.setattr(workers, "usable_cores", lambda: 2)
    with workers.Workers() as started:
        started.start()
        while (answer := started.run([partial(time.sleep, 0.05), *[os.getpid] * 2])[1:]) == [os.getpid()] * 2:
            assert started._pool._workers[0].process.poll() is None
    assert set(answer) - {os.getpid()}


def test_the_command_line(adder, tmp_path):
    adder.save(tmp_path / "模型.twm")
    command = [sys.executable, "-m", "tilewright", "bench", "模型.twm"]
    output = subprocess.check_output([*command, "--json", "--seconds", "0.01"], cwd=tmp_path)
    assert X.nbytes < json.loads(output)["peak_memory_bytes"] < 1 << 34


def test_weights_in_a_file_of_their_own_are_let_go(tmp_path):
    source = onnx.ModelProto.FromString(SUM.SerializeToString())
    onnx.save(source, tmp_path / "m.onnx", save_as_external_data=True, location="weights")
    compiled = tw.compile(tmp_path / "m.onnx")
    (tmp_path / "weights").unlink()
    np.testing.assert_array_equal(compiled(X)[0], X + W)


def test_arms_dot_products_are_found():
    """The tests run on no Arm processor without them."""
    features = find_target("cpu").features
    assert ("dotprod" in features) == ("neon" in features)
