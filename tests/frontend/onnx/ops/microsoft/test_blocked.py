"""Files that ONNX Runtime saves with all its optimisations."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from support.onnx_models import assert_close, f32, make_model, node, random, run, run_onnxruntime

import tilewright as tw

NCHWC = "com.microsoft.nchwc"


def optimised(model, folder):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(folder / "all.onnx"), 4
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    result = onnx.load(folder / "all.onnx")
    if not any(each.domain == NCHWC for each in result.graph.node):
        pytest.skip("ONNX Runtime has no blocked layout for this CPU")
    return result


def test_pooling_alone_needs_no_block_size(tmp_path):
    nodes = [
        node("MaxPool", "x", "a", kernel_shape=[2, 2]),
        node("AveragePool", "a", "y", kernel_shape=[3, 2]),
    ]
    model = make_model(nodes, inputs := {"x": random(2, 32, 6, 5)})
    assert_close(run(optimised(model, tmp_path), inputs), run_onnxruntime(model, inputs))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_a_network_whose_last_layer_tells_the_block_size(mode, tmp_path):
    nodes = [
        node("Conv", "x first bias", "a", pads=[1, 1, 1, 1]),
        node("Relu", "a", "b"),
        node("MaxPool", "b", "c", kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", "c depthwise", "d", group=32, pads=[1, 1, 1, 1]),
        node("Add", "c d", "e"),
        node("GlobalAveragePool", "e", "f"),
        node("GlobalMaxPool", "e", "g"),
        node("Add", "f g", "h"),
        node("Mul", "e h", "i"),
        node("AveragePool", "i", "j", kernel_shape=[3, 3], pads=[1, 1, 1, 1]),
        node("Concat", "j c", "k", axis=1),
        node("Conv", "k grouped", "l", group=2),
        helper.make_node(
            "Resize",
            ["l", "", "scales"],
            ["m"],
            mode=mode,
            nearest_mode="floor",
            coordinate_transformation_mode="asymmetric" if mode == "nearest" else "half_pixel",
        ),
        node("Conv", "m last", "n"),
        node("Transpose", "n", "y", perm=[0, 2, 3, 1]),
    ]
    shapes = {
        "first": (32, 3, 3, 3),
        "bias": (32,),
        "depthwise": (32, 1, 3, 3),
        "grouped": (32, 32, 1, 1),
        "last": (3, 32, 2, 1),
    }
    constants = {name: random(*shape) / 5 for name, shape in shapes.items()} | {"scales": f32([1, 1, 2, 3])}
    inputs = {"x": random(2, 3, 10, 8)}
    model = make_model(nodes, inputs, constants)
    assert_close(run(optimised(model, tmp_path), inputs), run_onnxruntime(model, inputs), atol=1e-4)


def blocked_conv(block, channels, filters):
    """With the plain weights. The model's are padded and arranged as a CPU of that block size has them."""
    weights, inputs = random(filters, channels, 2, 3), {"x": random(1, channels, 4, 5)}
    padded = np.pad(weights, [(0, -filters % block), (0, -channels % block), (0, 0), (0, 0)])
    arranged = padded.reshape(len(padded) // block, block, -1, block, 2, 3).transpose(0, 2, 4, 5, 3, 1)
    nodes = [
        node("ReorderInput", "x", "a", domain=NCHWC),
        node("Conv", "a w", "b", domain=NCHWC),
        node("ReorderOutput", "b", "y", channels=filters, domain=NCHWC),
    ]
    model = make_model(nodes, inputs, {"w": arranged.reshape(padded.shape)})
    model.opset_import.append(helper.make_opsetid(NCHWC, 1))
    return model, make_model([node("Conv", "x w", "y")], inputs, {"w": weights}), inputs


@pytest.mark.parametrize(("block", "channels", "filters"), [(8, 16, 20), (8, 20, 32), (16, 20, 20)])
def test_files_from_either_kind_of_cpu(block, channels, filters):
    model, plain, inputs = blocked_conv(block, channels, filters)
    assert_close(run(model, inputs), run_onnxruntime(plain, inputs), atol=1e-4)


@pytest.mark.parametrize("block", [8, 16])
def test_a_file_that_does_not_tell_is_refused(block):
    with pytest.raises(tw.Error, match="ORT_ENABLE_EXTENDED"):
        tw.compile(blocked_conv(block, 32, 30)[0])
