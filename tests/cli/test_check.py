import json

import numpy as np
import onnx
import pytest
from support.export_models import flow, flow_inputs
from support.graphs import GPU_TARGETS
from support.onnx_models import f32, i64, make_model, node, random
from support.precisions import narrowed

from tilewright.graph import simplify
from tilewright.ir import primitives as p
from tilewright.kernels import arithmetic


@pytest.fixture
def network(tmp_path):
    """Two layers of one structure, and a third whose kernel has a Tanh in its middle."""
    nodes = []
    for n, function in enumerate(["Relu", "Relu", "Tanh"]):
        steps = [
            ("MatMul", f"x{n} w{n}", f"a{n}"),
            (function, f"a{n}", f"b{n}"),
            ("Mul", f"b{n} two", f"x{n + 1}"),
        ]
        nodes += [node(*step, name=f"{step[0]} {n}") for step in steps]
    constants = {"two": f32(2), **{f"w{n}": random(24, 24, seed=n) / 8 for n in range(3)}}
    onnx.save(make_model(nodes, {"x0": random(5, 24)}, constants), path := tmp_path / "network.onnx")
    return path


@pytest.fixture
def wrong_tanh(monkeypatch):
    right = arithmetic.elementwise
    monkeypatch.setattr(
        arithmetic,
        "elementwise",
        lambda kind, *x: right(kind, *x) * 1.01 if kind == "tanh" else right(kind, *x),
    )


def checked(cli, *arguments):
    result = cli("check", *arguments, "--json")
    document = json.loads(result.out)
    assert result.status == (0 if document["matches"] else 1)
    return document


def test_a_right_model_matches(cli, network):
    document = checked(cli, network)
    assert (document["kernels"], document["difference"]) == (3, None) and document["cost"] is None
    assert 0 < document["largest_kernel_error"] < 1e-6 and document["outputs"][0]["matches"]


@pytest.mark.one_in(3)
@pytest.mark.parametrize("device", ["cpu", *GPU_TARGETS.values()])
def test_a_planted_miscompile_is_named_within_its_kernel(cli, network, wrong_tanh, device):
    target = {device: target for target, device in GPU_TARGETS.items()}.get(device, "cpu")
    found = checked(cli, network, "--target", target, "--device", device)["difference"]
    assert (found["nodes"], found["kernel"]) == (["Tanh 2"], "contract_1")
    assert found["relative_error"] == pytest.approx(0.01, rel=1e-2) and "at worst [" in found["detail"]


def test_tolerances_for_each_element(cli, refused, network, wrong_tanh):
    assert checked(cli, network, "--rtol", 0.011, "--atol", 1e-5)["matches"]
    result = cli("check", network, "--rtol", 0.009, "--atol", 1e-5)
    assert (
        result.status == 1 and "the first node that differs is 'Tanh 2', in kernel contract_1" in result.out
    )
    assert "0 or more" in refused("check", network, "--atol", "nan")


def test_a_planted_wrong_rewrite_is_named(cli, network, monkeypatch):
    right = simplify._simpler

    def wrong(tensor):
        return tensor.operands[0] if tensor.primitive == p.Elementwise("tanh") else right(tensor)

    monkeypatch.setattr(simplify, "_simpler", wrong)
    result = cli("check", network)
    assert (
        result.status == 1 and "all 3 dispatches match" in result.out and "differs is 'Tanh 2':" in result.out
    )


@pytest.mark.parametrize("precision", ["tf32", "bf16", "w8"])
def test_narrow_precisions_match(cli, network, precision):
    assert checked(cli, network, "--precision", precision)["matches"]


