import numpy as np
import pytest
from support.onnx_models import Const, check_op, f32, random, run_op

from tilewright.base.errors import Error


@pytest.mark.parametrize("shape", [[-1], [0, -1], [4, 0, 2], [-1, 2, 1], [24]])
def test_reshape(shape):
    check_op("Reshape", random(2, 3, 4), shape)


def test_reshape_to_a_real_zero():
    check_op("Reshape", random(0, 3, 4), [3, 4, 0], allowzero=1)


def test_a_reshape_that_does_not_fit_fails_the_run():
    with pytest.raises(Error, match="number of elements"):
        run_op("Reshape", random(7), [2, -1], form="dynamic")


@pytest.mark.parametrize("axis", [0, 1, 3, -1])
def test_flatten(axis):
    check_op("Flatten", random(2, 3, 4), axis=axis)


def test_squeeze():
    x = random(1, 3, 1, 5)
    check_op("Squeeze", x, [-2])
    check_op("Squeeze", x, axes=[0, 2], opset=11)
    check_op("Squeeze", x)


def test_unsqueeze():
    check_op("Unsqueeze", random(3, 5), [-1, 0, 2])
    check_op("Unsqueeze", random(), axes=[0], opset=7)


@pytest.mark.parametrize("perm", [None, [0, 1, 2], [1, 2, 0]])
def test_transpose(perm):
    check_op("Transpose", random(2, 3, 4), perm=perm)


@pytest.mark.parametrize("shape", [[2, 1, 5], [1], [3, 0]])
def test_expand_broadcasts_both_ways(shape):
    check_op("Expand", random(3, 1), shape)


@pytest.mark.parametrize("repeats", [[2, 3], [1, 1], [0, 2]])
def test_tile(repeats):
    check_op("Tile", random(3, 5), repeats)


def test_identity_and_dropout():
    x = random(3, 5)
    check_op("Identity", x)
    check_op("Dropout", x, ratio=0.3, opset=7, expect=x)
    check_op("Dropout", x, f32(0.3), Const(np.array(False)), outputs=2)


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_blocks_of_depth_and_space(mode):
    check_op("DepthToSpace", random(2, 12, 3, 5), blocksize=2, mode=mode)
    check_op("SpaceToDepth", random(2, 5, 6, 9), blocksize=3)


def test_dropout_in_training_drops_its_share_and_scales_the_rest():
    x = random(100, 100)
    y, kept = run_op("Dropout", x, np.array(0.25, np.float32), np.array(True), outputs=2)
    assert 0.73 < kept.mean() < 0.77
    np.testing.assert_allclose(y, x * kept / 0.75, rtol=1e-6)
