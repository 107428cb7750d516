"""Wrong results that users of other compilers reported, each with the value that the specification gives."""

import numpy as np
import pytest
from onnx import TensorProto
from support.faults import TARGETS, Case, check_cases, op, whole
from support.graphs import device_for
from support.onnx_models import f32, i64, make_model, node, random

import tilewright as tw


def masked_attention():
    """No query sees the first 256 keys, which is at least one tile on every target."""
    q, k, v = random(1, 3, 16), random(1, 16, 260), random(1, 260, 16)
    mask = f32([-np.inf] * 256 + [0] * 4)
    weights = np.exp(q.astype("f8") @ k + mask)
    formula = op("MatMul", op("Softmax", op("Add", op("MatMul", q, k), mask)), v)
    return Case("masked attention", formula, weights / weights.sum(-1, keepdims=True) @ v, tolerance=1e-5)


def examples():
    five, cube, square = f32([1, 2, 3, 4, 5]), whole(2, 3, 4), whole(3, 3)
    yield Case("negative index", op("Gather", five, i64([-1, -3, 0])), [5, 3, 1])
    yield Case("negative step", op("Slice", f32(range(10)), [9], [0], [0], [-3]), [9, 6, 3])
    yield Case("empty tensor", op("Pad", whole(0, 2), [1, 0, 2, 1], f32(7)), np.full((3, 3), 7))
    yield Case("folding", op("Mod", i64(-5), i64(3), fmod=0), 1)
    yield Case("NaN lost", op("Relu", f32([np.nan])), [np.nan])
    window = {"kernel_shape": [2], "strides": [2], "ceil_mode": 1, "count_include_pad": 1}
    yield Case("edge window", op("AveragePool", five[None, None], **window), [[[1.5, 3.5, 5]]])
    resized = op("Resize", five[:3], None, f32([2]), nearest_mode="floor")
    yield Case("resize coordinates", resized, [1, 1, 1, 2, 2, 3])
    yield Case("opset", op("Softmax", 0 * cube, opset=11), np.full((2, 3, 4), 1 / 12), tolerance=1e-7)
    steps = {"strides": [2, 2], "pads": [1] * 4, "output_padding": [1, 1]}
    larger = op("ConvTranspose", np.ones((1, 1, 28, 28), "f4"), np.ones((1, 1, 3, 3), "f4"), **steps)
    taps = [1, 2] * 27 + [1, 1]
    yield Case("ignored attribute", larger, [[np.outer(taps, taps)]])
    yield Case("shape known at run time", op("Reshape", cube, i64([2, -1])), cube.reshape(2, 12))
    yield Case("narrow accumulator", op("ReduceSum", np.ones(5120, "f2")), [5120])
    yield Case("unstable norm", op("LayerNormalization", np.full(5, 1234, "f4"), five), [0] * 5)
    yield Case("unstable Softplus", op("Softplus", f32([100])), [100])
    yield masked_attention()
    yield Case("ties", op("QuantizeLinear", f32([0.25, 0.75, 1.25, 1.75]), f32(0.5)), [0, 2, 2, 4], "u1")
    narrowed = op("Cast", f32([1.0001, 70000]), to=TensorProto.FLOAT16)
    yield Case("dropped cast", op("Cast", narrowed, to=TensorProto.FLOAT), [1, np.inf])
    pooled = op("MaxPool", op("Pad", -five[None, None], [0, 0, 1, 0, 0, 1]), kernel_shape=[2])
    yield Case("illegal fusion", pooled, [[[0, -1, -2, -3, -4, 0]]])
    yield Case("illegal rewrite", op("MatMul", op("Transpose", square, perm=[0, 1]), square), square @ square)


@pytest.mark.parametrize("target", TARGETS)
def test_examples(target):
    check_cases(examples(), target)


@pytest.mark.parametrize("target", TARGETS)
def test_a_result_outlives_later_calls(target):
    """It may be computed, an input, a view, a constant, or the same as another result."""
    nodes = [
        node("Neg", "x", "computed"),
        node("Identity", "computed", "again"),
        node("Identity", "x", "input"),
        node("Flatten", "x", "view", axis=0),
        node("Identity", "w", "constant"),
    ]
    w = whole(131)
    source = make_model(nodes, {"x": w}, {"w": w}, outputs=[n.output[0] for n in nodes], shapes={"x": ["n"]})
    model = tw.compile(source, target, device=device_for(target))
    for size in (5, 5, 9001):
        x = whole(size)
        right = [-x, -x, x.copy(), x[None].copy(), w]
        first = model(x)
        x += 1
        for other in model(x):
            other[...] = np.nan
        for number, result in enumerate(first):
            np.testing.assert_array_equal(result, right[number])
            result[...] = np.nan
