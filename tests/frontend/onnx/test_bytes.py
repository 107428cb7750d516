import numpy as np
import pytest
from support.onnx_models import make_model, node, random

import tilewright as tw

X, W = random(3, 5), random(5)
DATA = make_model([node("Add", "x w", "y")], {"x": X}, {"w": W}).SerializeToString()


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_the_bytes_of_a_file_compile(kind):
    np.testing.assert_array_equal(tw.compile(kind(DATA))(X)[0], X + W)


@pytest.mark.parametrize(
    ("data", "reason"), [(b"", "empty"), (DATA[:40], "truncated"), (b"m.onnx", "not an ONNX")]
)
def test_other_bytes_are_refused(data, reason):
    with pytest.raises(tw.Error, match=f"which is bytes, .*{reason}"):
        tw.compile(data)
