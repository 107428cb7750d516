"""Where ONNX Runtime has an op only on a GPU, it is held to the standard ops that it replaces."""

import numpy as np
import pytest
from support.microsoft import check, i32, ours, theirs
from support.onnx_models import Const, random

import tilewright as tw

X, SKIP = random(2, 5, 12), random(2, 5, 12, seed=1)
GAMMA, BETA, BIAS = random(3, 12)
IMAGE, FILTERS = random(2, 4, 7, 6), random(6, 2, 3, 3)


def standard(op, *operands, **options):
    return theirs(op, *operands, domain="", **{"opset": 21} | options)[0]


def silu(x, alpha=1):
    return x / (1 + np.exp(-alpha * x))


def last(image):
    return np.ascontiguousarray(np.moveaxis(image, 1, -1))


@pytest.mark.one_in(4)
@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("Gelu", [X], {}),
        ("FastGelu", [X], {}),
        ("FastGelu", [X, BIAS], {}),
        ("BiasGelu", [X, BIAS], {}),
        ("QuickGelu", [X], {}),
        ("QuickGelu", [X], {"alpha": -0.5}),
        ("GatedAdd", [X, SKIP, random(2, 5, 1)], {}),
        ("GatedRMSNorm", [X, random(4), SKIP], {}),
        ("GatedRMSNorm", [X, GAMMA, SKIP], {"activation": "sigmoid", "epsilon": 0.5}),
        ("CDist", [X[0], random(7, 12)], {"metric": "euclidean"}),
        ("CDist", [X[0], random(7, 12)], {"metric": "sqeuclidean"}),
        ("Inverse", [random(2, 3, 3) + 3 * np.eye(3, dtype=np.float32)], {}),
        ("ExpandDims", [X, Const(i32(-2))], {}),
        ("GatherND", [X, i32([[1, 4], [0, 2]])], {}),
        ("Trilu", [X, 1], {"upper": 0}),
        ("Range", [i32(2), i32(7)], {}),
    ],
)
def test_against_onnx_runtime(op, operands, attributes):
    check(op, *operands, forms=["dynamic"], **attributes)


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("Affine", [X], {"alpha": 2.0, "beta": -1.0}),
        ("Scale", [X], {"scale": 3.0}),
        ("ScaledTanh", [X], {"alpha": 2.0, "beta": 0.5}),
        ("ParametricSoftplus", [X], {"alpha": 2.0, "beta": 0.5}),
        ("ImageScaler", [IMAGE], {"scale": 2.0, "bias": [1.0, 2.0, 3.0, 4.0]}),
        ("Crop", [IMAGE], {"border": [1, 2, 0, 3]}),
        ("Crop", [IMAGE], {"border": [1, 2, 0, 0], "scale": [3, 4]}),
        ("DynamicSlice", [X, [1, -4], [3, 99], [1, 2]], {}),
        ("SimplifiedLayerNormalization", [X, GAMMA], {"epsilon": 0.5, "outputs": 2}),
        ("SimplifiedLayerNormalization", [X, random(5, 12)], {"axis": 1}),
    ],
)
def test_the_default_domain(op, operands, attributes):
    check(op, *operands, domain="", opset=9, forms=["dynamic"], **attributes)


def test_gates_and_sums():
    left, right = np.split(X + BIAS, 2, -1)
    check("BiasSplitGelu", X, BIAS, expect=[left * standard("Gelu", right.copy())])
    check("BiasAdd", X, BIAS, SKIP, expect=[X + BIAS + SKIP])
    weights = random(12, 12)
    check("GemmFastGelu", X, weights, BIAS, expect=[standard("Gelu", X @ weights + BIAS, approximate="tanh")])
    check("SwiGLU", X + BIAS, expect=[silu(left) * right])
    expected = silu(np.minimum(X, 1), 2) * (SKIP.clip(-1, 1) + 3)
    check("SwiGLU", X, SKIP, limit=1.0, activation_alpha=2.0, activation_beta=3.0, expect=[expected])


@pytest.mark.parametrize(
    ("shape", "inner", "seen_as"),
    [
        ((2, 1, 1, 6), 1, (2, 1, 1, 6)),
        ((7, 6), 0, (7, 6)),
        ((2, 6), 1, (2, 1, 1, 6)),
        ((28, 6), 0, (4, 7, 6)),
    ],
)
def test_bias_softmax(shape, inner, seen_as):
    bias = random(*shape)
    expected = standard("Softmax", IMAGE + bias.reshape(seen_as))
    check("BiasSoftmax", IMAGE, bias, axis=3, is_inner_broadcast=inner, expect=[expected])


@pytest.mark.parametrize("skip", [SKIP, SKIP[:1], SKIP[0]], ids=lambda skip: str(skip.shape))
def test_skip_normalisations(skip):
    check("SkipLayerNormalization", X, skip, GAMMA, BETA, BIAS, epsilon=0.5, outputs=4, forms=["dynamic"])
    check("SkipSimplifiedLayerNormalization", X, skip, GAMMA, BIAS, epsilon=0.5, outputs=4)


