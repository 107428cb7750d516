import math

import numpy as np
import pytest
from support.onnx_models import assert_close, check_op, f32, random, run_op

CASES = [
    *(
        (op, {})
        for op in ["Relu", "LeakyRelu", "Sigmoid", "HardSigmoid", "HardSwish", "Gelu", "Elu", "Selu", "Celu"]
    ),
    *((op, {}) for op in ["Softplus", "Softsign", "Mish"]),
    *((op, {"alpha": 0.3}) for op in ["LeakyRelu", "Elu", "Celu"]),
    ("HardSigmoid", {"alpha": 0.3, "beta": 0.4}),
    ("Selu", {"alpha": 2.0, "gamma": 3.0}),
    ("Gelu", {"approximate": "tanh"}),
    ("Swish", {"alpha": 0.7, "opset": 24}),
]


@pytest.mark.one_in(2)
@pytest.mark.parametrize(("op", "options"), [*CASES, ("ThresholdedRelu", {}), ("Shrink", {"bias": 1.5})])
def test_activation(op, options):
    check_op(op, 4 * random(7, 11), **options)


@pytest.mark.parametrize(("op", "options"), CASES)
def test_nan_is_kept(op, options):
    assert np.isnan(run_op(op, f32([np.nan]), **options)).all()


def test_prelu():
    check_op("PRelu", random(2, 3, 5), random(3, 1))


@pytest.mark.parametrize(
    ("op", "oracle"),
    [
        ("Softplus", lambda x: np.logaddexp(0, x)),
        ("Elu", lambda x: np.where(x < 0, np.expm1(x), x)),
        ("Sigmoid", lambda x: 1 / (1 + np.exp(-x))),
    ],
)
def test_digits_are_kept_at_the_extremes(op, oracle):
    x = f32([-80, -30, -10, -1e-4, -1e-10, 100])
    check_op(op, x, expect=f32(oracle(x.astype(np.float64))), atol=0)


def test_a_narrow_float_does_not_overflow_on_the_way():
    x = np.array([-12, -1, 12], np.float16)
    assert_close(run_op("Sigmoid", x), [(1 / (1 + np.exp(-x.astype(np.float64)))).astype(x.dtype)], 1e-3, 0)


def test_gelu_keeps_its_small_negative_tail():
    x = np.linspace(-5, -3.5, 301, dtype=np.float32)
    exact = [0.5 * value * math.erfc(-value / math.sqrt(2)) for value in x.tolist()]
    np.testing.assert_allclose(run_op("Gelu", x)[0], exact, rtol=0, atol=2e-7)
