import json
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from support.onnx_models import f32, make_model, node, random

FIVE_MINUS_TWO = ["--input", "1x2xf32=5", "--input", "1x2xf32=2"]


def test_inputs_by_position_and_by_name(cli, source, compiled):
    by_position = cli("run", source, "--input", "2x2xf32=1,2,3,4", "--input", "2x2xf32=1")
    assert (by_position.status, by_position.err) == (0, "")
    assert by_position.out == "difference=2x2xf32=0.0,1.0,2.0,3.0\n"
    assert cli("run", compiled, "--input", "y=2x2xf32=1", "--input", "x=2x2xf32=1,2,3,4") == by_position


def test_inputs_and_outputs_in_files(cli, compiled):
    x, y = random(3, 2), random(3, 2, seed=1)
    np.savez_compressed("in.npz", x=x)
    np.save("a=b c.npy", np.asfortranarray(y.astype(">f4")))
    assert cli("run", compiled, "--inputs", "in.npz", "--input", "y=@a=b c.npy", "-o", "out.npz").status == 0
    np.testing.assert_array_equal(np.load("out.npz")["difference"], x - y)


def test_seeded_inputs(cli, source, compiled):
    result = cli("run", compiled, "--shape", "rows=3", "--json")
    report = json.loads(result.out)
    assert "seeded inputs" in result.err and report["seeded_inputs"]
    assert report["outputs"][0]["shape"] == [3, 2] and len(set(report["outputs"][0]["values"])) == 6
    assert cli("run", compiled, "--shape", "y=3x2", "--json").out == result.out
    assert cli("run", source, "--shape", "rows=3", "--json").out == result.out
    assert cli("run", compiled).out.startswith("difference=1x2xf32=")


@pytest.mark.parametrize(("expected", "status"), [([[3, 3]], 0), ([[3, 3.01]], 1), ([3, 3], 1)])
def test_expect(cli, compiled, expected, status):
    np.savez("named.npz", difference=f32(expected))
    np.savez("positional.npz", f32(expected))
    assert cli("run", compiled, *FIVE_MINUS_TWO, "--expect", "positional.npz").status == status
    result = cli("run", compiled, *FIVE_MINUS_TWO, "--expect", "named.npz", "--json")
    assert (result.status, json.loads(result.out)["matches"]) == (status, not status)


def test_json_has_no_bare_nan(cli, compiled):
    result = cli("run", compiled, "--input", "1x2xf32=nan,-inf", "--input", "1x2xf32=0", "--json")
    assert json.loads(result.out)["outputs"][0]["values"] == ["nan", "-inf"]


def test_a_compiled_model_is_known_by_its_content(cli, compiled):
    shutil.copy(compiled, "model.bin")
    assert cli("run", "model.bin", *FIVE_MINUS_TWO).out == "difference=1x2xf32=3.0,3.0\n"


@pytest.mark.parametrize("name", ["file", "[/bold]:smile:", "a/b=c", "\x1b[2J"])
def test_names_stay_text(cli, name):
    onnx.save(make_model([node("Neg", "x", name)], {"x": f32([0])}), "model.onnx")
    result = cli("run", "model.onnx", "--input", "1xf32=2", "-o", "out.npz")
    assert result.out == name.replace("\x1b", r"\x1b") + "=1xf32=-2.0\n"
    assert np.load("out.npz")[name] == [-2]


def test_bf16_survives_files(cli):
    x = random(5, dtype=ml_dtypes.bfloat16)
    onnx.save(make_model([node("Neg", "x", "y")], {"x": x}), "model.onnx")
    np.save("x.npy", x)
    assert cli("run", "model.onnx", "--input", "@x.npy", "-o", "y.npz").status == 0
    np.testing.assert_array_equal(np.load("y.npz")["y"].view(x.dtype), -x)
    assert cli("run", "model.onnx", "--input", "@x.npy", "--expect", "y.npz").status == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--input", "1x2xf32=1"], "input 'y' is missing"),
        (["--input", "z=1x2xf32=1"], "no input 'z'"),
        (["--input", "x=1x2xf32=1"] * 2, "given twice"),
        (["--input", "1x2xf64=1"] * 2, "has type float64"),
        (["--input", "1x3xf32=1"] * 2, "has shape (1, 3)"),
        (["--input", "@none.npy"], "cannot read 'none.npy'"),
        (["--input", "@other.npz"], "'other.npz' is not a .npy file"),
        (["--input", "@objects.npy"], "'objects.npy' is not a .npy file of numbers"),
        (["--inputs", "cut.npz"], "'cut.npz' is not a .npz file"),
        (["--expect", "other.npz"], "the model gives 'difference'"),
        (["--expect", "other.npz", "-o", "other.npz"], "another name"),
        (["--shape", "rows=9"], "within 1..8"),
        (["--shape", "x=1x3"], "gives input 'x' (1, 3)"),
        (["--shape", "columns=1"], "symbol ('rows')"),
        (["--shape", "rows=2", *FIVE_MINUS_TWO], "--shape does not allow"),
        (["--target", "cpu:neoverse-n1"], "leave out --target"),
        (["--device", "abacus"], "no driver"),
        (["--threads", "0"], "1 or more"),
    ],
)
def test_refusals(refused, compiled, options, message):
    np.savez("other.npz", other=f32([1]))
    np.save("objects.npy", np.array([None]))
    Path("cut.npz").write_bytes(Path("other.npz").read_bytes()[:100])
    assert message in refused("run", compiled, *options)


def test_labels_of_a_model_that_is_compiled_when_it_is_called(cli):
    labels = {"classlabels_strings": ["low", "high"], "coefficients": [-1.0, 1.0], "intercepts": [0.0, 0.0]}
    classifier = node("LinearClassifier", "sums", "label scores", domain="ai.onnx.ml", **labels)
    inputs = {"x": np.ones((1, 3), np.float32), "axes": np.array([1], np.int64)}
    model = make_model([node("ReduceSum", "x axes", "sums"), classifier], inputs, outputs=["label"])
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    onnx.save(model, "m.onnx")
    result = cli("run", "m.onnx", "--input", "1x3xf32=1", "--input", "1xi64=1")
    assert result.status == 0 and result.out.startswith("label=1x") and result.out.endswith("=1\n")
