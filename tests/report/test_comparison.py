import numpy as np
import pytest
from numpy import inf, nan

from tilewright.report.comparison import compare


@pytest.mark.parametrize(
    ("actual", "expected", "matches"),
    [
        ([1.00001, 2.0], [1.0, 2.0], True),
        ([1.001, 2.0], [1.0, 2.0], False),
        ([nan, inf, 1.0], [nan, inf, 1.0], True),
        ([nan, inf, 2.0], [nan, inf, 1.0], False),
        ([nan], [1.0], False),
        ([1.0], [nan], False),
        ([inf], [-inf], False),
        ([0.0], [0.0], True),
        ([1e-300], [0.0], False),
        ([1e300], [-1e300], False),
        ([], [], True),
        (1.0, 2.0, False),
        (1, 2, False),
        ([2**60 + 1], [2**60], False),
        ([True, False], [True, False], True),
        ([1.0, 1.0], [1.0], False),
    ],
)
def test_verdict(actual, expected, matches):
    assert compare(np.array(actual), np.array(expected)).matches is matches


def test_says_how_far_and_where():
    result = compare(np.float32([[3, 4.5]]), np.float32([[3, 4]]))
    assert result.relative_error == pytest.approx(0.1)
    assert "[0, 1] is 4.5, but 4.0 is expected" in result.detail


def test_a_narrower_precision_widens_the_tolerance_of_floats_only():
    right = np.array([1, np.inf, np.nan, 2], np.float32)
    near = right * np.float32(1.001)
    assert compare(near, right, "tf32").matches and not compare(near, right).matches
    assert not compare(right[[0, 2, 1, 3]], right, "tf32").matches
    assert not compare(np.array([100000]), np.array([100001]), "bf16").matches
