import pytest
from support.microsoft import check, ours, theirs
from support.onnx_models import Const, random

import tilewright as tw


@pytest.mark.parametrize("length", [1, 7])
def test_causal_convolution(length):
    operands = random(2, 6, length), Const(random(6, 1, 4)), random(6), random(2, 6, 3)
    check("CausalConvWithState", *operands, activation="silu", outputs=2, forms=["dynamic"])


def test_dilated_with_channels_last_and_no_past():
    check("CausalConvWithState", random(2, 7, 2, 3), random(6, 1, 3), dilation=2, channels_last=1, outputs=2)


def test_more_spatial_axes_are_refused_as_onnx_runtime_does():
    with pytest.raises(Exception, match="ndim"):
        theirs("CausalConvWithState", random(2, 6, 4, 4), random(6, 1, 3, 3), ndim=2, outputs=2)
    with pytest.raises(tw.Error, match="ndim"):
        ours("CausalConvWithState", random(2, 6, 4, 4), random(6, 1, 3, 3), ndim=2, outputs=2)


def test_gates():
    check("LinearAttentionGate", random(2, 5, 3), *random(2, 3), random(2, 5, 3, seed=1), outputs=2)


@pytest.mark.parametrize(
    ("rule", "heads", "decays", "rates"),
    [
        ("linear", (4, 2, 2), None, None),
        ("gated", (2, 2, 2), 16, None),
        ("delta", (2, 2, 2), None, 1),
        ("gated_delta", (2, 2, 4), 4, 4),
        ("gated_delta", (2, 4, 4), 32, 4),
    ],
)
def test_linear_attention(rule, heads, decays, rates):
    q, k, v = (
        random(2, 5, count * size, seed=n) / 3
        for n, (count, size) in enumerate(zip(heads, (8, 8, 6), strict=True))
    )
    past = None if rule == "linear" else random(2, heads[2], 8, 6)
    gates = decays and -abs(random(2, 5, decays)), rates and abs(random(2, 5, rates, seed=1))
    options = {
        "q_num_heads": heads[0],
        "kv_num_heads": heads[2],
        "update_rule": rule,
        "scale": 0.1 * (rates or 0),
    }
    check("LinearAttention", q, k, v, past, *gates, outputs=2, **options)
