"""Each row of the table of GGUF's formats is found in a file by its number."""

import gguf
import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from support.graphs import build
from support.onnx_models import op_model
from support.stored_blocks import read_back

from tilewright.graph.interpreter import interpret
from tilewright.ir.composites.gguf import LAYOUTS

NUMBERS = {each.name.lower(): each.value for each in gguf.GGMLQuantizationType} | {"q2_0": 42}
"""ggml.h has formats before the package does."""


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", LAYOUTS)
def test_a_file_gives_the_numbers_of_its_blocks(name, tmp_path):
    layout = LAYOUTS[name]
    octets = np.random.default_rng(0).integers(0, 256, (5, 2 * layout.bytes), np.uint8)
    shape = 5, 2 * layout.elements
    model, inputs = op_model("DequantizePacked", octets.ravel(), format=f"gguf:{name}", shape=shape, opset=29)
    stored = read_back(tmp_path, NUMBERS[name], shape, octets)
    (numbers,) = interpret(build(lambda x: stored.tensor(x.builder), [octets]), [octets])
    np.testing.assert_array_equal(numbers, ReferenceEvaluator(model).run(None, inputs)[0])
