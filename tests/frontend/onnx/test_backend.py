"""The standard's own node cases, on generated kernels, at the standard's tolerances."""

import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner
from support.onnx_models import make_model, node, random

import tilewright as tw
from tilewright import onnx_backend
from tilewright.frontend.onnx.tensors import DTYPES

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    CASES = {case.name.removeprefix("test_"): case for case in load_model_tests(kind="node")}

LINES = Path(__file__).with_name("expected_failures.txt").read_text().splitlines()
EXPECTED_FAILURES = dict(line.split() for line in LINES if line and not line.startswith("#"))

DOMAINS = ("", "ai.onnx.ml", "ai.onnx.preview")


def is_in_scope(model):
    """In one of the standard's domains for inference, with tensors of our types for inputs and outputs."""
    types = {value.type.tensor_type.elem_type for value in (*model.graph.input, *model.graph.output)}
    return types <= DTYPES.keys() and all(each.domain in DOMAINS for each in model.graph.node)


IN_SCOPE = [name for name, case in CASES.items() if is_in_scope(case.model)]


def arrays(values):
    return [onnx.numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in values]


def run_case(case):
    prepared = onnx_backend.prepare(case.model)
    return [(arrays(expected), prepared.run(arrays(inputs))) for inputs, expected in case.data_sets]


def compare(case, results):
    for expected, actual in results:
        Runner.assert_similar_outputs(expected, actual, case.rtol, case.atol)


PASSING = [name for name in IN_SCOPE if name not in EXPECTED_FAILURES]


MANY_AND_COSTLY = [
    "attention",
    "cast",
    "castlike",
    "gridsample",
    "linear",
    "nonmaxsuppression",
    "reduce",
    "resize",
    "sce",
    "unique",
]
"""These ops have tests of their own too."""


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.one_in(4)] * (name.partition("_")[0] in MANY_AND_COSTLY))
        for name in PASSING
        if "_expanded" not in name
    ],
)
def test_case(name):
    compare(CASES[name], run_case(CASES[name]))


@pytest.mark.one_in(25)
@pytest.mark.parametrize("name", [name for name in PASSING if "_expanded" in name])
def test_case_written_in_other_ops(name):
    compare(CASES[name], run_case(CASES[name]))


@pytest.mark.parametrize(("name", "reason"), EXPECTED_FAILURES.items())
def test_a_listed_case_still_fails_as_listed(name, reason):
    """When one passes, take it off the list."""
    case = CASES[name]
    if reason == "refused":
        with pytest.raises(tw.Error):
            run_case(case)
        return
    assert reason in ("random", "rounding")
    results = run_case(case)
    for expected, actual in results:
        assert [(a.dtype, a.shape) for a in actual] == [(e.dtype, e.shape) for e in expected]
        if reason == "rounding":
            for ours, theirs in zip(actual, expected, strict=True):
                error = np.linalg.norm(ours.astype(np.float64) - theirs)
                assert error <= np.finfo(theirs.dtype).eps * np.linalg.norm(theirs.astype(np.float64))
    with pytest.raises(AssertionError):
        compare(case, results)


def test_the_other_cases_are_refused_when_they_are_prepared():
    for name in CASES.keys() - IN_SCOPE:
        with pytest.raises(tw.Error, match="not supported"):
            onnx_backend.prepare(CASES[name].model)


def test_inputs_by_position_by_name_or_alone():
    x = random(2, 3)
    prepared = onnx_backend.prepare(make_model([node("Neg", "x", "y")], {"x": x}))
    for inputs in ([x], {"x": x}, x):
        outputs = prepared.run(inputs)
        np.testing.assert_array_equal(outputs[0], -x)
        np.testing.assert_array_equal(outputs["y"], -x)


def test_one_node():
    a, b = random(2, 3), random(3)
    np.testing.assert_array_equal(onnx_backend.run_node(node("Add", "a b", "y"), [a, b])[0], a + b)
    with pytest.raises(tw.Error, match="2 inputs, but 1"):
        onnx_backend.run_node(node("Add", "a b", "y"), [a])


def test_devices():
    assert onnx_backend.supports_device("CPU")
    assert not onnx_backend.supports_device("ABACUS")