def distance(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.fixture
def deep(cli):
    """Twelve layers in the working folder. The weights of the fourth have an outlier in each column."""
    weights = [random(64, 64, seed=n) / 6 for n in range(12)]
    weights[3][0] = 4
    nodes = []
    for n in range(12):
        nodes += [
            node("MatMul", f"x{n} w{n}", f"a{n}", name=f"product {n}"),
            node("Tanh", f"a{n}", f"x{n + 1}"),
        ]
    constants = {f"w{n}": matrix for n, matrix in enumerate(weights)}
    onnx.save(make_model(nodes, {"x0": random(40, 64)}, constants), "deep.onnx")
    np.savez("inputs.npz", x0=random(40, 64))
    return weights


@pytest.mark.one_in(2)
@pytest.mark.parametrize("precision", ["w8", "int8"])
def test_the_cost_of_each_layer(cli, deep, precision):
    def product(x, w):
        return np.matmul(*narrowed(x, w, precision, "cpu"))

    document = checked(cli, "deep.onnx", "--inputs", "inputs.npz", "--precision", precision)
    exact = narrow = np.float64(random(40, 64))
    close = 0.2 if precision == "int8" else 1e-3
    for n, (layer, w) in enumerate(zip(document["cost"]["layers"], deep, strict=True)):
        alone, exact, narrow = product(exact, w), exact @ w, product(narrow, w)
        assert layer["nodes"] == [f"product {n}"]
        assert layer["error"] == pytest.approx(distance(alone, exact), rel=0.01)
        assert layer["accumulated_error"] == pytest.approx(distance(narrow, exact), rel=close)
        exact, narrow = np.tanh(exact), np.tanh(narrow)
    (output,), cosine = (
        document["cost"]["outputs"],
        np.vdot(exact, narrow) / np.linalg.norm(exact) / np.linalg.norm(narrow),
    )
    assert output["relative_error"] == pytest.approx(distance(narrow, exact), rel=close)
    assert 1 - output["cosine"] == pytest.approx(1 - cosine, rel=2 * close)
    assert document["matches"] and document["largest_kernel_error"] < 1e-5


def test_the_text_has_the_worst_layers(cli, deep):
    result = cli("check", "deep.onnx", "--precision", "w4")
    rows = [line.split() for line in result.out.splitlines() if "'product " in line]
    errors = [float(row[0]) for row in rows]
    assert result.status == 0 and len(rows) == 10 and "and 2 more" in result.out
    assert errors == sorted(errors, reverse=True) and 0.05 < errors[0] < 0.15


def test_int8_keeps_the_limit_for_kernels(cli, deep, wrong_tanh):
    assert checked(cli, "deep.onnx", "--precision", "int8")["difference"]["kernel"]


@pytest.mark.one_in(2)
@pytest.mark.parametrize(("precision", "error"), [("tf32", 3e-4), ("int8", 9e-3)])
def test_the_cost_of_a_product_in_a_loop(cli, precision, error):
    constants = {"w": random(1, 40, 40) / 6, "r": random(1, 40, 40, seed=1) / 6}
    onnx.save(
        make_model([node("RNN", "x w r", "y", hidden_size=40)], {"x": random(5, 3, 40)}, constants),
        "rnn.onnx",
    )
    document = checked(cli, "rnn.onnx", "--precision", precision)
    first, recurrent = document["cost"]["layers"]
    assert document["matches"] and first["error"] == first["accumulated_error"] == pytest.approx(
        error, rel=0.3
    )
    assert error / 2 < recurrent["error"] < recurrent["accumulated_error"]


def test_control_flow_and_late_sizes(cli):
    onnx.save(flow(), "flow.onnx")
    np.savez("inputs.npz", **flow_inputs(3, True, [2, 3]))
    document = checked(cli, "flow.onnx", "--inputs", "inputs.npz")
    assert document["matches"] and document["kernels"] > 3


def test_random_numbers_updates_and_inputs_that_decide_structure(cli):
    nodes = [
        node("RandomUniformLike", "x", "noise"),
        node("ScatterElements", "x places noise", "updated", reduction="add"),
        node("ReduceSum", "updated axes", "y"),
    ]
    inputs = {"x": random(3, 4), "places": np.ones((3, 4), np.int64), "axes": i64([1])}
    onnx.save(make_model(nodes, inputs), "model.onnx")
    assert checked(cli, "model.onnx")["matches"]


def test_a_compiled_model_is_refused(refused, compiled):
    assert "takes the model's source file" in refused("check", compiled)
