import numpy as np
import pytest
from support.microsoft import check, theirs
from support.onnx_models import Const, random

X, LOGITS = random(2, 5, 8), random(10, 4)
UP, UP_BIAS, DOWN, DOWN_BIAS = random(4, 12, 8) / 3, random(4, 12), random(4, 8, 12) / 3, random(4, 8)
GATED = {
    "activation_type": "swiglu",
    "k": 2,
    "activation_alpha": 1.7,
    "activation_beta": 1.0,
    "swiglu_limit": 0.9,
}


@pytest.mark.one_in(4)
@pytest.mark.parametrize(
    ("activation", "k", "normalize"), [("relu", 1, 0), ("gelu", 2, 1), ("silu", 3, 0), ("identity", 4, 1)]
)
def test_activations_and_routing(activation, k, normalize):
    options = {"activation_type": activation, "k": k, "normalize_routing_weights": normalize}
    check("MoE", X, LOGITS, UP, UP_BIAS, DOWN, DOWN_BIAS, **options)


def test_every_layout_of_swiglu():
    down = DOWN[:, :, :6].copy()
    expected = theirs("MoE", X, LOGITS, UP, None, down, swiglu_fusion=1, **GATED)
    gate, linear = UP[:, ::2].copy(), UP[:, 1::2].copy()
    check("MoE", X, LOGITS, UP, None, down, swiglu_fusion=1, expect=expected, **GATED)
    check("MoE", X, LOGITS, np.hstack([gate, linear]), None, down, swiglu_fusion=2, expect=expected, **GATED)
    check("MoE", X, LOGITS, gate, None, down, None, linear, expect=expected, **GATED)


def test_an_expert_that_nobody_chose_is_not_read():
    logits, up = LOGITS[:5].copy(), UP.copy()
    logits[:, 1], up[1] = -20, np.nan
    check("MoE", X[0], logits, Const(up), None, Const(DOWN), k=2, forms=["dynamic"])


def test_the_sparse_mixer_shares_only_among_near_experts():
    """ONNX Runtime has this only on a GPU."""
    logits = np.array([[1, 5, 0, 3], [4.95, 5, 0, 4.93]], np.float32)
    near = np.exp(logits[1])
    weights = np.array([[0, 1, 0, 1], [near[0] / near[[0, 3]].sum(), near[1] / near[[0, 1, 3]].sum(), 0, 0]])
    results = np.maximum(X[0, :2] @ UP.swapaxes(1, 2), 0) @ DOWN.swapaxes(1, 2)
    expected = np.einsum("te,eth->th", weights, results).astype(np.float32)
    check("MoE", X[0, :2], logits, UP, None, DOWN, k=2, use_sparse_mixer=1, expect=[expected])