@pytest.mark.parametrize("op", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_halves_are_summed_and_squared_in_f32(op):
    x, skip = ((6e4 * np.tanh(each[0])).astype(np.float16) for each in (X, SKIP))
    check(op, x, skip, GAMMA.astype(np.float16), tolerance=2e-3)


WORDS, PLACES, SEGMENTS = random(10, 12), random(11, 12), random(2, 12)
IDS = i32(random(2, 5, dtype=np.uint8))


@pytest.mark.one_in(2)
@pytest.mark.parametrize("positions", [None, IDS[::-1].copy(), IDS[:1]])
def test_embedding(positions):
    mask = i32([[1, 1, 0, 1, 0], [0, 2, 1, 1, 0]])
    operands = IDS, IDS % 2, WORDS, PLACES, SEGMENTS, GAMMA, BETA, mask, positions
    check("EmbedLayerNormalization", *operands, epsilon=0.5, outputs=3, forms=["dynamic"])


def test_embedding_without_segments_or_mask():
    check("EmbedLayerNormalization", IDS, None, WORDS, PLACES, None, GAMMA, BETA, outputs=2)


@pytest.mark.parametrize(
    ("ids", "places", "message"),
    [(-IDS, PLACES, "out of range"), (IDS, PLACES[:4], "each position"), (IDS, None, "'position_embedding'")],
)
def test_embedding_refusals(ids, places, message):
    with pytest.raises(tw.Error, match=message):
        ours("EmbedLayerNormalization", ids, None, WORDS, places, None, GAMMA, BETA)


@pytest.mark.parametrize("channels_last", [0, 1])
@pytest.mark.parametrize("skip", [None, (2, 4, 7, 6), (2, 4, 1, 1), (2, 4)])
def test_group_norms(skip, channels_last):
    (gamma, beta, bias), arranged = random(3, 4), last if channels_last else np.copy
    options = {"groups": 2, "epsilon": 0.5, "channels_last": channels_last}

    def normal(x):
        return arranged(standard("GroupNormalization", x, gamma, beta, num_groups=2, epsilon=0.5))

    if skip is None:
        check("GroupNorm", arranged(IMAGE), gamma, beta, activation=0, expect=[normal(IMAGE)], **options)
        return
    skip = random(*skip, seed=1)
    total = IMAGE + (skip if skip.ndim == 4 else skip[..., None, None]) + bias[:, None, None]
    operands = arranged(IMAGE), gamma, beta, arranged(skip), bias
    check(
        "SkipGroupNorm",
        *operands,
        activation=1,
        outputs=2,
        expect=[silu(normal(total)), arranged(total)],
        **options,
    )


@pytest.mark.parametrize(
    ("a", "b", "attributes"),
    [
        ((2, 5, 4), (5, 3), {"transA": 1, "alpha": 0.5}),
        ((2, 4, 5), (2, 3, 5), {"transB": 1}),
        ((4, 2, 3, 5), (2, 3, 5, 6), {"transBatchA": 1}),
        ((5, 2, 3, 4), (6, 2, 3, 5), {"transBatchA": 1, "transA": 1, "transBatchB": 1, "transB": 1}),
        ((5,), (2, 5, 3), {"transA": 1}),
    ],
)
def test_fused_matmul(a, b, attributes):
    check("FusedMatMul", random(*a), random(*b), forms=["dynamic"], **attributes)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        *((name, "") for name in ("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign")),
        *((name, "alpha") for name in ("Elu", "LeakyRelu", "ThresholdedRelu")),
        *((name, "alpha beta") for name in ("HardSigmoid", "ScaledTanh", "ParametricSoftplus")),
        ("Selu", "alpha gamma"),
    ],
)
def test_fused_gemm(name, parameters):
    values = {f"activation_{each}": 0.1 * len(each) + n for n, each in enumerate(parameters.split())}
    options = {"alpha": 0.5, "beta": 2.0, "transA": 1, "transB": 1, "activation": name}
    check("FusedGemm", random(4, 5), random(12, 4), BIAS, **options, **values)


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        *({"activation": name} for name in ("Relu", "Sigmoid", "Tanh", "HardSwish")),
        {"activation": "LeakyRelu", "activation_params": [0.2]},
        {"activation": "Clip", "activation_params": [-1.0, 2.0]},
        {"activation": "HardSigmoid", "activation_params": [0.3, 0.4]},
    ],
    ids=str,
)
def test_fused_conv(attributes):
    operands = IMAGE, FILTERS, random(6), random(2, 6, 3, 5)
    check("FusedConv", *operands, group=2, strides=[2, 1], pads=[1, 0, 0, 1], **attributes)


def test_convolutions_with_channels_last():
    bias, options = random(6), {"group": 2, "dilations": [2, 1]}
    expected = last(standard("Conv", IMAGE, FILTERS, bias, **options))
    check("NhwcConv", last(IMAGE), last(FILTERS), bias, expect=[expected], **options)
    operands = last(IMAGE), FILTERS, bias, expected
    check("NhwcFusedConv", *operands, activation="Relu", expect=[np.maximum(2 * expected, 0)], **options)


@pytest.mark.parametrize(("name", "message"), [("Swoosh", "unknown activation"), ("Clip", "low and high")])
def test_an_activation_must_be_known_and_complete(name, message):
    with pytest.raises(tw.Error, match=message):
        ours("FusedConv", IMAGE, FILTERS, group=2, activation=name)
