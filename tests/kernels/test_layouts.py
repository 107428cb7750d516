"""Layers whose kernels depend on how their data lies, against ONNX Runtime at sizes that no tile divides."""

import numpy as np
import pytest
from support.graphs import CPU_TARGETS, GPU_TARGETS, device_for
from support.onnx_models import assert_close, f32, i64, make_model, node, random, run_onnxruntime

import tilewright as tw


def check(nodes, constants, *shapes, target="cpu"):
    """One compile for all shapes. The axes on which they differ are dynamic."""
    declared = [
        sizes[0] if len(set(sizes)) == 1 else f"n{axis}"
        for axis, sizes in enumerate(zip(*shapes, strict=True))
    ]
    source = make_model(nodes, {"x": random(*shapes[0])}, constants, shapes={"x": declared})
    model = tw.compile(source, target, device=device_for(target))
    for shape in shapes:
        assert_close(list(model(x := random(*shape))), run_onnxruntime(source, {"x": x}), atol=3e-5)
    return model


def filters(*shape):
    return random(*shape) / np.float32(np.prod(shape[1:]) ** 0.5)


def operations(model):
    return [line.split()[0] for kernel in model.program.kernels for line in kernel.operations]


@pytest.mark.one_in(8)
@pytest.mark.parametrize("target", CPU_TARGETS)
@pytest.mark.parametrize(
    ("weights", "options"),
    [
        ((40, 24, 3, 3), {"strides": [2, 1], "dilations": [1, 3], "pads": [1, 0, 2, 4]}),
        ((16, 3, 3, 3), {"strides": [2, 2], "pads": [1, 1, 1, 1]}),
        ((24, 272, 1, 1), {"strides": [2, 2]}),
        ((48, 16, 5), {"group": 2, "pads": [2, 2]}),
        ((32, 4, 3, 3), {"group": 8, "pads": [1, 1, 1, 1]}),
        ((30, 2, 3, 2), {"group": 10, "strides": [1, 2]}),
        ((3, 3, 5, 5), {"pads": [2, 1, 0, 3], "strides": [2, 1], "dilations": [1, 2]}),
        ((8, 1, 7), {"pads": [3, 3]}),
        ((5, 2, 2, 3, 3), {"pads": [1] * 6}),
        ((32, 16, 3, 3, 3), {"pads": [1] * 6, "strides": [2, 1, 1]}),
    ],
)
def test_convolutions(target, weights, options):
    channels, rank = weights[1] * options.get("group", 1), len(weights) - 2
    shapes = (1, channels, *(9, 13, 37)[-rank:]), (2, channels, *(5, 10, 11)[-rank:])
    model = check([node("Conv", "x w", "y", **options)], {"w": filters(*weights)}, *shapes, target=target)
    assert ("winograd" in operations(model)) == (weights == (32, 16, 3, 3, 3))


def test_a_convolution_reads_the_parts_of_a_concatenation_where_they_lie():
    nodes = [
        node("Conv", "x u", "a"),
        node("Conv", "x v", "b"),
        node("Concat", "a b a", "c", axis=1),
        node("Conv", "c w", "y", pads=[1] * 4, strides=[2, 2]),
    ]
    constants = {"u": filters(32, 16, 1, 1), "v": filters(48, 16, 1, 1), "w": filters(20, 112, 3, 3)}
    model = check(nodes, constants, (1, 16, 9, 14), (2, 16, 3, 5))
    assert any(
        "run=16" in kernel.schedule and "concat" in " ".join(kernel.operations)
        for kernel in model.program.kernels
    )


def test_a_depthwise_convolution_is_computed_by_the_product_that_reads_it():
    nodes = [
        node("Conv", "x d", "a", group=40, pads=[2] * 4, dilations=[2, 2]),
        node("Relu", "a", "b"),
        node("Conv", "b w", "y"),
    ]
    model = check(
        nodes, {"d": filters(40, 1, 3, 3), "w": filters(24, 40, 1, 1)}, (1, 40, 30, 21), (2, 40, 1, 3)
    )
    assert "reduce_add" not in operations(model)


GROUP_NORM = [
    node("Conv", "x w", "c"),
    node("Shape", "c", "shape"),
    node("Reshape", "c groups", "g"),
    node("InstanceNormalization", "g scale bias", "n"),
    node("Reshape", "n shape", "r"),
    node("Conv", "r w", "y"),
]


@pytest.mark.one_in(2)
@pytest.mark.parametrize("target", ["cpu", *GPU_TARGETS])
def test_group_normalisation_stays_channels_last(target):
    constants = {
        "w": filters(40, 40, 1, 1),
        "groups": i64([0, 8, -1]),
        "scale": random(8),
        "bias": random(8, seed=1),
    }
    model = check(GROUP_NORM, constants, (1, 40, 19, 23), (2, 40, 2, 3), target=target)
    reductions = [each.operations for each in model.program.kernels if each.name.startswith("reduce")]
    assert reductions and not any("transpose" in line for lines in reductions for line in lines)


def test_normalising_columns_far_from_zero_keeps_their_deviations():
    nodes = [node("Transpose", "x", "t", perm=[0, 2, 1]), node("InstanceNormalization", "t one zero", "y")]
    x = random(2, 1000, 24) + 1000
    x[1, 500, 3] = np.inf
    (y,) = tw.compile(
        make_model(nodes, {"x": x}, {"one": np.ones(24, np.float32), "zero": np.zeros(24, np.float32)})
    )(x)
    with np.errstate(invalid="ignore"):
        centred = (wide := x.astype(np.float64)) - wide.mean(1, keepdims=True)
        expected = centred / np.sqrt((centred**2).mean(1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(y, expected.transpose(0, 2, 1), 0, 2e-5)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resizing_between_convolutions_transposes_nothing(mode):
    nodes = [node("Conv", "x w", "c"), node("Resize", "c _ scales", "r", mode=mode), node("Conv", "r w", "y")]
    nodes[1].input[1] = ""
    model = check(
        nodes, {"w": filters(16, 16, 1, 1), "scales": f32([1, 1, 2, 2])}, (1, 16, 7, 9), (2, 16, 1, 4)
    )
    assert operations(model).count("transpose") == 2


@pytest.mark.parametrize("target", CPU_TARGETS)
@pytest.mark.parametrize("permutation", [(0, 2, 3, 1), (0, 3, 1, 2), (3, 2, 1, 0), (0, 1, 3, 2)])
def test_transposes_in_squares(target, permutation):
    nodes = [node("Pad", "x pads", "p"), node("Transpose", "p", "t", perm=permutation), node("Neg", "t", "y")]
    check(
        nodes,
        {"pads": i64([0, 1, 0, 2, 0, 0, 3, 0])},
        (2, 35, 5, 70),
        (1, 3, 17, 9),
        (17, 16, 1, 1),
        target=target,
    )


@pytest.mark.parametrize("step", [2, 3, -1, -2])
def test_strided_loads_stay_inside_their_buffer(step):
    ends = {
        "start": i64([0 if step > 0 else -1]),
        "end": i64([10**9 * step]),
        "axis": i64([1]),
        "step": i64([step]),
    }
    check([node("Slice", "x start end axis step", "y")], ends, (2, 97), (1, 32), (3, 1))
