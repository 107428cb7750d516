"""Control flow, and sizes that come from data, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from support.onnx_models import assert_close, check_op, f32, i64, make_model, node, random, run_onnxruntime

import tilewright as tw


def graph(nodes, inputs, outputs):
    """`inputs` maps names to example arrays."""
    body = make_model(nodes, inputs, outputs=outputs.split()).graph
    body.name = outputs
    return body


def check_calls(model, calls, path):
    """Saving shows that the sizes are bound, and the model not specialised."""
    tw.compile(model).save(path / "m.twm")
    loaded = tw.load(path / "m.twm")
    for inputs in calls:
        assert_close(list(loaded.run(inputs)), run_onnxruntime(model, inputs))


def test_if_with_other_sizes(tmp_path):
    then = graph([node("Concat", "x x", "a", axis=0)], {}, "a")
    otherwise = graph([node("Neg", "x", "b")], {}, "b")
    calls = [{"c": np.array([flag]), "x": random(2, 3)} for flag in (True, False)]
    model = make_model([node("If", "c", "y", then_branch=then, else_branch=otherwise)], calls[0])
    check_calls(model, calls, tmp_path)


def test_loop_that_ends_by_its_condition_or_its_count(tmp_path):
    nodes = [node("Add", "v x", "w"), node("Less", "w most", "go"), node("Mul", "w table", "row")]
    body = graph(nodes, {"i": i64(0), "c": np.array(True), "v": f32(0)}, "go w row")
    calls = [{"n": i64(n), "x": f32(x)} for n, x in [(2**63 - 1, 1), (5, 1), (9, 30)]]
    constants = {"most": f32(40), "yes": np.array(True), "table": random(3)}
    check_calls(
        make_model([node("Loop", "n yes x", "y rows", body=body)], calls[0], constants), calls, tmp_path
    )


def test_scan_with_axes_and_directions(tmp_path):
    nodes = [node("Add", "s a", "t"), node("Mul", "t b", "u")]
    body = graph(nodes, dict.fromkeys("sab", random(3)), "t u")
    settings = {"scan_input_axes": [0, -1], "scan_input_directions": [1, 0], "scan_output_axes": [1]}
    scan = node("Scan", "h x z", "y ys", body=body, num_scan_inputs=2, scan_output_directions=[1], **settings)
    calls = [{"h": random(3), "x": random(n, 3), "z": random(3, n)} for n in (5, 1)]
    check_calls(make_model([scan], calls[0], shapes={"x": ["n", 3], "z": [3, "n"]}), calls, tmp_path)


@pytest.mark.parametrize(
    ("op", "operands", "values"),
    [
        ("Reshape", "x s", [[3, 4], [0, -1], [-1, 1]]),
        ("Expand", "x s", [[1, 1], [2, 6]]),
        ("Tile", "x s", [[2, 1], [0, 3]]),
        ("ConstantOfShape", "s", [[2, 3], [0, 1]]),
        ("Slice", "x s ends", [[0, 1], [-1, -4], [5, -99]]),
        ("Pad", "x s", [[0, 1, 2, 0], [1, -2, 0, 1]]),
    ],
)
def test_sizes_computed_from_data(op, operands, values, tmp_path):
    calls = [{"x": random(2, 6), "f": f32(value)} for value in values]
    nodes = [node("Cast", "f", "s", to=onnx.TensorProto.INT64), node(op, operands, "y")]
    check_calls(make_model(nodes, calls[0], {"ends": i64([2, 5])}), calls, tmp_path)


@pytest.mark.parametrize("kind", [f32, i64])
def test_range_of_inputs(kind, tmp_path):
    calls = [dict(zip("abc", map(kind, each), strict=True)) for each in [(1, 9, 3), (9, 1, -2), (4, 1, 1)]]
    check_calls(make_model([node("Range", "a b c", "y")], calls[0]), calls, tmp_path)
    with pytest.raises(tw.Error, match="at least 0"):
        tw.load(tmp_path / "m.twm")(kind(0), kind(3), kind(0))


@pytest.mark.one_in(3)
def test_selections():
    x = random(9, 2, 2, dtype=np.bool_).astype(np.float32)
    check_op("NonZero", x)
    check_op("Compress", x, random(9, dtype=np.bool_), axis=0)
    check_op("Unique", x, axis=0, sorted=0, outputs=4, forms=["dynamic"])
    check_op("Unique", random(40, dtype=np.int64), outputs=4, forms=["dynamic"])


def test_non_max_suppression():
    operands = random(2, 30, 4), random(2, 3, 30), i64([6]), f32([0.2]), f32([0.1])
    check_op("NonMaxSuppression", *operands, forms=["dynamic"])
