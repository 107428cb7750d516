import numpy as np
import pytest
from support.onnx_models import check_op, f32, random

SPECIAL = f32([np.nan, np.inf, -np.inf, 0, 1])


@pytest.mark.parametrize("op", ["Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"])
def test_comparisons(op):
    check_op(op, SPECIAL[:, None], SPECIAL)
    check_op(op, random(9, 11, dtype=np.int64), random(11, dtype=np.int64))


@pytest.mark.parametrize(("op", "arity"), [("Not", 1), ("And", 2), ("Or", 2), ("Xor", 2)])
def test_logic_on_booleans_and_bits(op, arity):
    check_op(op, *[random(3, 7, dtype=bool), random(7, dtype=bool)][:arity])
    check_op(f"Bitwise{op}", *[random(3, 7, dtype=np.int32), random(7, dtype=np.int32)][:arity])


def test_where_broadcasts_all_three():
    check_op("Where", random(3, 1, 1, dtype=bool), random(5, 1), random(7))


def test_is_nan():
    check_op("IsNaN", SPECIAL)


@pytest.mark.parametrize("negative", [0, 1])
@pytest.mark.parametrize("positive", [0, 1])
def test_is_inf(negative, positive):
    check_op("IsInf", SPECIAL, detect_negative=negative, detect_positive=positive)


@pytest.mark.parametrize(("direction", "expect"), [("LEFT", [144, 128, 0]), ("RIGHT", [100, 1, 0])])
def test_bit_shift(direction, expect):
    x, amount = np.array([200, 129, 255], np.uint8), np.array([1, 7, 8], np.uint8)
    check_op("BitShift", x, amount, direction=direction, expect=np.array(expect, np.uint8))
