import numpy as np
import pytest
from support.onnx_models import check_op, random


@pytest.mark.parametrize("op", ["Sin", "Cos", "Tan", "Atan", "Sinh", "Cosh", "Asinh"])
def test_functions_of_any_number(op):
    check_op(op, 3 * random(3, 19))


@pytest.mark.parametrize("op", ["Asin", "Acos", "Atanh", "Acosh"])
def test_functions_inside_and_outside_their_domain(op):
    check_op(op, np.linspace(-2, 2, 41, dtype=np.float32))
