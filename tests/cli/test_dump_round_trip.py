"""What `compile --dump` writes after any stage is a whole description of the model, weights aside."""

import onnx
import pytest
from onnx import helper
from support.onnx_models import i64, make_model, node, random

from tilewright import compiler
from tilewright.settings import Settings

ODD = 'a "q" \\ é\n名 // }'


def odd_names():
    nodes = [
        helper.make_node("Mul", [ODD, f"w {ODD}"], ["product"], f"first {ODD}"),
        helper.make_node("Softmax", ["product"], [f"out {ODD}"], "é"),
    ]
    return make_model(nodes, {ODD: random(3, 80)}, {f"w {ODD}": random(80)}, shapes={ODD: (ODD, 80)})


def convolution():
    nodes = [node("Conv", "x w", "c", pads=[1] * 4), node("Relu", "c", "r"), node("Add", "r x", "y")]
    shapes = {"x": ("min", 8, "h + 1", 24)}  # Whole register tiles, so that there is one micro-kernel.
    return make_model(nodes, {"x": random(1, 8, 5, 24)}, {"w": random(8, 8, 3, 3)}, shapes=shapes)


def fills_and_copies():
    nodes = [node("Shape", "x", "s"), node("ConstantOfShape", "s", "z"), node("Gather", "x i", "g")]
    inputs = {"x": random(3, 2), "i": i64([0])}
    return make_model(nodes, inputs, outputs=["z", "x", "g", "s"], shapes={"x": ("n", 2)})


@pytest.mark.one_in(2)
@pytest.mark.parametrize("model", [odd_names, convolution, fills_and_copies])
def test_every_stage_prints_the_same_and_lowers_to_the_same(cli, tmp_path, model):
    onnx.save(model(), "model.onnx")
    assert cli("compile", "model.onnx", "-o", "model.twm", "--dump", "dump").status == 0
    stages, passes = sorted((tmp_path / "dump").glob("*.mlir")), [str(p) for p in compiler.passes(Settings())]
    assert len(stages) == len(passes) + 1
    for stage, step, following in zip(stages, [*passes, ""], [*stages[1:], stages[-1]], strict=True):
        lowered = cli("opt", stage, "-p", step)
        assert (lowered.err, lowered.out) == ("", following.read_text()), stage.name
    for stage in stages[: passes.index(next(each for each in passes if "generate-kernels" in each)) + 2]:
        assert cli("opt", stage).out == stage.read_text(), stage.name
