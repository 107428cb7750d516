import json

import numpy as np
import onnx
import pytest
from support.export_models import flow, flow_inputs
from support.graphs import GPU_TARGETS
from support.onnx_models import f32, i64, make_model, node, random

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
    assert (document["kernels"], document["difference"]) == (3, None)
    assert 0 < document["largest_kernel_error"] < 1e-6 and document["outputs"][0]["matches"]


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


@pytest.mark.parametrize("precision", ["bf16", "w8"])
def test_narrow_precisions_match(cli, network, precision):
    assert checked(cli, network, "--precision", precision)["matches"]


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
