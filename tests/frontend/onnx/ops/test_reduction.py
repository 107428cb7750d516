import numpy as np
import pytest
from support.onnx_models import check_op, f32, i64, random

KINDS = ["Sum", "Prod", "Max", "Min", "Mean", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]


@pytest.mark.one_in(5)
@pytest.mark.parametrize("kind", KINDS)
def test_axes_as_an_attribute_or_an_input(kind):
    x = np.abs(random(3, 5, 7)) + 0.25
    check_op(f"Reduce{kind}", x, axes=[-1, 0], keepdims=0, opset=11)
    check_op(f"Reduce{kind}", x, [1], opset=18)
    check_op(f"Reduce{kind}", x[0], opset=18, forms=["dynamic"])


def test_no_axes_can_mean_none():
    x = random(3, 5)
    check_op("ReduceSum", x, [], noop_with_empty_axes=1, expect=x)
    check_op("ReduceSumSquare", x, noop_with_empty_axes=1, expect=x * x)


@pytest.mark.parametrize(
    ("kind", "identity"), [("Sum", 0), ("Prod", 1), ("Max", -np.inf), ("Min", np.inf), ("LogSumExp", -np.inf)]
)
def test_an_empty_axis(kind, identity):
    check_op(f"Reduce{kind}", random(2, 0), [1], expect=f32([[identity]] * 2))


@pytest.mark.parametrize("kind", ["Sum", "Max", "Mean", "L1", "L2"])
def test_integers(kind):
    check_op(f"Reduce{kind}", random(5, 7, dtype=np.int32), [1])


def test_narrow_floats_are_summed_in_f32():
    check_op("ReduceSum", np.ones(5120, np.float16), expect=np.array([5120], np.float16))
    check_op("ReduceMean", np.full(5120, 100, np.float16), expect=np.array([100], np.float16))


def test_log_sum_exp_holds_on_extremes():
    x = f32([[1000, 1000], [-np.inf, -np.inf], [np.inf, 0]])
    check_op("ReduceLogSumExp", x, [1], keepdims=0, expect=f32([1000 + np.log(2), -np.inf, np.inf]))


@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("last", [0, 1])
def test_position_of_the_extreme_among_ties(op, last):
    check_op(op, f32(random(5, 37, dtype=np.int32)), axis=-1, keepdims=last, select_last_index=last)


def test_nan_is_the_extreme():
    check_op("ReduceMax", f32([1, np.nan, 3]), expect=f32([np.nan]))
    check_op("ArgMax", f32([1, np.nan, 3]), expect=i64([1]))
