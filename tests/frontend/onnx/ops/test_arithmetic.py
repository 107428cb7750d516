import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto
from support.onnx_models import (
    Const,
    assert_close,
    check_op,
    f32,
    i64,
    make_model,
    node,
    op_model,
    random,
    run,
)

from tilewright.frontend.onnx import import_onnx

SPECIAL = f32([np.nan, np.inf, -np.inf, 0, -0.0, 0.5, 1.5, 2.5, -2.5])


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Div", "Max", "Min"])
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_binary_ops_broadcast(op, dtype):
    right = random(5, 1, dtype=dtype)
    check_op(op, random(3, 1, 7, dtype=dtype), np.where(right == 0, 1, right))


@pytest.mark.parametrize(
    "op", ["Neg", "Abs", "Sqrt", "Exp", "Log", "Tanh", "Erf", "Floor", "Ceil", "Round", "Reciprocal", "Sign"]
)
def test_unary_ops(op):
    check_op(op, np.concatenate([random(70), SPECIAL]))


@pytest.mark.parametrize("op", ["Sum", "Mean", "Max", "Min"])
@pytest.mark.parametrize("count", [1, 3])
def test_variadic_ops(op, count):
    check_op(op, *[random(3, 5), random(5), random(3, 1)][:count])


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint8, np.float32])
@pytest.mark.parametrize(("fmod", "oracle"), [(0, np.mod), (1, np.fmod)])
def test_mod_takes_the_right_sign(dtype, fmod, oracle):
    a, b = i64([-5, 5, -5, 5, 6, -6]).astype(dtype), i64([3, -3, -3, 3, -3, 3]).astype(dtype)
    check_op("Mod", a, b, fmod=fmod, expect=oracle(a, b))


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 7, 9, -1, 0.5, 2.5])
def test_pow_of_a_constant(exponent):
    check_op("Pow", random(3, 5), Const(f32([[[exponent]]])))


def test_a_small_whole_power_is_multiplied_out():
    model, _ = op_model("Pow", random(5), Const(f32(3)))
    assert '"pow"' not in str(import_onnx(model))


def test_pow_of_mixed_types():
    check_op("Pow", f32([2, -3, -1]), i64([-2, 3, 2**24 + 1]), expect=f32([0.25, -27, -1]))
    check_op("Pow", i64([4, 2, 3]), f32([0.5, 3, 2]), expect=i64([2, 8, 9]))
    check_op("Pow", i64([3, -2]), np.array([39, 3], np.int32), expect=i64([3**39, -8]))


@pytest.mark.parametrize(("low", "high"), [(-0.5, 0.5), (None, 0.5), (-0.5, None), (1, -1)])
def test_clip(low, high):
    check_op("Clip", random(3, 5), *(None if bound is None else f32(bound) for bound in (low, high)))


def test_clip_by_attributes_keeps_nan():
    check_op("Clip", f32([-2, 0.5, np.nan, 9]), min=0.0, opset=7, expect=f32([0, 0.5, np.nan, 9]))


@pytest.mark.parametrize("to", [TensorProto.BOOL, TensorProto.INT8, TensorProto.FLOAT16, TensorProto.DOUBLE])
@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.bool_])
def test_cast(dtype, to):
    check_op("Cast", random(3, 5, dtype=dtype), to=to)


def test_cast_like():
    check_op("CastLike", random(5), i64([0]))


@pytest.mark.parametrize(
    ("to", "narrow"), [(TensorProto.FLOAT16, "f2"), (TensorProto.BFLOAT16, ml_dtypes.bfloat16)]
)
def test_a_cast_there_and_back_rounds(to, narrow):
    inputs = {"x": random(70)}
    model = make_model([node("Cast", "x", "h", to=to), node("Cast", "h", "y", to=TensorProto.FLOAT)], inputs)
    assert_close(run(model, inputs), [inputs["x"].astype(narrow).astype(np.float32)], 0, 0)
