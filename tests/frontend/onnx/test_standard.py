"""Each case needs a process in which nothing has been imported yet."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tilewright.frontend.onnx.tensors import DTYPES, stored_constant

PROGRAM = """
import pickle, sys
import numpy as np
import tilewright as tw

def check(source):
    (y,) = tw.compile(source)(np.float32([-4, 1, 4]))
    np.testing.assert_allclose(y, [-0.9816844, 1, 4], rtol=1e-6)

if sys.argv[2] == "before":
    import onnx
check(sys.argv[1])
assert ("ml_dtypes" in sys.modules) == ("onnx" in sys.modules) == (sys.argv[2] == "before")
import onnx
from tilewright.frontend.onnx import standard
assert standard.ModelProto is onnx.ModelProto is onnx.onnx_ml_pb2.ModelProto
assert onnx.onnx_cpp2py_export.checker.ValidationError is onnx.checker.ValidationError
assert onnx.defs.get_schema("Elu").attributes["alpha"].default_value.f == 1
onnx.checker.check_model(model := onnx.load(sys.argv[1]), full_check=True)
check(pickle.loads(pickle.dumps(model)))
"""


@pytest.mark.one_in(2)
@pytest.mark.parametrize("order", ["before", "after"])
def test_onnx_may_be_imported_before_or_after_a_compile(tmp_path, order):
    text = '<ir_version: 10, opset_import: ["": 20]> g (float[3] x) => (float[3] y) { y = Elu(x) }'
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "model.onnx")
    result = subprocess.run([sys.executable, "-c", PROGRAM, path, order], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_other_front_ends_import_nothing_of_onnx():
    program = "import sys, tilewright.specializing; assert not [m for m in sys.modules if 'onnx' in m]"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("code", DTYPES)
def test_listed_elements_are_read_as_onnx_reads_them(code):
    dtype = DTYPES[code]
    values = np.array([dtype.lowest, dtype.highest, 0, 1, 1, 0], dtype.numpy)
    tensor = helper.make_tensor("t", code, [2, 3], values)
    assert not tensor.raw_data
    ours, theirs = stored_constant(tensor, "t", None).array, numpy_helper.to_array(tensor)
    assert (ours.dtype, ours.shape, ours.tobytes()) == (theirs.dtype, theirs.shape, theirs.tobytes())
